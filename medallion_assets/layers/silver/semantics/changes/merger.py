"""Merging Debezium's changes: history takes each distinct one, and a key's current row is the fold of its history."""

from collections import Counter
from typing import Any

import polars as pl

from medallion_assets.contract.source_columns import IDENTITY
from medallion_assets.decode.envelopes.epochs import epoch_of
from medallion_assets.decode.envelopes.unavailable import is_unavailable
from medallion_assets.decode.splitter import Split
from medallion_assets.lake.collector import Collected
from medallion_assets.lake.view import View
from medallion_assets.layers.silver.draft import Merged
from medallion_assets.layers.silver.merger import Merger
from medallion_assets.layers.silver.semantics.changes import change_doubts, order
from medallion_assets.layers.silver.semantics.changes.floor import IS_MARKED, last_truncates
from medallion_assets.layers.silver.semantics.changes.fold import CHANGE_RECORD, ChangeFold
from medallion_assets.layers.silver.semantics.changes.left_out import IS_MOVED_IN, Moves, move_points, moves_at
from medallion_assets.layers.silver.semantics.changes.order import BINLOG_EVENT, IS_IN_BINLOG
from medallion_assets.layers.silver.semantics.changes.progress import ChangeProgress
from medallion_assets.layers.silver.semantics.changes.repeats import find_repeats, identity_of
from medallion_assets.layers.silver.semantics.changes.tombstones import with_places_from
from medallion_assets.layers.silver.sorted_keys import ends_key, starts_key
from medallion_assets.runtime import tasks

_IS_NEW = pl.col("_implied").is_not_null()  # history does not store this column


class ChangeMerger(Merger[ChangeProgress]):
    """A key whose row depends on other keys' changes is left to the second round, when history has them all."""

    progress_type = ChangeProgress

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._columns = {name: self.history.table.names_of(name) for name in self.source.contract.columns}
        self._corrections = Collected[pl.DataFrame]()
        self._has_snapshot_marks = Collected[bool]()
        self._truncates = Collected[pl.DataFrame]()
        self._read_epochs = Collected[int]()
        self._unknown_connectors = Collected[str]()
        self._clues = Collected[set[str]]()
        self._backwards = Collected[pl.DataFrame]()
        self._has_moved = Collected[bool]()
        self._move_points = Collected[pl.DataFrame]()
        self._moves: Moves | None = None
        self._events = Collected[str]()  # of the binlog, in which the order is in question
        self._repeated_before = pl.DataFrame(
            self.progress.repeated_deletes, schema=dict.fromkeys(IDENTITY, pl.Int64), orient="row"
        )
        self._repeated_ended = Collected[pl.DataFrame]()
        self._repeated_begun = Collected[pl.DataFrame]()
        self._floor_before = self.progress.floor
        self._has_new_epochs = False

    def take(self, split: Split) -> None:
        rows = split.rows.with_columns(_from_quarantine=pl.lit(None, pl.String))
        is_truncate = rows["_op"] == "t"
        if is_truncate.any():
            self._truncates.append(rows.filter(is_truncate))
            rows = rows.filter(~is_truncate)
        for given in (rows, split.quarantine):
            self._has_snapshot_marks.append(given["_snapshot"].count() > 0 and given.select(IS_MARKED.any()).item())
            self._read_epochs.append(given.select(pl.col("_epoch").filter(pl.col("_op") == "r").max()).item() or 0)
        self._has_moved.append(bool(rows.select(IS_MOVED_IN.any()).item()))
        for connector in split.unknown_connectors:
            self._unknown_connectors.append(connector)
        self._clues.append(split.clues)
        self.staging.add(rows)

    def _withdrawn(self, history: pl.DataFrame) -> None:
        super()._withdrawn(history.filter(pl.col("_op") != "t"))
        if self.progress.has_moved_values:
            self._move_points.append(move_points(history))

    def prepare(self) -> Merged | None:
        if self.may_wait:
            self.doubts += self.unconfirmed(map(change_doubts.unknown_connector, sorted(set(self._unknown_connectors))))
        clues = set[str]().union(*self._clues)
        self.progress.hides_deletes |= "_hides_deletes" in clues
        if self.may_wait and self.progress.hides_deletes and "_ignored_tombstone" in clues:
            self.doubts += self.unconfirmed([change_doubts.TOMBSTONES_MAY_DELETE])
        self.progress.has_moved_values |= any(self._has_moved)
        self._apply_late_resets()
        if not (self._truncates or self._redoing or self.is_upgrading or self._has_new_epochs):
            return None
        truncates, merged = tasks.one(self.lake, self._record_truncates, list(self._truncates))
        floor = self.progress.floor.model_copy(update={"truncates": last_truncates(truncates)})
        if self._truncates and self.may_wait:
            doubt = tasks.one(self.lake, change_doubts.truncate_of_unknown_rows, self, floor.truncates)
            self.doubts += self.unconfirmed([doubt])
        if floor != self.progress.floor and (self._truncates or self._redoing or self._has_new_epochs):
            # Only a redo can take a truncate away, and so bring rows back.
            self.touch(self.history.base if self._redoing else self.current.base)
        self.progress.floor = floor
        return merged

    def _apply_late_resets(self) -> None:
        """Earlier runs may have taken in part of a new log before it gave itself away. That part moves to its epoch."""
        ends = self.splitter.resets
        late = [end for end in ends if end.restart and end.batch < self.intake.mark]
        if late and self.progress.resets != len(ends):
            self._has_new_epochs = True
            is_new = pl.any_horizontal(end.is_passed for end in late)
            first, epoch = (
                min(end.batch for end in late) + 1,
                pl.when(pl.col("_epoch").is_not_null()).then(epoch_of(ends)),
            )
            for log in (self.history, self.quarantine):
                log.update(
                    log.base.between("_batch", first, self.intake.mark),
                    pl.when(is_new).then(epoch).otherwise("_epoch").alias("_epoch"),
                )
            self.touch(self.history.base.between("_batch", first, None), is_new)
            self.touch_quarantined(self.quarantine.base.between("_batch", first, None), is_new)
        self.progress.resets = len(ends)

    def _record_truncates(self, new: list[pl.DataFrame]) -> tuple[pl.DataFrame, Merged]:
        known = self.history.base.between("_op", "t", "t").scan().filter(_op="t").collect()
        known = known.with_columns(_implied=pl.lit(None, pl.Boolean))
        table = ["_source_table"]
        return self._record(order.in_log_order(pl.concat([known, *new], how="diagonal"), table), table)

    def merge(self, rows: pl.DataFrame | None, touched: pl.DataFrame | None) -> Merged:
        keys, fold = self.keys_of(rows, touched), self.fold_over(self.history.base)
        refused, looked_up = self.quarantined.of(keys), keys
        if rows is not None and self._come_after_history(rows):
            looked_up = self.keys_of(rows.filter(pl.col("_unavailable").is_not_null()), touched, refused)
        changes = self.history.base.matching(looked_up).collect().with_columns(_implied=pl.lit(None, pl.Boolean))
        if rows is not None:
            changes = pl.concat([changes, rows], how="diagonal") if changes.height else rows
            if self.source.contract.deletes_by_tombstone:
                changes = self._with_tombstones_placed(changes)
        changes, merged = self._record(order.in_log_order(changes, self.key), self.key)
        changes = changes.with_columns(_reason=pl.lit(None, pl.String))
        # Few keys have quarantined changes. They are put in order apart, which spares copying all the others.
        parts = [changes]
        if refused.height:
            beside = changes.join(refused, on=self.key, how="semi")
            parts.append(order.in_log_order(fold.with_quarantined(beside, refused), self.key))
        deferred = self.keys_of(*map(self._keys_to_defer, parts))
        if deferred.height:
            self.deferred.touch(deferred)
            parts = [part.join(deferred, on=self.key, how="anti", maintain_order="left") for part in parts]
            keys = keys.join(deferred, on=self.key, how="anti")
        current = self._current_rows(fold, parts[0], refused.select(self.key))
        if refused.height:
            current = pl.concat([current, self._current_rows(fold, parts[1])], how="diagonal")
        return self._merged(merged, current, keys, fold)

    def _come_after_history(self, rows: pl.DataFrame) -> bool:
        """If so, none of them is a repeat, and a whole row needs no earlier one."""
        if not self.splitter.envelope.comes_in_order or self._redoing or self.progress.has_moved_values:
            return False
        return not self.history.base.between("_position", rows["_position"].min(), None).files

    def _keys_to_defer(self, changes: pl.DataFrame) -> pl.DataFrame:
        disputed = order.disputed_events(changes, self.key)
        events = disputed["_event"]
        if undecided := self.progress.undecided_events:
            reached = changes.filter(IS_IN_BINLOG).select(BINLOG_EVENT).to_series()
            events = pl.concat([events, reached.filter(reached.is_in(undecided))])
        for event in events.unique():
            self._events.append(event)
        if not self.progress.has_moved_values:
            return disputed.select(self.key).unique()
        self._move_points.append(move_points(changes))
        return self.keys_of(disputed, changes.filter(IS_MOVED_IN)).unique()

    def prepare_second_round(self) -> None:
        repeated = self._repeated_before
        if self._repeated_ended and not self._redoing:
            going_on = repeated.join(pl.concat(self._repeated_ended), on=IDENTITY, how="anti")
            repeated = pl.concat([going_on, *self._repeated_begun])
        self.progress.repeated_deletes = sorted(repeated.rows())
        if self._events:
            self.progress.undecided_events = tasks.one(self.lake, self._settle_events, sorted(set(self._events)))
        if self._move_points and (points := pl.concat(self._move_points).unique()).height:
            self._moves = tasks.one(self.lake, self._follow_moves, points)
        self._raise_floor()
        if any(self._has_snapshot_marks) or (self.progress.floor.restarts and self._has_new_epochs):
            self._follow_restarts()

    def _settle_events(self, events: list[str]) -> list[str]:
        """Returns those that stay undecided. Where one is now known to be shared, its keys are folded again."""
        history, undecided = self.history.view, set(self.progress.undecided_events)
        shared = set(self.fold_over(history).shared_among(events))
        if settled := sorted(shared & undecided):
            rows = history.scan().filter(IS_IN_BINLOG, BINLOG_EVENT.is_in(settled))
            self.deferred.touch(rows.select(self.key).drop_nulls().unique().collect())
        return sorted((undecided | set(events)) - shared)

    def _follow_moves(self, points: pl.DataFrame) -> Moves | None:
        """A value may have been carried on to other keys, so those are folded again too."""
        moved = moves_at(self.history.view, self.key, points)
        if moved.is_empty():
            return None
        moves = Moves.of(self.history.view, self.key)
        self.deferred.touch(moves.linked_to(moved))
        return moves

    def _raise_floor(self) -> None:
        """It never sinks, since an erasure may have taken the record that marked a snapshot's end."""
        standing, progress = self.progress.floor, self.progress
        has_reads = max(self._read_epochs, default=0) > standing.epoch
        if not (has_reads or progress.has_open_snapshot or standing.epochs or self._has_new_epochs):
            return
        floor, is_open = tasks.one(self.lake, self.fold_over(self.history.view).after_snapshots, standing)
        self.progress.floor, self.progress.has_open_snapshot = floor, is_open
        if floor != standing:
            self.touch(self.current.view, into=self.deferred)
            if self.progress.has_moved_values:
                self._moves = tasks.one(self.lake, Moves.of, self.history.view, self.key)

    def _follow_restarts(self) -> None:
        standing = self.progress.floor
        restarts = tasks.one(self.lake, self.fold_over(self.history.view).restarts, standing)
        if restarts != standing.restarts:
            self.progress.floor = standing.model_copy(update={"restarts": restarts})
            was_or_is = pl.coalesce(standing.restarted_at, self.progress.floor.restarted_at).is_not_null()
            self.touch(self.history.view, was_or_is, into=self.deferred)
            if self.progress.has_moved_values:
                self._moves = tasks.one(self.lake, Moves.of, self.history.view, self.key)

    def merge_again(self, keys: pl.DataFrame) -> Merged:
        fold = self.fold_over(self.history.view)
        needed = self._moves.linked_to(keys) if self._moves else keys
        changes = fold.with_quarantined(self.history.view.matching(needed).collect(), self.quarantined.of(needed))
        current = self._current_rows(fold, order.in_log_order(changes, self.key))
        current = current.join(keys, on=self.key, how="semi", maintain_order="left")
        return self._merged(Merged(current), current, keys, fold)

    def conclude(self, deleted: int) -> None:
        if self._corrections:
            self.history.correct(pl.concat(self._corrections).unique(CHANGE_RECORD, keep="last"), CHANGE_RECORD)
        if self._truncates and self.may_wait:
            self.doubts += self.unconfirmed([tasks.one(self.lake, change_doubts.truncate_of_renamed_table, self)])
        if self.progress.has_open_snapshot:
            self.notes.append(
                f"{self.source.name} has part of a snapshot since its reset. The keys that it lacks stay until all "
                "of it has arrived, from its first record to its last."
            )
        if self._backwards:
            self.doubts.append(change_doubts.log_went_backwards(self, pl.concat(self._backwards)))
        if self.may_wait and deleted and self.progress.floor.last_epoch > self._floor_before.last_epoch:
            self.doubts += self.unconfirmed([tasks.one(self.lake, change_doubts.snapshot_with_unread_keys, self)])

    def fold_over(self, history: View) -> ChangeFold:
        contract = self.source.contract
        required = [name for name in contract.columns if contract.is_required(name)]
        has_erased = self.progress.erased > 0
        return ChangeFold(
            self.key, self._columns, required, self.progress.floor, history, self.quarantined, self.removed, has_erased
        )

    def _record(self, changes: pl.DataFrame, key: list[str]) -> tuple[pl.DataFrame, Merged]:
        """Drop the repeats from changes in log order, and pick the new ones for history."""
        repeats = find_repeats(changes, key, self._columns) & changes["_implied"].is_not_null()
        duplicates = int((repeats & ~changes["_implied"]).sum())
        changes = changes.filter(~repeats) if repeats.any() else changes
        new = changes.filter(_IS_NEW) if changes["_implied"].has_nulls() else changes
        counts = Counter(duplicates=duplicates, implied_deletes=int(new["_implied"].sum()))
        return changes, Merged(self.source.current.empty(), history=new, counts=counts)

    def _with_tombstones_placed(self, changes: pl.DataFrame) -> pl.DataFrame:
        """A tombstone takes the place of its key's previous record, be that a redelivery."""
        repeated_last = self._repeated_before.with_columns(_repeated_last=True)
        arrival = IDENTITY if self._redoing else [_IS_NEW, "_repeated_last", *IDENTITY]
        changes = changes.join(repeated_last, on=IDENTITY, how="left").sort(*self.key, *arrival)
        source_row = pl.when(~pl.col("_tombstone").fill_null(False) | starts_key([*self.key, "_epoch"]))
        changes = with_places_from(changes, source_row.then(pl.int_range(pl.len())).forward_fill())
        # If a run ends between a redelivered delete and its tombstone, the next must know.
        has_new, identity = _IS_NEW.any().over(self.key), identity_of(self._columns)
        self._repeated_ended.append(changes.filter(has_new & pl.col("_repeated_last")).select(IDENTITY))
        deletes = changes.with_columns(_last=ends_key(self.key) & _IS_NEW & ~pl.col("_tombstone")).filter(_op="d")
        first_of_repeated = identity.is_first_distinct() & ~pl.col("_last") & pl.col("_last").any().over(identity)
        self._repeated_begun.append(deletes.filter(first_of_repeated).select(IDENTITY))
        return changes.drop("_repeated_last")

    def _current_rows(self, fold: ChangeFold, changes: pl.DataFrame, apart: pl.DataFrame | None = None) -> pl.DataFrame:
        """Without the keys that are folded `apart`."""
        ordered = fold.in_order(changes)
        backwards = order.gone_backwards(ordered, self.key).filter(pl.col("_batch") > self.accepted_batch)
        if backwards.height:
            self._backwards.append(backwards.sort("_source_ts").head(1).drop(self.key))
        rows, corrections = fold.rows(ordered), fold.corrections(ordered)
        if apart is not None and apart.height:
            rows, corrections = (
                each.join(apart, on=self.key, how="anti", maintain_order="left") for each in (rows, corrections)
            )
        if corrections.height:
            self._corrections.append(corrections)
        return rows

    def _merged(self, merged: Merged, rows: pl.DataFrame, keys: pl.DataFrame, fold: ChangeFold) -> Merged:
        merged.current, merged.replaces = rows, keys
        if rows["_unavailable"].null_count() < rows.height:
            # A row that lacks a required value is held back until history has it.
            merged.incomplete = rows.filter(pl.col("_unavailable").is_not_null())
            merged.current = rows.filter(~is_unavailable(fold.required))
        return merged
