"""The order of a key's changes, and the row that they fold to."""

import datetime as dt
from collections.abc import Callable, Collection, Mapping, Sequence

import polars as pl
from pydantic import BaseModel

from medallion_assets.layers.silver.positions import SERIAL_MARK
from medallion_assets.layers.silver.splitter import is_unavailable

LOG_ORDER = ["_epoch", "_position", "_batch", "_ordinal"]
IS_READ = pl.col("_op") == "r"
# A key change is a delete and a create with this in common.
CHANGE_POINT = pl.col("_position").str.split_exact(SERIAL_MARK, 1).struct[0].alias("_point")
IS_MOVED_IN = (pl.col("_op") == "c") & pl.col("_unavailable").is_not_null() & (pl.col("_position") != "")

Side = Callable[[str], pl.Expr]


class Truncate(BaseModel):
    epoch: int
    position: str
    source_ts: dt.datetime | None = None
    batch: int
    ordinal: int

    def column(self, name: str) -> pl.Expr:
        return pl.lit(getattr(self, name.removeprefix("_")), pl.Datetime("us", "UTC") if name == "_source_ts" else None)


class Floor(BaseModel):
    """What is gone for every key: all before the last truncate, and all before the last epoch that has a snapshot."""

    truncate: Truncate | None = None
    epoch: int = 0

    @classmethod
    def of(cls, history: pl.LazyFrame) -> "Floor":
        truncates = history.filter(_op="t").select(*LOG_ORDER, "_source_ts").sort(LOG_ORDER).tail(1).collect()
        last = [
            Truncate(**{name.removeprefix("_"): value for name, value in row.items()}) for row in truncates.to_dicts()
        ]
        epoch = history.filter(IS_READ).select(pl.col("_epoch").max()).collect().item()
        return cls(truncate=last[0] if last else None, epoch=epoch or 0)

    @property
    def survives(self) -> pl.Expr:
        current_epoch = pl.col("_epoch") >= self.epoch
        if self.truncate is None:
            return current_epoch
        truncate = self.truncate.column
        placed = (
            (pl.col("_position") != "") & (truncate("_position") != "") & (pl.col("_position") != truncate("_position"))
        )
        later = (
            pl.when(pl.col("_epoch") != truncate("_epoch"))
            .then(pl.col("_epoch") > truncate("_epoch"))
            .when(IS_READ)
            .then(~_beats_snapshot(truncate, pl.col))
            .when(placed)
            .then(pl.col("_position") > truncate("_position"))
            .otherwise(_arrived_later(pl.col, truncate))
        )
        return current_epoch & later


def in_log_order(changes: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    return changes.sort(*key, *LOG_ORDER)


def with_snapshots_placed(changes: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    """From log order to the order that counts: a snapshot read follows the last change that does not beat it."""
    if not changes.select((IS_READ & ~(starts_key(key) & ends_key(key))).any()).item():
        return changes
    life = [*key, "_epoch"]
    ranked = changes.with_row_index("_rank")
    facts = ranked.select(*life, "_rank", "_op", "_position", "_source_ts", "_batch", "_ordinal")
    slots = (
        facts.filter(IS_READ)
        .join(facts.filter(~IS_READ), on=life, suffix="_streamed")
        .filter(~_beats_snapshot(lambda name: pl.col(f"{name}_streamed"), pl.col))
        .group_by("_rank")
        .agg(_slot=pl.col("_rank_streamed").max().cast(pl.Int64))
    )
    # The reads of an incremental snapshot have no position, so among such reads the time decides.
    all_placed = (~IS_READ | (pl.col("_position") != "")).all().over(life)
    slot = pl.when(IS_READ).then(pl.col("_slot").fill_null(-1)).otherwise("_rank")
    return (
        ranked.join(slots, on="_rank", how="left")
        .sort(*life, slot, IS_READ, pl.when(all_placed).then("_position"), "_source_ts", "_batch", "_ordinal")
        .drop("_rank", "_slot")
    )


def with_values_filled(changes: pl.DataFrame, key: Sequence[str], names: Mapping[str, Collection[str]]) -> pl.DataFrame:
    """Give each unavailable value that of the row's previous version, also across a key change.

    `names` has each column's names, past and present. What cannot be found stays listed in `_unavailable`.
    """
    if changes["_unavailable"].null_count() == changes.height:
        return changes
    row = pl.int_range(pl.len(), dtype=pl.Int64)
    numbered = changes.select(
        "_epoch",
        "_op",
        CHANGE_POINT,
        _row=row,
        _moved_in=IS_MOVED_IN,
        _previous=pl.when(~starts_key(key)).then(row - 1),
    )
    moves = (
        numbered.filter(_op="d")
        .filter(pl.len().over("_epoch", "_point") == 1)
        .select("_epoch", "_point", _moved_from="_previous")
    )
    previous = (
        numbered.join(moves, on=["_epoch", "_point"], how="left", maintain_order="left")
        .select(
            pl.when("_moved_in")
            .then("_moved_from")
            .when(pl.col("_op") != "c")
            .then("_previous")
            .fill_null(pl.col("_row"))
        )
        .to_series()
    )
    still_missing = []
    for name, spellings in names.items():
        missing = changes.select(is_unavailable(list(spellings))).to_series()
        if not missing.any():
            continue
        origin = pl.select(pl.when(missing).then(previous).otherwise(numbered["_row"])).to_series()
        # Each pass doubles how far back a row looks.
        for _ in range(changes.height.bit_length()):
            origin, before = origin[origin], origin
            if origin.equals(before):
                break
        changes = changes.with_columns(changes[name][origin])
        # What the connector left out is never null, so a null is a version that history lacks.
        still_missing.append(pl.when(missing & changes[name].is_null()).then(pl.lit(name)))
    listed = pl.concat_str([pl.lit(None, pl.String), *still_missing], separator=",", ignore_nulls=True).replace(
        "", None
    )
    return changes.with_columns(_unavailable=listed)


def fold(changes: pl.DataFrame, key: Sequence[str], floor: Floor, names: Mapping[str, Collection[str]]) -> pl.DataFrame:
    """The live row of each key, from all of its changes in log order."""
    ordered = with_values_filled(with_snapshots_placed(changes, key), key, names)
    if floor != Floor():
        ordered = ordered.filter(floor.survives)
    return ordered.filter(ends_key(key) & (pl.col("_op") != "d"))


def starts_key(key: Sequence[str]) -> pl.Expr:
    return pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift(1)) for name in key)


def ends_key(key: Sequence[str]) -> pl.Expr:
    return pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift(-1)) for name in key)


def _beats_snapshot(change: Side, read: Side) -> pl.Expr:
    """A transaction that straddles the snapshot has a lower position, and a later commit time."""
    by_position = pl.when((change("_position") != "") & (read("_position") != "")).then(
        change("_position") >= read("_position")
    )
    # MySQL logs whole seconds, and times an incremental snapshot's reads, which have no position, in milliseconds.
    same_second = (read("_position") == "") & (change("_source_ts") == read("_source_ts").dt.truncate("1s"))
    by_time = (change("_source_ts") >= read("_source_ts")) | same_second
    return (
        pl.when(by_position.is_null() & by_time.is_null())
        .then(_arrived_later(change, read))
        .otherwise(by_position.fill_null(False) | by_time.fill_null(False))
    )


def _arrived_later(one: Side, other: Side) -> pl.Expr:
    same_batch = one("_batch") == other("_batch")
    return (one("_batch") > other("_batch")) | (same_batch & (one("_ordinal") > other("_ordinal")))
