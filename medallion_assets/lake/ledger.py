"""The append-only table of decisions. Its progress holds each subject's latest entry, so most reads open no file."""

import datetime as dt
import json
from typing import Any

import polars as pl
from pydantic import BaseModel

from medallion_assets.contract.spec import TableSpec, engine_column
from medallion_assets.lake.lake import Lake
from medallion_assets.lake.progress import Progress

LEDGER = TableSpec(
    "medallion.ledger",
    "ledger",
    (
        engine_column("sequence", "long", "The entry's place in the ledger.", required=True),
        engine_column("recorded_at", "timestamptz", "When it was written.", required=True),
        engine_column("kind", "string", "What was decided, such as release or reset.", required=True),
        engine_column("subject", "string", "The product or table that it is about.", required=True),
        engine_column("actor", "string", "Who decided, as they named themselves. Null for the engine."),
        engine_column("detail", "string", "The particulars, as JSON.", required=True, bounds=False),
    ),
    "Every decision about the lake, in order.",
    key=("sequence",),
)
_ENTRIES_PER_FILE = 1000


class Entry(BaseModel):
    sequence: int
    recorded_at: dt.datetime
    kind: str
    subject: str
    actor: str | None = None
    detail: dict[str, Any]


class _LedgerProgress(Progress):
    latest: dict[str, dict[str, Entry]] = {}


def latest(lake: Lake, kind: str) -> dict[str, Entry]:
    """The last entry of this kind on each subject."""
    return lake.table(LEDGER).progress_as(_LedgerProgress).latest.get(kind, {})


def entries(lake: Lake, kind: str, subject: str | None = None) -> list[Entry]:
    rows = (
        lake.table(LEDGER).view.scan().filter(kind=kind, **({"subject": subject} if subject else {})).sort("sequence")
    )
    return [Entry(**row | {"detail": json.loads(row["detail"])}) for row in rows.collect().iter_rows(named=True)]


def record(lake: Lake, kind: str, subject: str, detail: dict[str, Any], actor: str | None = None) -> Entry:
    with lake.lock(LEDGER.name), lake.writing(LEDGER) as table:
        progress = table.progress_as(_LedgerProgress).after_changing([None])
        now = dt.datetime.now(dt.UTC)
        entry = Entry(
            sequence=progress.version, recorded_at=now, kind=kind, subject=subject, actor=actor, detail=detail
        )
        progress.latest.setdefault(kind, {})[subject] = entry
        row = pl.DataFrame([entry.model_dump() | {"detail": json.dumps(detail)}], schema=LEDGER.schema)
        tail = table.view.where(lambda file: file.record_count < _ENTRIES_PER_FILE)
        table.commit(table.view.without(tail).plus(table.write(pl.concat([tail.read(), row]))), progress)
    return entry
