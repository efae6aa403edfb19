"""Resets: an operator's word that the source database's log starts anew."""

import datetime as dt

import polars as pl
from pydantic import BaseModel

from medallion_assets.contract.source_tables import Source
from medallion_assets.lake import ledger
from medallion_assets.lake.lake import Lake

KIND = "reset"
BACKWARDS = "log_went_backwards"


class EpochEnd(BaseModel):
    """Where one log ends and the next begins.

    A reset in good time falls between two batches. One that comes when the table already waits goes by commit time, as
    the batches since hold both logs.
    """

    batch: int  # the last that is wholly of the old log
    committed_at: dt.datetime | None = None  # the old log's last commit
    first_record: tuple[int, int] | None = None  # of the new log, for records with no time

    @property
    def is_passed(self) -> pl.Expr:
        is_passed = pl.col("_batch") > self.batch
        if self.first_record is None:
            return is_passed
        batch, ordinal = self.first_record
        by_arrival = (pl.col("_batch") > batch) | ((pl.col("_batch") == batch) & (pl.col("_ordinal") >= ordinal))
        return is_passed & (pl.col("_source_ts") > self.committed_at).fill_null(by_arrival)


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
        "after_batches": sorted(each.batch for each in ends if each.first_record is None),
        "by_commit_time": [each.model_dump(mode="json") for each in ends if each.first_record],
    }
    ledger.record(lake, KIND, source.bronze.name, detail, actor)
    return len(ends)
