"""The order of a key's changes. Positions give it, and other evidence where they fail or are missing."""

from collections.abc import Callable, Sequence

import polars as pl

from medallion_assets.decode.envelopes.connectors.base import SERIAL_MARK
from medallion_assets.decode.envelopes.connectors.mysql import (
    BINLOG_EVENT_LENGTH,
    BINLOG_POSITION_LENGTH,
    GTID_NUMBER_LENGTH,
)
from medallion_assets.decode.envelopes.epochs import CLOCK_SKEW
from medallion_assets.decode.envelopes.positions import IS_INCREMENTAL, IS_PLACED, IS_READ, LOG_ORDER
from medallion_assets.layers.silver.sorted_keys import ends_key, starts_key

ARRIVAL = pl.col("_batch").cast(pl.Int128) * 2**40 + pl.col("_ordinal")
# A key change is a delete and a create with this in common.
CHANGE_POINT = pl.col("_position").str.split_exact(SERIAL_MARK, 1).struct[0].alias("_point")
IS_IN_BINLOG = (pl.col("_position").str.len_bytes() == BINLOG_POSITION_LENGTH) & ~IS_READ
BINLOG_EVENT = pl.concat_str("_epoch", pl.col("_position").str.head(BINLOG_EVENT_LENGTH), separator="/")

_GTID_SERIES = pl.col("_gtid").str.head(-GTID_NUMBER_LENGTH)
_Side = Callable[[str], pl.Expr]


def in_log_order(changes: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    """Sorting by text is slow, so only the keys whose changes arrived out of order are sorted by position."""
    changes = changes.rechunk()  # picking rows out of several chunks is far slower than this copy
    # Polars sorts by two 64-bit numbers five times as fast as by three, or by a wider one.
    arrival = pl.col("_batch") * (pl.col("_ordinal").max() + 1) + pl.col("_ordinal")
    places = changes.select(*key, *LOG_ORDER).with_row_index("_row").sort(*key, arrival)
    places = places.with_columns(_run=starts_key(key).cum_sum())
    may_be_late = starts_key(["_epoch"]) | (pl.col("_position") < pl.col("_position").shift(1))
    late = places.select(pl.col("_run").filter(~starts_key(["_run"]), may_be_late))
    disordered = places["_run"].is_in(late["_run"].implode()).arg_true()
    in_order = places[disordered].sort("_run", *LOG_ORDER)["_row"]
    return changes[places["_row"].scatter(disordered, in_order)]


def in_source_order(changes: pl.DataFrame, key: Sequence[str], shared: Sequence[str] = ()) -> pl.DataFrame:
    """From log order to the order in which the database made them.

    `shared` are the binlog events that are known to hold several statements.
    """
    life = [*key, "_epoch"]
    if shared:
        is_shared = IS_IN_BINLOG & BINLOG_EVENT.is_in(list(shared))
        position = pl.when(is_shared).then(pl.col("_position").str.head(BINLOG_EVENT_LENGTH)).otherwise("_position")
        changes = changes.sort(*life, position, "_batch", "_ordinal")
    changes = _by_gtid(changes, life)
    changes = _with_unplaced_by_arrival(changes, life)
    return _with_reads_placed(changes, life)


def disputed_events(changes: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    """From log order: the keys with two changes in one binlog event whose rows and arrival disagree, and the event."""
    if not (changes["_position"].str.len_bytes() == BINLOG_POSITION_LENGTH).any():
        return pl.DataFrame(schema={name: changes.schema[name] for name in key} | {"_event": pl.String()})
    rows = _places_where(changes, key, IS_IN_BINLOG).with_columns(_event=BINLOG_EVENT)
    return rows.filter(~starts_key([*key, "_event"]), ARRIVAL.shift(1) > ARRIVAL).select(*key, "_event")


def shared_events(changes: pl.LazyFrame) -> list[str]:
    """The binlog events in which a row number recurs with another change, of any key. No change may be there twice."""
    recurring = changes.filter(IS_IN_BINLOG).filter(ARRIVAL.n_unique().over("_epoch", "_position") > 1)
    return recurring.select(BINLOG_EVENT.unique()).collect().to_series().to_list()


def gone_backwards(ordered: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    """The streamed changes that came after a higher position of their key, though they were committed well after it.

    A late change was committed earlier, and a long statement with an early time still arrives in the log's order.
    The columns that start with `_overtaken` are of the change at the higher position.
    """
    overtaken = pl.col("_source_ts", "_position", "_batch").shift(-1).name.prefix("_overtaken")
    rows = _places_where(ordered, key, IS_PLACED & ~IS_READ).with_columns(overtaken)
    is_later = pl.col("_source_ts") > pl.col("_overtaken_source_ts") + CLOCK_SKEW
    suspects = rows.select(~ends_key([*key, "_epoch"]) & is_later).to_series()
    if not suspects.any():
        return rows.clear()
    return rows.filter(suspects, ARRIVAL.shift(-1) < ARRIVAL)


def _places_where(changes: pl.DataFrame, key: Sequence[str], where: pl.Expr) -> pl.DataFrame:
    return changes.lazy().filter(where).select(*key, *LOG_ORDER, "_source_ts").collect()


def _by_gtid(changes: pl.DataFrame, life: list[str]) -> pl.DataFrame:
    """After a failover the binlog starts anew. GTIDs then order each series, and commit times the series."""
    if changes["_gtid"].null_count() == changes.height:
        return changes
    is_logged = IS_PLACED & ~IS_READ
    logged = changes.lazy().filter(is_logged).select(*life, "_gtid").collect()
    contradicts = _GTID_SERIES.ne_missing(_GTID_SERIES.shift(1)) | (pl.col("_gtid") < pl.col("_gtid").shift(1))
    moved = logged.filter(~starts_key(life), contradicts).select(life).unique()
    if moved.is_empty():
        return changes
    ranked = changes.with_row_index("_rank")
    rows = ranked.filter(is_logged).join(moved, on=life, how="semi", nulls_equal=True)
    rows = rows.select(*life, "_rank", "_gtid", "_source_ts", _series=_GTID_SERIES, _arrival=ARRIVAL.rank("ordinal"))
    # Between two servers' clocks, a small difference proves nothing, and arrival decides.
    latest_so_far = pl.col("_source_ts").cum_max().over(life, order_by="_arrival")
    is_near = latest_so_far - pl.col("_source_ts") <= CLOCK_SKEW
    rows = rows.with_columns(_time=pl.when(is_near).then(latest_so_far).otherwise("_source_ts"))
    rows = rows.sort(*life, "_series", "_gtid", "_rank").with_row_index("_in_series")
    rows = rows.with_columns(pl.col("_time", "_arrival").cum_max().forward_fill().over(*life, "_series"))
    wanted = rows.sort(*life, "_time", "_arrival", "_in_series")["_rank"]
    # They take each other's places, and all other changes stay where they are.
    return changes[ranked["_rank"].clone().scatter(wanted.sort(), wanted)]


def _with_unplaced_by_arrival(changes: pl.DataFrame, life: list[str]) -> pl.DataFrame:
    """A streamed change with no position follows all of its key that arrived before it."""
    is_unplaced = changes.select(~IS_PLACED & ~IS_READ).to_series()
    if not is_unplaced.any() or not changes.select(IS_PLACED.any()).item():
        return changes
    ranked = changes.with_columns(_rank=pl.int_range(pl.len(), dtype=pl.Int64), _arrival=ARRIVAL.rank("ordinal"))
    placed_rank = pl.when(IS_PLACED & ~IS_READ).then("_rank").otherwise(-1)
    slot = pl.when(is_unplaced).then(placed_rank.cum_max().over(life, order_by="_arrival")).otherwise("_rank")
    return ranked.sort(*life, slot, "_arrival").drop("_rank", "_arrival")


def _with_reads_placed(changes: pl.DataFrame, life: list[str]) -> pl.DataFrame:
    """A snapshot read follows the last streamed change that does not beat it."""
    if not changes.select((IS_READ & ~(starts_key(life) & ends_key(life))).any()).item():
        return changes
    ranked = changes.with_row_index("_rank")
    facts = ranked.select(
        *life,
        "_rank",
        "_source_ts",
        "_sent_at",
        _position=pl.coalesce("_stream_position", pl.when(IS_PLACED).then("_position")),
        _arrival=ARRIVAL,
        _is_read=IS_READ,
        _is_incremental=IS_INCREMENTAL,
    )
    slots = (
        facts.filter("_is_read")
        .join(facts.filter(~pl.col("_is_read")), on=life, suffix="_streamed", nulls_equal=True)
        .filter(~_beats_read(lambda name: pl.col(f"{name}_streamed"), pl.col))
        .group_by("_rank")
        .agg(_slot=pl.col("_rank_streamed").max().cast(pl.Int64))
    )
    # The reads of an incremental snapshot have no position, so among such reads the time decides.
    all_placed = (~IS_READ | IS_PLACED).all().over(life)
    slot = pl.when(IS_READ).then(pl.col("_slot").fill_null(-1)).otherwise("_rank")
    return (
        ranked.join(slots, on="_rank", how="left")
        .sort(*life, slot, IS_READ, pl.when(all_placed).then("_position"), "_source_ts", "_batch", "_ordinal")
        .drop("_rank", "_slot")
    )


def _beats_read(change: _Side, read: _Side) -> pl.Expr:
    """Each comparison is null where one side lacks the fact."""
    by_position = change("_position") >= read("_position")
    # A transaction that straddles a snapshot has a lower position, and a later commit time.
    by_commit = change("_source_ts") >= read("_source_ts")
    by_arrival = change("_arrival") > read("_arrival")
    is_proven = by_position.fill_null(False) | by_commit.fill_null(False)
    of_snapshot = is_proven | (by_position.is_null() & by_commit.is_null() & by_arrival)

    # An incremental read has the connector's time of sending. While the connector lags, changes that were committed
    # before that still follow it, so what counts is the order in which they were sent.
    same_second = change("_source_ts") == read("_source_ts").dt.truncate("1s")  # MySQL logs whole seconds
    sent_after = (change("_sent_at") > read("_sent_at")).fill_null(False)
    sent_before = (change("_sent_at") < read("_sent_at")).fill_null(False)
    may_straddle = (change("_sent_at") >= read("_source_ts")).fill_null(False)
    is_earlier = sent_before | (~by_position.fill_null(True) & ~may_straddle)
    of_incremental = is_proven | same_second.fill_null(False) | sent_after | (by_arrival & ~is_earlier)
    return pl.when(read("_is_incremental")).then(of_incremental).otherwise(of_snapshot)
