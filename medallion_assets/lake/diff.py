"""Which rows differ between two frames, or two states of a table."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import polars as pl

from medallion_assets.lake.deletes import only_of
from medallion_assets.lake.progress import Mark
from medallion_assets.lake.table import Table
from medallion_assets.lake.view import View

_TOLERANCE = 1e-9  # of floats, whose last digits the order of a sum decides
_Frame = TypeVar("_Frame", pl.DataFrame, pl.LazyFrame)


class KeyedDiff(NamedTuple):
    changed: pl.DataFrame  # as expected, with the names of the columns that differ in `_differing`
    missing: pl.DataFrame
    extra: pl.DataFrame


def fingerprint(columns: Sequence[str]) -> pl.Expr:
    """128 bits for a row's values. It is never stored, since Polars may hash otherwise in another release."""
    row = pl.struct(columns)
    high, low = row.hash(1).cast(pl.UInt128), row.hash(2).cast(pl.UInt128)
    return (high * pl.lit(2**64, pl.UInt128) + low).alias("_fingerprint")


def unmatched(one: _Frame, other: _Frame) -> _Frame:
    """Of rows with a `fingerprint`: those that the two sides do not have equally often. `_side` is 1 or -1."""
    both = pl.concat([one.with_columns(_side=1), other.with_columns(_side=-1)])
    return both.filter(pl.col("_side").sum().over("_fingerprint") != 0)


def same_rows(one: pl.DataFrame, other: pl.DataFrame, columns: Sequence[str]) -> bool:
    if one.height != other.height:
        return False
    return unmatched(one.select(fingerprint(columns)), other.select(fingerprint(columns))).is_empty()


def differing_rows(one: pl.DataFrame, other: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    """The rows of either that the other lacks, but for the last digits of floats."""
    with_fingerprint = [*one.columns, fingerprint(one.columns)]
    left = unmatched(one.select(with_fingerprint), other.select(with_fingerprint))
    floats = [name for name, kind in one.schema.items() if kind.is_float() and name not in key]
    if floats and left.height:
        exact = fingerprint([name for name in one.columns if name not in floats])
        firsts = [(pl.col(name), pl.col(name).first().over("_fingerprint")) for name in floats]
        is_close = pl.all_horizontal(
            value.eq_missing(first) | value.is_close(first, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE).fill_null(False)
            for value, first in firsts
        )
        left = left.with_columns(exact).with_columns(_close=is_close)
        left = left.filter(~(pl.col("_close").all() & (pl.col("_side").sum() == 0)).over("_fingerprint"))
    return left.select(one.columns)


def diff_by_key(expected: pl.DataFrame, stored: pl.DataFrame, key: Sequence[str], *, exact: bool) -> KeyedDiff:
    """Unless `exact`, floats may differ in their last digits."""

    def differs(name: str) -> pl.Expr:
        one, other = pl.col(name), pl.col(f"{name} stored")
        if exact or not expected.schema[name].is_float():
            return one.ne_missing(other)
        return one.ne_missing(other) & ~one.is_close(other, rel_tol=_TOLERANCE).fill_null(False)

    whole = fingerprint(expected.columns)
    _, wanted, found = _paired(expected.lazy().with_columns(whole), stored.lazy().with_columns(whole), ["_fingerprint"])
    # Where rows share a key, as in a table that has none, the nearest floats pair off.
    floats = [name for name, kind in expected.schema.items() if kind.is_float()] or ["_fingerprint"]
    pairs, missing, extra = _paired(wanted.sort(floats).collect().lazy(), found.sort(floats).collect().lazy(), key)
    names = [pl.when(differs(name)).then(pl.lit(name)) for name in expected.columns if name not in key]
    pairs = pairs.with_columns(_differing=pl.concat_list([pl.lit(None, pl.String), *names]).list.drop_nulls())
    return KeyedDiff(pairs.filter(pl.col("_differing").list.len() > 0).collect(), missing.collect(), extra.collect())


def changed_values(
    table: Table,
    now: View,
    since: Mark,
    columns: Sequence[str],
    max_rows: float = math.inf,
    read: Sequence[str] = (),
    *,
    all_marked: bool = False,
) -> pl.DataFrame | None:
    """These columns' old and new values in every row that changed; for a reader of only `read`, that changed in those.

    With `all_marked`, a row that was marked deleted counts as changed, which spares reading its other columns.
    None if the old state is no longer kept, or if the new files hold more than `max_rows`.
    """
    before = table.at_version(since.version) if since.uuid == table.uuid else None
    if before is None or now.rows_beyond(before.view).rows > max_rows:
        return None
    # Rows that have no key may be alike in all but their record.
    record = [name for name in ("_batch", "_ordinal") if name in table.spec.by_name and not table.spec.key]
    compared = list(dict.fromkeys([*(read or table.spec.model_columns), *columns, *record]))
    leaving = before.view.rows_beyond(now)
    marked = leaving.where(lambda file: all_marked and only_of(file) is not None)
    old = leaving.without(marked).scan().select(*columns, fingerprint(compared))
    new = now.rows_beyond(before.view).scan().select(*columns, fingerprint(compared))
    return pl.concat([unmatched(old, new).select(columns), marked.scan().select(columns)]).unique().collect()


def _paired(one: pl.LazyFrame, other: pl.LazyFrame, on: Sequence[str]) -> tuple[pl.LazyFrame, ...]:
    """The pairs, and what is left of each side. Rows pair off one to one, so that a doubled row shows."""
    nth, on = pl.int_range(pl.len()).over(on or pl.lit(0)), [*on, "_nth"]
    one, other = one.with_columns(_nth=nth), other.with_columns(_nth=nth)
    return (
        one.join(other, on=on, nulls_equal=True, suffix=" stored"),
        one.join(other, on=on, how="anti", nulls_equal=True),
        other.join(one, on=on, how="anti", nulls_equal=True),
    )
