"""Telling a change that was delivered again from one that only looks the same."""

from collections.abc import Collection, Mapping, Sequence

import polars as pl

from medallion_assets.decode.envelopes.positions import IS_PLACED, IS_READ, MAY_BE_SHARED
from medallion_assets.decode.envelopes.unavailable import is_unavailable
from medallion_assets.layers.silver.sorted_keys import starts_key


def identity_of(columns: Mapping[str, Collection[str]]) -> pl.Expr:
    """What a redelivery has in common with its original. `columns` has each one's names, past and present."""
    time_if_unplaced = pl.when(~IS_PLACED).then("_source_ts")
    as_sent = [pl.when(~is_unavailable(list(spellings))).then(name).alias(name) for name, spellings in columns.items()]
    return pl.struct(*as_sent, "_op", "_epoch", "_position", "_unavailable", time_if_unplaced)


def find_repeats(changes: pl.DataFrame, key: Sequence[str], columns: Mapping[str, Collection[str]]) -> pl.Series:
    """Of changes in log order, in which those at one position are in order of arrival."""
    starts = starts_key([*key, "_epoch", "_position"])
    tied = changes.select(~(starts & starts.shift(-1, fill_value=True))).to_series().arg_true()
    repeats = pl.repeat(False, changes.height, eager=True)
    if tied.is_empty():
        return repeats
    rows = changes[tied].with_columns(_identity=identity_of(columns))
    seen = ~pl.col("_identity").is_first_distinct()
    if rows["_before_hash"].null_count() < rows.height:
        same_before = ~pl.struct("_identity", "_before_hash").is_first_distinct()
        seen &= same_before | pl.col("_before_hash").has_nulls().over("_identity")
    rows = rows.with_row_index("_row").with_columns(_seen=seen)
    is_repeat = rows["_seen"]
    if rows.select((~IS_PLACED | MAY_BE_SHARED).any()).item():
        genuine = pl.concat([_values_that_come_back(rows, key), _statements_that_recur(rows, key)])
        is_repeat = is_repeat.scatter(genuine, False)
    return repeats.scatter(tied, is_repeat)


def _statements_that_recur(rows: pl.DataFrame, key: Sequence[str]) -> pl.Series:
    """Statements that share a position may undo and redo a change, so there a repeat must also come apart.

    One that follows another change in its first delivery is no repeat, nor is what follows on from such a one.
    """
    place = [*key, "_epoch", "_position"]
    rows = rows.filter(MAY_BE_SHARED, ~IS_READ)
    is_first_delivery = (~pl.col("_seen")).cum_sum().over(*place, "_batch") > 0
    follows_one = (pl.col("_seen") & (is_first_delivery | pl.col("_implied").is_null())).shift(1)
    differs = ~starts_key(place) & pl.col("_identity").ne_missing(pl.col("_identity").shift(1))
    return rows.filter("_seen", differs, is_first_delivery | follows_one)["_row"]


def _values_that_come_back(rows: pl.DataFrame, key: Sequence[str]) -> pl.Series:
    """With no position, arrival is the order. So equal values are a repeat only in a row, or after a later time."""
    unplaced = rows.filter(~IS_PLACED & ~IS_READ)
    is_stale = pl.col("_source_ts") < pl.col("_source_ts").cum_max().over(*key, "_epoch")
    unplaced = unplaced.filter(~(pl.col("_seen") & is_stale.fill_null(False)))
    return unplaced.filter("_seen", pl.col("_identity").ne_missing(pl.col("_identity").shift(1)))["_row"]
