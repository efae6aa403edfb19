"""The shape of the ledger, which the lake itself consults when it opens a table."""

import datetime as dt
from typing import Any

from pydantic import BaseModel, Field

from medallion_assets.contract.spec import TableSpec, engine_column
from medallion_assets.lake.progress import Progress

LEDGER = TableSpec(
    "medallion.ledger",
    "ledger",
    (
        engine_column("sequence", "long", "The entry's place in the ledger.", required=True),
        engine_column("recorded_at", "timestamptz", "When it was written.", required=True),
        engine_column("kind", "string", "What was decided, such as release or reset.", required=True),
        engine_column("subject", "string", "The product, table or replay that it is about.", required=True),
        engine_column("actor", "string", "Who decided, as they named themselves. Null for the engine."),
        engine_column("detail", "string", "The particulars, as JSON.", required=True, bounds=False),
    ),
    "Every decision about the lake, in order.",
    key=("sequence",),
)


class Entry(BaseModel):
    kind: str
    subject: str
    detail: dict[str, Any]
    actor: str | None = None
    sequence: int = 0
    recorded_at: dt.datetime = Field(default_factory=lambda: dt.datetime.now(dt.UTC))


class LedgerProgress(Progress):
    latest: dict[str, dict[str, Entry]] = {}  # by kind and subject, so that most reads open no data file
    published: dict[str, str] = {}  # by table: the pending tag that was last made its main
