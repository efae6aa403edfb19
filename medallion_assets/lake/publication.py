"""Changing several tables at one commit point, which Iceberg cannot: tag each, write the ledger, then move each main.

Whoever opens a table between the last two steps finishes the move, so no reader sees some tables old and some new.
"""

import uuid
from collections.abc import Sequence

from medallion_assets.lake import ledger, refs
from medallion_assets.lake.lake import Lake
from medallion_assets.lake.ledger_table import Entry


def new_pending_tag() -> str:
    return f"{refs.PENDING}{uuid.uuid4().hex[:12]}"


def publish(lake: Lake, pending: str, tables: Sequence[str], entries: Sequence[Entry]) -> None:
    """The caller holds the tables' locks, and has put the pending tag on each one's next state."""
    ledger.record_all(lake, entries, dict.fromkeys(tables, pending))
    for name in tables:
        lake.load(name)
