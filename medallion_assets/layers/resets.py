"""Resets: the places in Bronze at which the source database's log starts anew."""

from medallion_assets.contract.source_tables import Source
from medallion_assets.decode.envelopes.epochs import EpochEnd
from medallion_assets.lake import ledger
from medallion_assets.lake.lake import Lake

KIND = "reset"
BACKWARDS = "log_went_backwards"


def epoch_ends(lake: Lake, source: Source, bronze_uuid: str) -> list[EpochEnd]:
    entry = ledger.latest(lake, KIND).get(source.bronze.name)
    if entry is None or entry.detail["uuid"] != bronze_uuid:
        return []
    between_batches = [EpochEnd(batch=batch) for batch in entry.detail["after_batches"]]
    return between_batches + [EpochEnd(**end) for end in entry.detail.get("by_commit_time", ())]


def record_reset(lake: Lake, source: Source, bronze_uuid: str, end: EpochEnd, actor: str | None) -> int:
    """Returns the epoch that begins. A second reset at the same place begins no other."""
    ends = epoch_ends(lake, source, bronze_uuid)
    if end not in ends:
        ends.append(end)
    detail = {
        "uuid": bronze_uuid,
        "after_batches": sorted(each.batch for each in ends if each.restart is None),
        "by_commit_time": [each.model_dump(mode="json") for each in ends if each.restart],
    }
    ledger.record(lake, KIND, source.bronze.name, detail, actor)
    return len(ends)
