"""Resets: an operator's word that the source database's log starts anew."""

from medallion_assets.contract.source_tables import Source
from medallion_assets.lake import ledger
from medallion_assets.lake.lake import Lake

KIND = "reset"


def epoch_ends(lake: Lake, source: Source, bronze_uuid: str) -> list[int]:
    """The last Bronze batch of each past epoch."""
    entry = ledger.latest(lake, KIND).get(source.bronze.name)
    return list(entry.detail["after_batches"]) if entry and entry.detail["uuid"] == bronze_uuid else []


def record_reset(lake: Lake, source: Source, bronze_uuid: str, last_batch: int, actor: str | None) -> int:
    """Returns the epoch that begins. A second reset with no batch in between begins no other."""
    ends = sorted({*epoch_ends(lake, source, bronze_uuid), last_batch})
    ledger.record(lake, KIND, source.bronze.name, {"uuid": bronze_uuid, "after_batches": ends}, actor)
    return len(ends)
