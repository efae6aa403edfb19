"""What the rows that Bronze gives come to in Silver, for each format.

Rows come with `_stored`, which says whether Silver holds one for that record. A record that has none names no
splitter, so it is tried with each (`_try`), and is in order if one of them makes it a repeat.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import polars as pl

from medallion_assets.lake.changes import fingerprint
from medallion_assets.layers.silver import order
from medallion_assets.layers.silver.merge_extracts import latest_versions
from medallion_assets.layers.silver.order import CHANGE_POINT, IS_MOVED_IN, IS_READ, Floor
from medallion_assets.layers.silver.splitter import IDENTITY, is_unavailable

Expected = Iterator[tuple[str, pl.DataFrame]]  # rows for current, history or conflicts


def without_repeats(rows: pl.DataFrame, key: list[str], values: list[str], record: list[str]) -> pl.DataFrame:
    """The stored rows, and those that should be."""
    if rows["_stored"].all():
        return rows
    stored, others = rows.filter("_stored"), rows.filter(~pl.col("_stored")).with_columns(fingerprint(values))
    twins = stored.join(others, on=key, how="semi", nulls_equal=True).select(fingerprint(values))
    repeats = others.join(twins, on="_fingerprint", how="semi")
    lacking = others.join(repeats, on=record, how="anti").sort(*IDENTITY, "_try")
    for same in (record, ["_fingerprint"]):
        lacking = lacking.unique(same, keep="first", maintain_order=True)
    return pl.concat([stored, lacking.drop("_fingerprint")])


@dataclass
class Changes:
    key: list[str]
    names: dict[str, set[str]]  # each column's, past and present
    required: list[str]
    _truncates: list[pl.DataFrame] = field(default_factory=list)
    _moves: list[pl.DataFrame] = field(default_factory=list)
    _moved: list[pl.DataFrame] = field(default_factory=list)
    _epochs: list[int] = field(default_factory=list)
    _floor: Floor = field(default_factory=Floor)

    def take(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Note what concerns more than one key, and return the rest."""
        self._epochs.append(rows.select(pl.col("_epoch").filter(IS_READ).max()).item() or 0)
        self._moves.append(rows.filter(IS_MOVED_IN).select("_epoch", CHANGE_POINT))
        if (is_truncate := rows["_op"] == "t").any():
            self._truncates.append(rows.filter(is_truncate))
            return rows.filter(~is_truncate)
        return rows

    def expected(self, ranges: Iterator[pl.DataFrame]) -> Expected:
        self._floor.epoch = max(self._epochs, default=0)
        if self._truncates:
            truncates = self._distinct(pl.concat(self._truncates))
            self._floor.truncate = Floor.of(truncates.lazy()).truncate
            yield "history", truncates
        for rows in ranges:
            changes = self._distinct(self._with_tombstones_placed(rows) if rows["_tombstone"].any() else rows)
            yield "history", changes
            if (moves := pl.concat(self._moves)).height:
                # A value may lie under another key, in another range, so such keys are folded last.
                ends = changes.filter(IS_MOVED_IN | (pl.col("_op") == "d")).with_columns(CHANGE_POINT)
                keys = ends.join(moves, on=moves.columns, how="semi").select(self.key)
                self._moved.append(changes.join(keys, on=self.key, how="semi"))
                changes = changes.join(keys, on=self.key, how="anti")
            yield "current", self._folded(changes)
        if self._moved:
            yield "current", self._folded(pl.concat(self._moved))

    def _distinct(self, rows: pl.DataFrame) -> pl.DataFrame:
        timed = rows.with_columns(_time=pl.when(pl.col("_position") == "").then("_source_ts"))
        values = [*self.names, "_op", "_epoch", "_position", "_unavailable", "_time"]
        return without_repeats(timed, self.key, values, [*IDENTITY, "_op"])

    def _folded(self, changes: pl.DataFrame) -> pl.DataFrame:
        rows = order.fold(order.in_log_order(changes, self.key), self.key, self._floor, self.names)
        return rows.filter(~is_unavailable(self.required))

    def _with_tombstones_placed(self, rows: pl.DataFrame) -> pl.DataFrame:
        """A tombstone takes the position of an earlier record of its key. Which one depends on batching."""
        life, place, is_tombstone = [*self.key, "_epoch"], ["_position", "_source_ts"], pl.col("_tombstone")
        rows = rows.sort(*life, *IDENTITY).with_row_index("_row")
        placing = ~is_tombstone | order.starts_key(life)
        earliest = rows.filter(placing).group_by(*life, *place).agg(_named=pl.col("_row").min())
        rows = rows.join(
            earliest,
            left_on=[*life, "_stored_position", "_stored_ts"],
            right_on=[*life, *place],
            how="left",
            nulls_equal=True,
            maintain_order="left",
        )
        previous = pl.when(placing).then("_row").forward_fill()
        source = pl.when(is_tombstone & (pl.col("_named") < pl.col("_row"))).then("_named").otherwise(previous)
        follows_a_delete = (pl.col("_stored") & (pl.col("_op") == "d")).cum_sum().over(life) > 0
        placed = rows.with_columns(pl.col(place).gather(source)).drop("_row", "_named")
        return placed.filter(~is_tombstone | pl.col("_stored") | ~follows_a_delete)


@dataclass
class Events:
    key: list[str]
    values: list[str]
    partition: str | None

    def expected(self, ranges: Iterator[pl.DataFrame]) -> Expected:
        for rows in ranges:
            events = rows.filter(pl.col("_stored") | ~pl.col("_refused"))
            events = pl.concat(
                [without_repeats(events, self.key, self.values, IDENTITY), rows.filter("_refused", ~pl.col("_stored"))]
            ).sort(*self.key, *IDENTITY)
            is_first, near = order.starts_key(self.key), pl.lit(True)
            if self.partition:
                time = pl.col(self.partition)
                first = pl.when(is_first).then(pl.int_range(pl.len())).forward_fill()
                near = ((time - time.gather(first)).abs() <= pl.col("_window")).fill_null(True)
            conflicts = events.select(~is_first & (near | pl.col("_refused"))).to_series()
            yield "current", events.filter(~conflicts)
            yield "conflicts", events.filter(conflicts)


@dataclass
class Extracts:
    key: list[str]
    live: list[int] | None  # of a full extract: the batches of the latest day
    key_texts: Callable[[pl.DataFrame], pl.Series]
    refused: list[pl.Series] = field(default_factory=lambda: [pl.Series("key", dtype=pl.String)])

    def expected(self, ranges: Iterator[pl.DataFrame]) -> Expected:
        for rows in ranges:
            versions = without_repeats(rows, IDENTITY, IDENTITY, IDENTITY)
            yield "history", versions
            latest = latest_versions(versions, self.key)
            if self.live is not None:
                delivered = versions.filter(pl.col("_batch").is_in(self.live)).select(self.key)
                keys = latest.select(self.key)
                quarantined = keys.filter(self.key_texts(keys).is_in(pl.concat(self.refused).implode()))
                latest = latest.join(pl.concat([delivered, quarantined]), on=self.key, how="semi")
            yield "current", latest
