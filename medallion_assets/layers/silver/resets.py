"""Resets: an operator's word that the source database's log starts anew."""

import datetime as dt
from collections.abc import Sequence

import polars as pl
from pydantic import BaseModel

from medallion_assets.contract.source_tables import Source
from medallion_assets.lake import ledger
from medallion_assets.lake.lake import Lake
from medallion_assets.layers.silver.order import CLOCK_SKEW, IS_PLACED, IS_READ

KIND = "reset"
BACKWARDS = "log_went_backwards"


class Restart(BaseModel):
    """The change that gave a new log away, and the old log's last commit."""

    batch: int
    ordinal: int
    position: str
    committed_at: dt.datetime
    old_log_ended_at: dt.datetime

    @property
    def is_of_new_log(self) -> pl.Expr:
        time, ended = pl.col("_source_ts"), self.old_log_ended_at
        is_lower = IS_PLACED & (pl.col("_position") <= self.position)
        # A read has the connector's time, which may be well past the old log's last commit.
        of_read = (time >= self.committed_at) | ((time > ended) & is_lower)
        of_change = time > ended
        if self.committed_at - ended < CLOCK_SKEW:
            # After a quick failover, the new server's clock may be behind the old one's.
            of_change |= (time > ended - CLOCK_SKEW) & is_lower
        same_batch = pl.col("_batch") == self.batch
        by_arrival = (pl.col("_batch") > self.batch) | (same_batch & (pl.col("_ordinal") >= self.ordinal))
        return (
            pl.when(time.is_null()).then(by_arrival).when(IS_READ).then(of_read).otherwise(of_change).fill_null(False)
        )


class EpochEnd(BaseModel):
    """A reset in good time falls between two batches. If the table already waits for it, batches hold both logs."""

    batch: int  # the last that is wholly of the old log
    restart: Restart | None = None

    @property
    def is_passed(self) -> pl.Expr:
        is_passed = pl.col("_batch") > self.batch
        return is_passed & self.restart.is_of_new_log if self.restart else is_passed


def epoch_of(ends: Sequence[EpochEnd]) -> pl.Expr:
    return pl.sum_horizontal(0, *(end.is_passed for end in ends)).cast(pl.Int32)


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
