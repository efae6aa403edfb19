"""A round brings all of a database's Bronze tables to one transaction's end, with one pass over the log.

Each table commits, then the round is noted, and only then may the server drop its log. After a crash in between,
each table goes on from its own position.
"""

import datetime as dt
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack

from medallion_assets.contract.source_tables import Source
from medallion_assets.decode.files.streams import CHUNK_BYTES
from medallion_assets.lake.database_files import contracts_digest
from medallion_assets.lake.table import Table
from medallion_assets.layers.bronze.feeds.database import marks
from medallion_assets.layers.bronze.feeds.database.intake import Intake
from medallion_assets.layers.bronze.feeds.database.marks import DatabaseState, Report, Resets, TableMark, TableState
from medallion_assets.layers.bronze.feeds.database.plans import Plan, plan_for
from medallion_assets.layers.bronze.progress import BronzeProgress
from medallion_assets.runtime.parallel import ahead
from medallion_assets.runtime.workspace import Workspace
from medallion_resources.databases import base
from medallion_resources.databases.base import ChangedWhileReadError, Database, DatabaseError, Snapshot
from medallion_resources.databases.engines import open_database

_TRIES = 5
_FRAMES_AHEAD = 3  # the log is still decoded while a file is written
_LEAST_REST = dt.timedelta(seconds=15)
_RESTS_PER_COMPARISON = 10


def connect(workspace: Workspace, name: str, state: DatabaseState) -> Database:
    return open_database(workspace.project.settings.databases[name], state.name_on_server, workspace.lake.say)


def read_database(workspace: Workspace, name: str) -> DatabaseState:
    """The first of a run's steps to call this reads for them all."""
    lake, sources = workspace.lake, marks.sources_of(workspace.project, name)
    with lake.lock(marks.lock_name(name)), ExitStack() as stack:
        state = marks.read_state(lake, name)
        is_read = workspace.run_id is not None and state.run_id == workspace.run_id
        if is_read or state.is_disconnected:
            return state
        for source in sources:
            stack.enter_context(lake.lock(source.bronze.name))
        batches = {s.bronze.name: lake.table(s.bronze).progress_as(BronzeProgress).batch for s in sources}
        for tries_left in reversed(range(_TRIES)):
            state.reports = {table: Report(after_batch=batch) for table, batch in batches.items()}
            try:
                with connect(workspace, name, state) as database:
                    _Round(workspace, name, database, state).complete()
            except DatabaseError as error:
                if tries_left and isinstance(error, ChangedWhileReadError):
                    continue
                for report in state.reports.values():
                    report.error = str(error)
                state.run_id = workspace.run_id
                marks.write_state(lake, name, state)
            break
        return state


def plans_of(
    sources: Sequence[Source], bronzes: Mapping[str, Table], database: Database, state: DatabaseState, resets: Resets
) -> list[Plan]:
    """As things are on the server now, which is not changed."""
    has_log = not database.why_no_log()
    tables = database.tables({source.contract.table or "" for source in sources})
    why_lost: dict[str, str | None] = {}
    plans = []
    for source in sources:
        mark = state.mark_of(bronzes[source.bronze.name])
        plan = plan_for(source, mark, tables, has_log=has_log)
        # A table that already waits has no version, and its log has been searched.
        if mark and mark.is_logged and mark.version and plan.gone and plan.table and has_log:
            renamed = database.renamed_columns(plan.table, mark.position)
            plan = plan_for(source, mark, tables, has_log=has_log, renamed=renamed)
        if mark and plan.follows_log:
            if mark.position not in why_lost:
                why_lost[mark.position] = database.why_lost(mark.position)
            plan.mark = mark = mark.model_copy(update={"lost": why_lost[mark.position]})
        plan.is_reset = mark is not None and resets.apply_to(source, mark)
        plans.append(plan)
    return plans


class _Round:
    def __init__(self, workspace: Workspace, name: str, database: Database, state: DatabaseState) -> None:
        self._workspace, self._lake, self._name = workspace, workspace.lake, name
        self._database, self._state = database, state
        self._sources = marks.sources_of(workspace.project, name)
        self._resets = Resets.of(self._lake, name)

    def complete(self) -> None:
        with ExitStack() as stack:
            bronzes = {s.bronze.name: stack.enter_context(self._lake.writing(s.bronze)) for s in self._sources}
            plans = self._followed(bronzes)
            starting = [plan.selection.table for plan in plans if plan.is_logged and plan.needs_snapshot]
            with_log = any(plan.is_logged for plan in plans)
            # Whatever is dated before this is in the snapshot.
            now = dt.datetime.now(dt.UTC)
            reached = {plan.mark.position for plan in plans if plan.mark}
            snapshot = stack.enter_context(self._database.snapshot(starting, with_log=with_log, after=reached))
            now = snapshot.began_at or now
            self._require_same_tables(plans)
            if any(plan.needs_snapshot and not plan.is_logged for plan in plans):
                snapshot.align([plan.selection for plan in plans if plan.is_logged and plan.doubt is None])
            intakes = [self._intake(plan, bronzes[plan.source.bronze.name], now) for plan in plans]
            unlogged = self._read_log(snapshot, [intake for intake in intakes if intake.plan.follows_log])
            began, tables = dt.datetime.now(dt.UTC), {}
            for intake in intakes:
                if intake.plan.needs_snapshot or (intake in unlogged and intake.is_up_to_date):
                    intake.add_snapshot(snapshot)
                position = snapshot.position_of(intake.plan.selection) if intake.plan.is_logged else snapshot.position
                if mark := intake.commit(position, self._resets.last):
                    batch = intake.bronze.progress_as(BronzeProgress).batch
                    tables[intake.bronze.spec.name] = TableState(uuid=intake.bronze.uuid, batch=batch, mark=mark)
            end = snapshot.position
        whole = [intake.bronze.spec.name for intake in intakes if intake.is_up_to_date]
        self._note(plans, tables, whole, began)
        if with_log:
            self._database.acknowledge(end)

    def _followed(self, bronzes: Mapping[str, Table]) -> list[Plan]:
        """The plans, once the server logs the tables that it can."""
        database = self._database
        before = plans_of(self._sources, bronzes, database, self._state, self._resets)
        if not before[0].has_log:
            return before
        # The name of what is about to be made must outlast a crash, and a move of the project.
        if not self._state.rounds:
            marks.write_state(self._lake, self._name, self._state)
        database.follow(
            list({plan.selection.table.name: plan.selection.table for plan in before if plan.is_logged}.values())
        )
        plans = plans_of(self._sources, bronzes, database, self._state, self._resets)
        for plan, earlier in zip(plans, before, strict=True):
            if plan.is_logged != earlier.is_logged:
                raise ChangedWhileReadError(f"{plan.source.contract.table} keeps being altered. Run again later.")
            if earlier.mark and earlier.mark.lost:
                plan.mark, plan.is_reset = earlier.mark, earlier.is_reset  # it has the cause from before the repair
        return plans

    def _require_same_tables(self, plans: Sequence[Plan]) -> None:
        def shape(table: base.Table | None) -> object:
            return table and (table.version, table.columns, table.why_not_logged)

        tables = self._database.tables({plan.source.contract.table or "" for plan in plans})
        for plan in plans:
            if shape(tables.get(plan.source.contract.table or "")) != shape(plan.table):
                raise ChangedWhileReadError(f"{plan.source.contract.table} keeps being altered. Run again later.")

    def _intake(self, plan: Plan, bronze: Table, now: dt.datetime) -> Intake:
        report = self._state.reports[bronze.spec.name]
        report.doubt = plan.doubt
        if plan.doubt is None and plan.mark:
            report.notes += self._notes(plan, plan.mark)
        return Intake(self._workspace, plan, bronze, report, now)

    def _notes(self, plan: Plan, mark: TableMark) -> Iterator[str]:
        """Wherever history may come to lack a change."""
        yield from plan.renames()
        table = plan.selection.table
        if plan.follows_log and mark.version not in ("", table.version):
            yield f"{table.name} was altered or published anew, so its rows were also compared with a snapshot."
        if mark.is_logged and not plan.is_logged:
            why = (
                f"as {plan.why_compared}." if plan.has_log else f"as there is no log. {self._database.why_no_log()[0]}"
            )
            yield f"From now on, snapshots of {table.name} are compared, {why}"

    def _read_log(self, snapshot: Snapshot, intakes: Sequence[Intake]) -> list[Intake]:
        """Returns those whose rows have also changed in ways that the log does not show."""
        if not intakes:
            return []
        since = [(intake.plan.selection, intake.plan.mark.position) for intake in intakes if intake.plan.mark]
        done = 0
        for number, changes in ahead(snapshot.changes(since), _FRAMES_AHEAD):
            intakes[number].add_changes(changes)
            done += changes.height
            self._lake.say(f"read {done:,} changes")
            if sum(intake.buffered_bytes for intake in intakes) > CHUNK_BYTES * 3 / 4:
                max(intakes, key=lambda intake: intake.buffered_bytes).flush()
        for intake in intakes:
            intake.flush()
        return [intakes[number] for number in snapshot.unlogged()]

    def _batches_in_silver(self) -> dict[str, int]:
        return {each.bronze.name: self._lake.table(each.current).progress().last_batch for each in self._sources}

    def _note(self, plans: list[Plan], tables: dict[str, TableState], whole: list[str], began: dt.datetime) -> None:
        state, now = self._state, dt.datetime.now(dt.UTC)
        state.tables = tables
        state.add_cut({name: tables[name].batch for name in whole}, self._batches_in_silver)
        state.head_start_note = self._database.head_start_note([plan.selection for plan in plans if plan.is_logged])
        state.contracts_digest = contracts_digest(self._workspace.project.paths, self._name)
        state.rounds += 1
        state.run_id = self._workspace.run_id
        state.compare_after = now + max(_LEAST_REST, (now - began) * _RESTS_PER_COMPARISON)
        marks.write_state(self._lake, self._name, state)
