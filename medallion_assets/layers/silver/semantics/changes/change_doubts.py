"""When a table of Debezium's changes waits, and what it says."""

import datetime as dt
import re
from collections.abc import Sequence

import polars as pl

from medallion_assets.contract.source_columns import IDENTITY
from medallion_assets.decode.envelopes.epochs import EpochEnd, Restart
from medallion_assets.decode.envelopes.positions import IS_INCREMENTAL, IS_READ, KNOWN_CONNECTORS
from medallion_assets.lake.view import View
from medallion_assets.layers.resets import BACKWARDS
from medallion_assets.layers.silver.merger import Merger
from medallion_assets.layers.silver.semantics.changes.floor import SOURCE_TABLE, Truncate
from medallion_assets.layers.silver.semantics.changes.progress import ChangeProgress
from medallion_assets.runtime import tasks
from medallion_assets.runtime.chunks import records_in
from medallion_assets.runtime.waiting import Doubt

TOMBSTONES_MAY_DELETE = Doubt(
    "ignored_tombstones",
    "its rows were unwrapped with no `__deleted` field, so its tombstones are most likely its deletes. Set "
    "`unwrapped: true` in the contract to apply them; or, to pass them over, use `medallion confirm`",
)


def unknown_connector(connector: str) -> Doubt:
    name = re.sub(r"[^\w-]", "", connector)[:40]
    return Doubt(
        "unknown_connector",
        f"its changes come from the connector {name}, whose position fields are not understood, so only arrival could "
        f"order them. Those of {', '.join(KNOWN_CONNECTORS)} are. If each key's changes always arrive in "
        "order, say so with `medallion confirm`",
        about=name,
    )


def log_went_backwards(merger: Merger[ChangeProgress], backwards: pl.DataFrame) -> Doubt:
    """With the place at which `reset` is to start the new log."""
    first = backwards.sort("_source_ts", *IDENTITY).row(0, named=True)
    # What is at least as high as the overtaken change, and older than the first of the new log, is the old log's.
    is_old = (pl.col("_position") >= first["_overtaken_position"]) & (pl.col("_source_ts") < first["_source_ts"])
    history = merger.history.view.between("_batch", first["_overtaken_batch"], None)
    ended_at = tasks.one(merger.lake, _last_commit, history, is_old & (pl.col("_epoch") == first["_epoch"]))
    restart = Restart(
        batch=first["_batch"],
        ordinal=first["_ordinal"],
        position=first["_position"],
        committed_at=first["_source_ts"],
        old_log_ended_at=ended_at or first["_overtaken_source_ts"],
    )
    end = EpochEnd(batch=first["_overtaken_batch"] - 1, restart=restart)
    return Doubt(
        BACKWARDS,
        f"the source's log went backwards: a change of {first['_source_ts']:%Y-%m-%d %H:%M:%S} UTC has a lower "
        f"position than its key's change of {first['_overtaken_source_ts']:%Y-%m-%d %H:%M:%S} UTC, as after a "
        f"restore or a failover. To follow the new log, use `medallion reset {merger.source.name}`",
        evidence=end.model_dump(mode="json"),
    )


def _last_commit(history: View, where: pl.Expr) -> dt.datetime | None:
    latest: dt.datetime | None = history.scan().filter(~IS_READ, where).select(pl.max("_source_ts")).collect().item()
    return latest


def snapshot_with_unread_keys(merger: Merger[ChangeProgress]) -> Doubt | None:
    """A record with no readable key could be the row of any key that the snapshot seems to lack."""
    epoch, name = merger.progress.floor.last_epoch, merger.source.name
    reads = merger.history.view.between("_epoch", epoch, epoch).scan().filter(~IS_INCREMENTAL, _op="r", _epoch=epoch)
    first, last = reads.select(first=pl.min("_batch"), last=pl.max("_batch")).collect().row(0)
    may_be_read = (pl.col("_op") == "r") | (pl.col("_op").is_null() & pl.col("_batch").is_between(first, last))
    unread = merger.quarantined.scan().filter(pl.col("key").is_null(), may_be_read, _epoch=epoch)
    count = unread.select(pl.len()).collect().item()
    if not count:
        return None
    return Doubt(
        "unreadable_key",
        f"the snapshot since its reset would delete keys, but {count:,} of its records are in quarantine with no "
        f"readable key, and may be those. `medallion quarantine {name}` shows them. Fix the contract, or reset and "
        "take the snapshot again; or, if the keys are gone, use `medallion confirm`",
        about=f"epoch {epoch}",
    )


def truncate_of_renamed_table(merger: Merger[ChangeProgress]) -> Doubt | None:
    """A row that is updated under another table's name than it was made under shows that the two may be one."""
    history, key = merger.history.view.scan().filter(pl.col("_op") != "t", SOURCE_TABLE != ""), merger.key
    new = [each for each in merger.progress.floor.truncates if each.batch > merger.accepted_batch]
    for truncate in new:
        is_own = truncate.source_table == SOURCE_TABLE
        taken_over = (
            history.filter(is_own)
            .group_by(key)
            .agg(_is_made=pl.col("_op").is_in(["c", "r"]).any())
            .filter(~pl.col("_is_made"))
        )
        names = history.filter(~is_own).join(taken_over, on=key, how="semi").select(SOURCE_TABLE.unique())
        staying = history.join(names, on="_source_table", how="semi").join(
            merger.current.view.scan().select(IDENTITY), on=IDENTITY, how="semi"
        )
        if count := staying.select(pl.len()).collect().item():
            return Doubt(
                "renamed_truncate",
                f"a truncate names one source table, and would leave {count:,} of the rows that came under another "
                "name, though the two seem to be one table. If those rows stay, use `medallion confirm`. If they are "
                f"gone, also use `medallion reset {merger.source.name}`, and take a snapshot",
                about=f"batch {truncate.batch}",
            )
    return None


def truncate_of_unknown_rows(merger: Merger[ChangeProgress], truncates: Sequence[Truncate]) -> Doubt | None:
    """Format 1 did not keep which source table a change came from, so Bronze is asked whether there were others."""
    new = {each.source_table for each in truncates if each.batch > merger.accepted_batch}
    if not new or "" in new:
        return None
    history = merger.history.base
    unknown = history.where(lambda file: history.of([file]).count_values("_source_table") < file.record_count)
    live = unknown.scan().filter(pl.col("_source_table").is_null()).select(IDENTITY)
    records = live.join(merger.current.base.scan().select(IDENTITY), on=IDENTITY, how="semi").collect()
    for chunk in records_in(merger.intake.bronze, records):
        if set(merger.splitter.salvage(chunk)["_source_table"].unique()) - {"", *new}:
            return Doubt(
                "partial_truncate",
                "a truncate names one of several source tables, and the older rows do not say which they came from, so "
                f"all of them would go. `medallion replay start {merger.source.name}` reads that from Bronze",
            )
    return None
