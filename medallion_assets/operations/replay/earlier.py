"""What a rollback starts from, where an erasure has replaced the snapshots that the approval kept."""

from medallion_assets.lake import ledger
from medallion_assets.lake.lake import Lake
from medallion_assets.lake.ledger_table import Entry
from medallion_assets.operations.replay.model import Replay

KIND = "earlier_states"
EXPIRED = -1  # no snapshot has this id
States = dict[str, int | None]  # a snapshot of each table; None for one that is built anew


def earlier_states(lake: Lake, replay: Replay) -> States:
    entry = ledger.latest(lake, KIND).get(replay.id)
    return {name: states.old for name, states in replay.tables.items()} | (entry.detail if entry else {})


def entry_of(replay: Replay, states: States) -> Entry:
    return Entry(kind=KIND, subject=replay.id, detail=states)
