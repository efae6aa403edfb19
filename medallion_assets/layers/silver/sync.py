"""Bringing a source's Silver tables up to date with Bronze: split, merge, audit, and only then commit."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from medallion_assets.contract.days import Day
from medallion_assets.contract.source_columns import IDENTITY
from medallion_assets.contract.source_tables import Source
from medallion_assets.contract.spec import NOT_WAITING
from medallion_assets.decode.splitter import Splitter
from medallion_assets.lake.change import Change, Write
from medallion_assets.lake.horizon import removed_from
from medallion_assets.lake.progress import Mark
from medallion_assets.lake.table import Table
from medallion_assets.layers import resets
from medallion_assets.layers.bronze.progress import BronzeProgress
from medallion_assets.layers.silver import checks, work
from medallion_assets.layers.silver.draft import CurrentRows, Log
from medallion_assets.layers.silver.intake import Intake, allow_for_removed, refuse_removed_days
from medallion_assets.layers.silver.merger import Draft, Merger
from medallion_assets.layers.silver.pending import is_behind_its_contract
from medallion_assets.layers.silver.progress import SilverProgress
from medallion_assets.layers.silver.rewrite import Placed
from medallion_assets.layers.silver.semantics.kinds import semantics_of
from medallion_assets.layers.silver.split_store import SplitStore
from medallion_assets.layers.silver.staging import KeyRange, Staging, spiller_in
from medallion_assets.layers.silver.work import Quarantined, RangeResult, RangeTasks
from medallion_assets.runtime import tasks, token_keys
from medallion_assets.runtime.allocator import release_freed_memory
from medallion_assets.runtime.audit import Audit
from medallion_assets.runtime.chunks import CHUNK_ROWS
from medallion_assets.runtime.declared_checks import State, run_declared_checks
from medallion_assets.runtime.outcome import Outcome, TableOutcome
from medallion_assets.runtime.parallel import WORKERS, map_ordered
from medallion_assets.runtime.spill import Scratch, Slice, Spiller
from medallion_assets.runtime.waiting import wait
from medallion_assets.runtime.workspace import Workspace
from medallion_resources.errors import MedallionError
from medallion_resources.lake_format import FORMAT_VERSION

# A range takes about 350 MB and seldom waits for the disk, so there is no thread to spare.
_RANGES_AT_ONCE = max(2, WORKERS - 1)
_Merge = Callable[[RangeTasks, KeyRange], RangeResult]


def sync_silver(
    workspace: Workspace,
    source: Source,
    rebuild_days: Collection[Day] = (),
    *,
    redo: pl.DataFrame | None = None,
    through_batch: int | None = None,
    already_split: SplitStore | None = None,
) -> Outcome:
    """Take in what is new in Bronze, up to `through_batch`, and fold the given days again from history.

    With `redo`, take in nothing new, and split these records (by `_batch` and `_ordinal`) again in place of what they
    gave before. That rewrites rows below the mark, which a rerun cannot undo, so it is for a replay's branches.
    `already_split` has what the present splitter makes of all those records.
    """
    lake = workspace.lake
    days: set[Day] = source.current.own_days(rebuild_days) if source.current.partition or not rebuild_days else {None}
    with (
        lake.lock(source.name),
        Change.open(lake, source.silver_tables) as change,
        Scratch.of(lake, source.name) as scratch,
    ):
        return _Run(workspace, source, change, days, redo, through_batch).complete(scratch, already_split)


class _Run:
    def __init__(
        self,
        workspace: Workspace,
        source: Source,
        change: Change,
        rebuild_days: set[Day],
        redo: pl.DataFrame | None,
        through_batch: int | None,
    ) -> None:
        self.workspace, self.source, self.rebuild_days = workspace, source, rebuild_days
        self.change, self.bronze = change, workspace.lake.table(source.bronze)
        current, *others = change.tables.values()
        self.merger_type = semantics_of(source).merger
        self.progress: SilverProgress = current.progress_as(self.merger_type.progress_type)
        mark, last_batch = self._checked_mark(others), self.bronze.progress_as(BronzeProgress).batch
        if redo is not None:
            redo, last_batch = redo.select(pl.col(IDENTITY).cast(pl.Int64)).filter(pl.col("_batch") <= mark), mark
        elif through_batch is not None:
            last_batch = max(mark, min(last_batch, through_batch))
        self.intake = Intake(self.bronze.view, mark, last_batch, redo)
        self.current = CurrentRows(workspace.lake, current)
        self.logs = {
            "quarantine" if table.spec.layer == "quarantine" else "history": Log(workspace.lake, table, mark)
            for table in others
        }
        refuse_removed_days(source, self.progress, rebuild_days)
        allow_for_removed(source, self.progress, mark, self.bronze, self.logs["quarantine"].table)
        self.audit = Audit(workspace.lake, source.current)
        self.outcome = Outcome([])
        self.counts: Counter[str] = Counter()
        self.has_work = self.waits = False

    def complete(self, scratch: Scratch, already_split: SplitStore | None) -> Outcome:
        self.has_work = self.intake.has_records or is_behind_its_contract(self.source, self.current.table)
        if self.has_work or self.rebuild_days:
            self._build(scratch, already_split)
        self.progress = self.progress.after_changing(self.current.changed_days)
        if not self.waits:
            self._audit_tables()
        self._commit()
        return self.outcome

    def _checked_mark(self, others: list[Table]) -> int:
        name, mark = self.source.name, self.progress.inputs.get(self.source.bronze.name)
        companions = self.progress.companions
        lost = [table.spec.name for table in others if companions.get(table.spec.name, table.uuid) != table.uuid]
        if self.progress.inputs and (
            mark is None or mark.uuid != self.bronze.uuid or mark.batch > self.bronze.progress_as(BronzeProgress).batch
        ):
            lost.append(self.source.bronze.name)
        if lost:
            raise MedallionError(
                f"{lost[0]} is not the table that {name} was built with: it was dropped, renamed or rolled back. "
                f"Restore it, or rebuild from Bronze with `medallion replay start {name}`."
            )
        return self.progress.last_batch

    def _build(self, scratch: Scratch, already_split: SplitStore | None) -> None:
        workspace, source = self.workspace, self.source
        key = token_keys.key_for_writing(workspace) if source.uses_tokens else None
        splitter = Splitter(source, key, resets.epoch_ends(workspace.lake, source, self.bronze.uuid))
        workspace.lake.keep_recipe(source.splitter(key.id if key else None))
        removed = self.bronze.progress_as(BronzeProgress).removed_through
        published = self._published()
        accepted = max(self.intake.mark, published.progress().last_batch)
        has_new_key = not set(published.spec.key) <= set(source.current.key)
        draft = Draft(self.current, self.logs, self.progress, self.intake, accepted, removed, has_new_key)
        merger = self.merger_type(workspace.lake, splitter, scratch, draft)
        self._take_in(merger, scratch, already_split)
        if prepared := merger.prepare():
            self.counts.update(prepared.counts)
            merger.history.add(tasks.one(workspace.lake, work.write_history, merger, prepared))
        merger.check_currencies()
        if not merger.doubts:
            self._merge(merger, scratch)
        self.audit.ran(NOT_WAITING.name)
        for doubt in merger.doubts:
            wait(self.audit, doubt)
            self.waits = True
        if not self.waits:
            self.outcome.notes += merger.notes
            self._audit_merge()
        self.progress.format = FORMAT_VERSION
        self.progress.removed += self.counts["removed"]
        self.progress.duplicates += self.counts["duplicates"]
        self.progress.control += self.counts["control"]
        self.progress.implied_deletes += self.counts["implied_deletes"]

    def _published(self) -> Table:
        """A replay builds again what that has long taken in, and nobody could confirm it on a branch."""
        lake, table = self.workspace.lake, self.current.table
        if lake.overlay is None:
            return table
        table = replace(lake, overlay=None).table(self.source.current)
        return table.as_committed() if table.has_progress else Table(table.spec, None, table.io)

    def _take_in(self, merger: Merger[Any], scratch: Scratch, already_split: SplitStore | None) -> None:
        withdrawn = None if self.intake.redo is None else merger.withdraw(self.intake.redo)
        quarantine = self.logs["quarantine"]
        self._split(merger, spiller_in(scratch), already_split)
        # The splitter takes an erased record's stub for a control message.
        erased = tasks.one(self.workspace.lake, self.intake.erased) if self.counts["control"] else 0
        self.counts.update(control=-erased, erased=erased)
        if withdrawn is None:
            self.progress.erased += erased
        else:
            self._uncount_rowless(self.counts["records"] - withdrawn - erased)
        if self.source.history:
            # Format 1 did not mark the rows that are out of date.
            changed = quarantine.view if merger.is_upgrading else quarantine.view.without(quarantine.base)
            merger.touch_quarantined(changed)
        if self.rebuild_days:
            merger.touch_days(self.rebuild_days)

    def _merge(self, merger: Merger[Any], scratch: Scratch) -> None:
        self._merge_round(merger, scratch, merger.staging, RangeTasks.merge)
        merger.prepare_second_round()
        self._merge_round(merger, scratch, merger.deferred, RangeTasks.merge_again)
        merger.conclude(self.counts["deleted"])

    def _merge_round(self, merger: Merger[Any], scratch: Scratch, staging: Staging, merge: _Merge) -> None:
        lake, placed = self.workspace.lake, []
        ranges = list(staging.ranges(meet_stored=self.current.base.rows > 0))
        if not ranges:
            return
        range_tasks = RangeTasks(merger, self.audit, spiller_in(scratch), self.current.view, is_all=len(ranges) == 1)
        results = tasks.each(lake, partial(merge, range_tasks), ranges, _RANGES_AT_ONCE)
        for result, keys in zip(results, ranges, strict=True):
            staging.discard_through(keys)
            placed.append(self._absorb(result))
            lake.say(f"merging part {len(placed)} of {len(ranges)}")
        self.current.apply(placed)

    def _audit_merge(self) -> None:
        current, days = self.current, self.current.changed_days | self.rebuild_days
        written = current.view.rows_beyond(current.base)
        checks.check_unique_key(self.audit, self.source, written, current.view, self.intake.mark)
        self.audit.same_days = self.rebuild_days - current.changed_days
        self.audit.ran("unique_key", "required_columns", days=days)
        if self.source.contract.kind.is_log:
            self.audit.ran("values_available", days=days)

    def _uncount_rowless(self, records: int) -> None:
        """Records that were split again and had left no row were counted, as control messages or as duplicates."""
        control = min(max(self.counts["control"], records - self.progress.duplicates), records, self.progress.control)
        self.progress.control -= control
        self.progress.duplicates -= records - control

    def _split(self, merger: Merger[Any], spiller: Spiller, already_split: SplitStore | None) -> None:
        lake, intake = self.workspace.lake, self.intake
        total = intake.files.rows if intake.redo is None else intake.redo.height
        if total > CHUNK_ROWS:
            release_freed_memory()  # what reading them into Bronze took
        if already_split and intake.redo is not None:
            results = map_ordered(partial(work.take_split, merger, spiller), already_split.of(intake.redo))
        else:
            chunks = (chunk.files for chunk in intake.chunks(lake))
            results = tasks.each(lake, partial(work.split_chunk, merger, spiller, intake), chunks)
        unknown: set[str] = set()
        refused: list[list[Slice]] = [[]]
        for taken in results:
            self.counts.update(records=taken.records, control=taken.control)
            lake.say(f"read {self.counts['records']:,} of {total:,} records")
            unknown |= taken.unknown_fields
            self.progress.source_time = max(filter(None, [self.progress.source_time, taken.source_time]), default=None)
            refused[-1] += taken.refused
            if sum(each.rows for each in refused[-1]) > CHUNK_ROWS:
                refused.append([])
            if not taken.repeatable:
                message = "the split function gave other rows for the same input; it must go by each row alone"
                self.audit.fail("repeatable_split", message)
        for written in tasks.each(
            lake, partial(work.quarantine_spilled, merger.quarantine.table), filter(None, refused)
        ):
            self._quarantine(written)
        if self.counts["records"]:
            checks.check_known_fields(self.audit, unknown)
            if self.source.split:
                self.audit.ran("repeatable_split")

    def _quarantine(self, written: Quarantined) -> None:
        self.logs["quarantine"].add(written.files)
        self.counts["quarantined"] += written.reasons.total()
        self.outcome.quarantined.update(written.reasons)

    def _absorb(self, result: RangeResult) -> Placed:
        self.counts.update(result.counts, deleted=result.placed.deleted)
        if result.history:
            self.logs["history"].add(result.history)
        self._quarantine(result.quarantined)
        self.audit.take_over(result.found)
        return result.placed

    def _audit_tables(self) -> None:
        contract, counts = self.source.contract, self.counts
        applied = self.logs["history"].view if "history" in self.logs else self.current.view
        records, quarantine = self.intake.records_in_all() + removed_from(self.bronze), self.logs["quarantine"]
        quarantined = quarantine.view.rows + removed_from(quarantine.table)
        checks.check_accounting(self.audit, records, applied.rows, quarantined, self.progress)
        if counts["records"]:
            limit = contract.max_quarantine_rate
            checks.check_quarantine_rate(self.audit, limit, counts["records"], self.outcome.quarantined)
            set_aside = {name: counts[name] for name in ("duplicates", "control", "quarantined")}
            set_aside |= {"erased": counts["erased"]} if counts["erased"] else {}
            set_aside |= {"older than retain_rows": counts["removed"]} if counts["removed"] else {}
            taken = counts["records"] - sum(set_aside.values())
            self.outcome.counts = {"records": counts["records"], "applied": taken, **set_aside}
        if counts["deleted"]:
            self.outcome.counts["deleted"] = counts["deleted"]
        if self.source.history:
            checks.check_rows_up_to_date(self.audit, self.current.view)
        read = self.workspace.project.tables_read_by_checks(contract)
        states = {name: State(self.workspace.table(name)) for name in read}
        for log in self.logs.values():
            progress = log.table.progress().after_changing(log.changed_days)
            states[log.table.spec.name] = State(log.table, (log.view, progress))
        states[self.source.name] = State(self.current.table, (self.current.view, self.progress))
        run_declared_checks(self.audit, contract, states, {}, self.rebuild_days)

    def _commit(self) -> None:
        blocked, change = self.audit.blocked, self.change
        inputs = {self.source.bronze.name: Mark(uuid=self.bronze.uuid, batch=self.intake.last_batch)}
        quarantine = self._log_write("quarantine", inputs, is_held=blocked and self.intake.redo is not None)
        history = self._log_write("history", inputs, is_held=blocked)
        days, current = set() if blocked else self.current.changed_days, None
        if not blocked and self.bronze.exists and (self.has_work or days or self.current.table.pending_evolution):
            self.progress.inputs = inputs
            self.progress.companions = {log.table.spec.name: log.table.uuid for log in self.logs.values()}
            current = Write(self.source.name, self.current.view, self.progress)
        in_order = [
            quarantine,  # also of a blocked run, to show what it would have quarantined
            history,
            current,  # last, as only its progress counts: a rerun removes what the others hold above its mark
        ]
        change.commit_in_order([write for write in in_order if write])
        self.outcome.tables.append(self.audit.close(change.tables[self.source.name], days))
        for name, write in (("quarantine", quarantine), ("history", history)):
            if log := self.logs.get(name):
                changed_days = log.changed_days if write else set()
                self.outcome.tables.append(TableOutcome(change.tables[log.table.spec.name], changed_days))

    def _log_write(self, name: str, inputs: dict[str, Mark], *, is_held: bool) -> Write | None:
        log = self.logs.get(name)
        if log is None or is_held:
            return None
        if not log.changed_days and (self.audit.blocked or not log.table.pending_evolution):
            return None
        progress = log.table.progress().after_changing(log.changed_days)
        progress.inputs = inputs
        return Write(log.table.spec.name, log.view, progress)
