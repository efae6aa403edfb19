"""Bringing Dagster's record of the tables into line with the lake: read both, and report the difference."""

import contextlib
import time
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from pathlib import Path

import dagster as dg

from medallion_assets.lake import audit_log
from medallion_assets.lake.audit_log import AuditLog
from medallion_assets.lake.table import Table
from medallion_assets.layers.steps import Backlog, Step, steps_of
from medallion_assets.orchestration import reported
from medallion_assets.orchestration.calendars import Calendar, calendars
from medallion_assets.orchestration.dagster_internals import Origin, planned_assets
from medallion_assets.orchestration.reported import Stamps
from medallion_assets.orchestration.table_record import TableRecord
from medallion_assets.orchestration.table_state import TableState
from medallion_assets.runtime.workspace import Workspace
from medallion_resources.errors import MedallionError

_COMPARE_ALL_SECONDS = 600


class StepRecord:
    """A step's tables, as the lake has them at one moment."""

    def __init__(self, workspace: Workspace, calendar: Calendar, step: Step, loaded: Iterable[Table]) -> None:
        """The tables that are `loaded` are used if nothing has been committed since."""
        self.workspace, self.calendar, self.step = workspace, calendar, step
        # Stamps are taken first, so that a change meanwhile leaves them behind.
        files = reported.metadata_files(workspace.lake, step.written)
        self.stamps = reported.stamps_of(workspace.lake, workspace.project, [step], files)
        self._loaded = {
            table.spec.name: table
            for table in loaded
            if table.exists and table.stored.metadata_location == files.get(table.spec.name)
        }

    @classmethod
    @contextlib.contextmanager
    def open(
        cls, workspace: Workspace, calendar: Calendar, step: Step, loaded: Iterable[Table] = ()
    ) -> Iterator["StepRecord"]:
        with workspace.lake.lock(f"dagster.{step.name}"):
            yield cls(workspace, calendar, step, loaded)

    def table(self, instance: dg.DagsterInstance, origin: Origin, name: str) -> "TableRecord":
        table = self._loaded.get(name) or self.workspace.table(name)
        state = TableState(self.workspace.project, self.calendar, table, self._logs)
        return TableRecord(instance, self.workspace, state, origin)

    @cached_property
    def _logs(self) -> dict[str, AuditLog]:
        return {spec.name: audit_log.read(self.workspace.lake, spec.name) for spec in self.step.tables}


def report_tables(
    instance: dg.DagsterInstance, workspace: Workspace, tables: Collection[str], origin: Origin | None = None
) -> Stamps:
    """For changes that no step of a run has reported. Returns the stamps of the tables that Dagster now agrees with."""
    backlog, materialized, stamps = Backlog(workspace), set[str](), Stamps()
    for calendar in calendars(workspace.project):
        for step in calendar.steps:
            if step.written.isdisjoint(tables) and materialized.isdisjoint(step.upstream):
                continue
            # A table that cannot be read stays as it is shown. Its run says what is wrong.
            with contextlib.suppress(MedallionError, OSError), StepRecord.open(workspace, calendar, step) as record:
                for spec in step.tables:
                    # Dagster calls a table with no partitions unsynced once one above it has a later event.
                    is_overtaken = not spec.partition and not materialized.isdisjoint(step.reads[spec.name])
                    renew = is_overtaken and not backlog.pending(spec.name).count
                    if renew or spec.name in tables:
                        table = record.table(instance, origin or Origin(), spec.name)
                        if table.report_rows(renew=renew):
                            materialized.add(spec.name)
                        table.report_checks_and_statuses()
                        stamps[spec.name] = record.stamps[spec.name]
    return stamps


class RecordWatch:
    """Goes by what it has compared itself, so it also repairs a record that was wiped or left unfinished."""

    def __init__(self) -> None:
        self._compared = Stamps()
        self._since: object = None

    def update(self, instance: dg.DagsterInstance, workspace: Workspace) -> None:
        project, broken = workspace.project, [dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]
        since = (instance.get_run_ids(dg.RunsFilter(statuses=broken), limit=1), time.time() // _COMPARE_ALL_SECONDS)
        if since != self._since:
            self._since, self._compared = since, {}
        try:
            tables = reported.behind(
                reported.present_stamps(workspace.lake, project, steps_of(project)), self._compared
            )
        except MedallionError:
            return  # the freshness checks say what is wrong
        # A run reports its own tables, with what it did to them.
        for run in instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED])) if tables else ():
            tables -= {".".join(key.path) for key in planned_assets(instance, run)}
        if tables:
            stamps = report_tables(instance, workspace, tables)
            reported.note_reported(Path(instance.root_directory), stamps)
            self._compared |= stamps
