"""Merging Debezium's changes: history takes each distinct one, and a key's current row is the fold of its history."""

from collections import Counter
from functools import cached_property
from typing import Any

import polars as pl

from medallion_assets.lake.collector import Collected
from medallion_assets.lake.view import View
from medallion_assets.layers import tasks
from medallion_assets.layers.silver import order
from medallion_assets.layers.silver.draft import Merged
from medallion_assets.layers.silver.intake import Intake
from medallion_assets.layers.silver.merge import Merger
from medallion_assets.layers.silver.order import CHANGE_POINT, IS_MOVED_IN, IS_READ, Floor
from medallion_assets.layers.silver.splitter import IDENTITY, is_unavailable

_IS_NEW = pl.col("_implied").is_not_null()  # history does not store this column


class ChangeMerger(Merger):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._truncates = Collected[pl.DataFrame]()
        self._read_epochs = Collected[int]()
        self._has_moved = Collected[bool]()
        self._move_points = Collected[pl.DataFrame]()
        self._repeated_before = pl.DataFrame(
            self.progress.repeated_deletes, schema=dict.fromkeys(IDENTITY, pl.Int64), orient="row"
        )
        self._repeated_ended = Collected[pl.DataFrame]()
        self._repeated_begun = Collected[pl.DataFrame]()

    def take(self, rows: pl.DataFrame) -> None:
        is_truncate = rows["_op"] == "t"
        if is_truncate.any():
            self._truncates.append(rows.filter(is_truncate))
            rows = rows.filter(~is_truncate)
        read_epoch, has_moved = rows.select(pl.col("_epoch").filter(IS_READ).max(), IS_MOVED_IN.any()).row(0)
        self._read_epochs.append(read_epoch or 0)
        self._has_moved.append(bool(has_moved))
        self.staging.add(rows)

    def _withdrawn(self, history: pl.DataFrame) -> None:
        super()._withdrawn(history.filter(pl.col("_op") != "t"))
        if self.progress.has_moved_values:
            self._move_points.append(_points(history))

    def prepare(self, intake: Intake) -> Merged | None:
        self.progress.has_moved_values |= any(self._has_moved)
        standing = self.progress.floor
        if self._redoing and standing != Floor():
            standing = tasks.one(self.lake, _floor_of, self.history.base)
        floor, merged = Floor(truncate=standing.truncate, epoch=max([standing.epoch, *self._read_epochs])), None
        if self._truncates:
            truncates, merged = tasks.one(self.lake, self._record_truncates, list(self._truncates))
            floor.truncate = Floor.of(truncates.lazy()).truncate
        if floor != self.progress.floor:
            self.progress.floor = floor
            # Only a redo can lower the floor, and so bring rows back.
            self.touch(self.history.base if self._redoing else self.current.base)
        return merged

    def _record_truncates(self, new: list[pl.DataFrame]) -> tuple[pl.DataFrame, Merged]:
        known = self.history.base.scan().filter(_op="t").collect()
        return self._record(pl.concat([known, *new], how="diagonal").sort(order.LOG_ORDER))

    def merge(self, rows: pl.DataFrame | None, touched: pl.DataFrame | None) -> Merged:
        keys = self.keys_of(rows, touched)
        changes = self.history.base.matching(keys).collect().with_columns(_implied=pl.lit(None, pl.Boolean))
        if rows is not None:
            changes = pl.concat([changes, rows], how="diagonal")
            if self.source.contract.tombstones == "delete":
                changes = self._with_tombstones_placed(changes)
        changes, merged = self._record(order.in_log_order(changes, self.key))
        if self.progress.has_moved_values:
            # A value may lie under another key, in another range, so such keys wait for `merge_across`.
            self._move_points.append(_points(changes))
            waiting = changes.filter(IS_MOVED_IN).select(self.key)
            changes, keys = (
                frame.join(waiting, on=self.key, how="anti", maintain_order="left") for frame in (changes, keys)
            )
        return self._folded(changes, keys, merged)

    def finish(self) -> pl.DataFrame | None:
        repeated = self._repeated_before
        if self._repeated_ended and not self._redoing:
            repeated = pl.concat(
                [repeated.join(pl.concat(self._repeated_ended), on=IDENTITY, how="anti"), *self._repeated_begun]
            )
        self.progress.repeated_deletes = sorted(repeated.rows())
        points = pl.concat(self._move_points).unique() if self._move_points else None
        return points if points is not None and points.height else None

    def merge_across(self, points: pl.DataFrame) -> Merged:
        history = self.history.view
        changes, seen = history.spec.empty(), points.clear()
        while points.height:
            seen = pl.concat([seen, points])
            changes = history.matching(self.keys_of(changes, self._moved_keys(history, points)).unique()).collect()
            points = _points(changes).join(seen, on=seen.columns, how="anti")
        return self._folded(order.in_log_order(changes, self.key), self.keys_of(changes), Merged(changes))

    def _moved_keys(self, history: View, points: pl.DataFrame) -> pl.DataFrame:
        """The old and new keys of the key changes at these points that left out a value."""
        nearby = history.between("_position", points["_point"].min(), f"{points['_point'].max()!s}~")
        at_points = nearby.scan().filter(IS_MOVED_IN | (pl.col("_op") == "d")).with_columns(CHANGE_POINT)
        at_points = at_points.join(points.lazy(), on=points.columns, how="semi")
        return at_points.filter(IS_MOVED_IN.any().over(points.columns)).select(self.key).collect()

    def _record(self, changes: pl.DataFrame) -> tuple[pl.DataFrame, Merged]:
        """Drop the repeats from changes in log order, and write the new ones to history."""
        repeats = self._repeats(changes) & changes["_implied"].is_not_null()
        duplicates = int((repeats & ~changes["_implied"]).sum())
        changes = changes.filter(~repeats) if repeats.any() else changes
        new = changes.filter(_IS_NEW) if changes["_implied"].has_nulls() else changes
        counts = Counter(duplicates=duplicates, implied_deletes=int(new["_implied"].sum()))
        return changes, Merged(self.source.current.empty(), history=self.history.table.write(new), counts=counts)

    @cached_property
    def _identity(self) -> pl.Expr:
        # With no position, only the source's time tells a value that comes back from one that is sent again.
        time_if_unplaced = pl.when(pl.col("_position") == "").then("_source_ts")
        return pl.struct(*self.source.contract.columns, "_op", "_epoch", "_position", "_unavailable", time_if_unplaced)

    def _repeats(self, changes: pl.DataFrame) -> pl.Series:
        starts = order.starts_key([*self.key, "_epoch", "_position"])
        tied = changes.select(~(starts & starts.shift(-1, fill_value=True))).to_series().arg_true()
        repeats = pl.repeat(False, changes.height, eager=True)
        return (
            repeats.scatter(tied, changes[tied].select(~self._identity.is_first_distinct()).to_series())
            if len(tied)
            else repeats
        )

    def _with_tombstones_placed(self, changes: pl.DataFrame) -> pl.DataFrame:
        """A tombstone has no position, so it takes that of its key's previous record, be that a redelivery."""
        repeated_last = self._repeated_before.with_columns(_repeated_last=True)
        arrival = IDENTITY if self._redoing else [_IS_NEW, "_repeated_last", *IDENTITY]
        changes = changes.join(repeated_last, on=IDENTITY, how="left").sort(*self.key, *arrival)
        source_row = pl.when(~pl.col("_tombstone").fill_null(False) | order.starts_key([*self.key, "_epoch"]))
        previous = source_row.then(pl.int_range(pl.len())).forward_fill()
        changes = changes.with_columns(pl.col("_position", "_source_ts").gather(previous))
        # If a run ends between a redelivered delete and its tombstone, the next must know.
        has_new = _IS_NEW.any().over(self.key)
        self._repeated_ended.append(changes.filter(has_new & pl.col("_repeated_last")).select(IDENTITY))
        deletes = changes.with_columns(_last=order.ends_key(self.key) & _IS_NEW & ~pl.col("_tombstone")).filter(_op="d")
        first_of_repeated = (
            self._identity.is_first_distinct() & ~pl.col("_last") & pl.col("_last").any().over(self._identity)
        )
        self._repeated_begun.append(deletes.filter(first_of_repeated).select(IDENTITY))
        return changes.drop("_repeated_last")

    def _folded(self, changes: pl.DataFrame, keys: pl.DataFrame, merged: Merged) -> Merged:
        contract = self.source.contract
        names = {name: self.history.table.names_of(name) for name in contract.columns}
        rows = order.fold(changes, self.key, self.progress.floor, names)
        merged.current, merged.replaces = rows, keys
        if rows["_unavailable"].null_count() < rows.height:
            # A row that lacks a required value is held back until history has it.
            merged.incomplete = rows.filter(pl.col("_unavailable").is_not_null())
            merged.current = rows.filter(
                ~is_unavailable([name for name in contract.columns if contract.is_required(name)])
            )
        return merged


def _floor_of(history: View) -> Floor:
    return Floor.of(history.scan())


def _points(changes: pl.DataFrame) -> pl.DataFrame:
    may_be_a_move = IS_MOVED_IN | ((pl.col("_op") == "d") & (pl.col("_position") != ""))
    return changes.filter(may_be_a_move).select("_epoch", CHANGE_POINT).unique()
