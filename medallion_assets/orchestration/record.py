"""Bringing Dagster's record of the tables into line with the lake: read both, and report the difference."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import dagster as dg

from medallion_assets.contract.spec import CheckSpec, TableSpec
from medallion_assets.decode.reasons import explain
from medallion_assets.lake import audit_log, releases
from medallion_assets.lake.audit_log import AuditLog
from medallion_assets.lake.table import Table
from medallion_assets.layers.steps import Backlog, Step, steps_of
from medallion_assets.operations.quarantine import counts_by_reason
from medallion_assets.orchestration import reported
from medallion_assets.orchestration.calendars import Calendar, calendars
from medallion_assets.orchestration.dagster_internals import AssetLog, CheckRow, Origin, has_sql_storage, planned_assets
from medallion_assets.orchestration.reported import Stamps
from medallion_assets.orchestration.specs import asset_key
from medallion_assets.orchestration.table_state import Partition, TableState
from medallion_assets.orchestration.verdicts import Verdict
from medallion_assets.runtime.workspace import Workspace
from medallion_resources.errors import MedallionError

# A run with this tag takes in what is new, and rebuilds no partition just for being launched with it.
CATCH_UP_TAG = "medallion/catch_up"
_SHOWN_REASONS = 50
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
        self._states: dict[str, TableState] = {}
        self.metadata: dict[str, dict[str, Any]] = defaultdict(dict)  # by table: what a run has to add

    @classmethod
    @contextlib.contextmanager
    def open(
        cls, workspace: Workspace, calendar: Calendar, step: Step, loaded: Iterable[Table] = ()
    ) -> Iterator["StepRecord"]:
        with workspace.lake.lock(f"dagster.{step.name}"):
            yield cls(workspace, calendar, step, loaded)

    def state(self, name: str) -> TableState:
        if name not in self._states:
            table = self._loaded.get(name) or self.workspace.table(name)
            self._states[name] = TableState(self.workspace.project, self.calendar, table, self._logs)
        return self._states[name]

    def report(self, instance: dg.DagsterInstance, origin: Origin, name: str, *, renew: bool = False) -> bool:
        """Returns whether the table got a materialization. With `renew` it gets one though it has not changed."""
        if not has_sql_storage(instance):
            return False
        log, state = AssetLog(instance, asset_key(name), origin), self.state(name)
        is_materialized = self._report_rows(instance, log, state, renew)
        _report_checks(log, state)
        _report_statuses(instance, log, state)
        return is_materialized

    @cached_property
    def _logs(self) -> dict[str, AuditLog]:
        return {spec.name: audit_log.read(self.workspace.lake, spec.name) for spec in self.step.tables}

    def summary(self, name: str) -> dict[str, Any]:
        """Metadata about the whole table."""
        state = self.state(name)
        metadata = _counts(state) | self.metadata[name]
        if state.rows_outside:
            metadata["rows_outside_partitions"] = state.rows_outside
        if state.spec.layer == "quarantine" and state.table.rows:
            counts = counts_by_reason(state.table.view.scan()).rows()
            metadata |= quarantine_metadata(self.workspace.project.source_of[name].current, counts)
        return metadata

    def _report_rows(self, instance: dg.DagsterInstance, log: AssetLog, state: TableState, renew: bool) -> bool:
        if not (state.is_built or log.latest):
            return False
        contents = {partition: state.content(partition) for partition in state.partitions(log.latest)}
        log.set_own_versions({partition: content.version for partition, content in contents.items()})
        due = {
            partition: content
            for partition, content in contents.items()
            if renew or partition not in log.latest or log.latest[partition].version != content.version
        }
        if not due:
            return False
        # These events tell of rows that were there before, and must not pass for the rebuild that is failing.
        run = instance.get_run_by_id(log.origin.failing_run) if log.origin.failing_run else None
        is_rebuild = run is not None and not run.tags.get(CATCH_UP_TAG)
        plans = log.open_plans() if is_rebuild else []
        failing = [plan.id for plan in plans if plan.run_id == log.origin.failing_run and plan.partition in due]
        metadata = _counts(state) | self._release(state)
        log.materialize(due, metadata, self.summary(state.spec.name), Origin() if failing else log.origin)
        log.plan_again(failing)
        return True

    def _release(self, state: TableState) -> dict[str, Any]:
        metadata, product = self.metadata[state.spec.name], self.workspace.project.product_of.get(state.spec.name)
        if (
            product
            and "release" not in metadata
            and (release := releases.latest(self.workspace.lake).get(product.name))
        ):
            metadata |= {"release": release.id} | ({"replay": release.replay} if release.replay else {})
        return {name: metadata[name] for name in ("release", "replay") if name in metadata}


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
                        if record.report(instance, origin or Origin(), spec.name, renew=renew):
                            materialized.add(spec.name)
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


def quarantine_metadata(current: TableSpec, counts: Collection[tuple[str, str | None, int]]) -> dict[str, Any]:
    """From counts by reason and column, the greatest first."""
    records = [
        dg.TableRecord(
            {"reason": reason, "column": column or "", "records": count, "fix": explain(reason, current, column)}
        )
        for reason, column, count in list(counts)[:_SHOWN_REASONS]
    ]
    kinds = {"reason": "string", "column": "string", "records": "int", "fix": "string"}
    schema = dg.TableSchema([dg.TableColumn(name, kind) for name, kind in kinds.items()])
    return {
        "quarantined_by_reason": dg.MetadataValue.table(records, schema),
        "to_see_them": f"medallion quarantine {current.name}",
    }


def evaluation(state: TableState, check: CheckSpec, verdict: Verdict, partition: Partition) -> dg.AssetCheckEvaluation:
    return dg.AssetCheckEvaluation(
        asset_key(state.spec.name),
        check.name,
        passed=verdict.passed,
        metadata=dict(verdict.details),
        severity=dg.AssetCheckSeverity.ERROR if check.blocking else dg.AssetCheckSeverity.WARN,
        description=verdict.description,
        blocking=check.blocking,
        partition=partition,
    )


def _counts(state: TableState) -> dict[str, Any]:
    metadata: dict[str, Any] = {"dagster/row_count": state.table.rows}
    if state.table.snapshot_id is not None:
        # As text: the UI would round a 64-bit number.
        metadata["iceberg_snapshot_id"] = str(state.table.snapshot_id)
    return metadata


def _report_checks(log: AssetLog, state: TableState) -> None:
    if not state.spec.checks:
        return
    recorded = log.check_rows()
    with_events = dict.fromkeys(partition for partition in state.partitions(log.latest) if partition in log.latest)
    for check in state.spec.checks:
        rows, failures = recorded.get(check.name, {}), state.failures.get(check.name, {})
        lapsed = [partition for partition, row in rows.items() if row.failure and partition not in failures]
        proven = {} if check.name in state.unproven else with_events
        log.forget_results(check.name, [partition for partition in lapsed if partition not in proven])
        passing = [key for key in proven if key not in failures and not _is_shown(log, rows.get(key), key, None)]
        failing = [key for key in failures if not _is_shown(log, rows.get(key), key, failures[key])]
        # The graph and the list of checks show only the newest result, so that one fails if any does.
        newest = max(rows, key=lambda key: rows[key].id, default="")
        if failures and not failing and (passing or newest not in failures):
            failing = [max(failures, key=str)]
        elif proven and not (failures or passing) and newest not in proven:
            passing = list(proven)[-1:]
        if passing:
            log.add_results(evaluation(state, check, Verdict(), None), passing)
        for key in sorted(failing, key=str):
            log.add_results(evaluation(state, check, failures[key], None), [key])
    log.flush()


def _is_shown(log: AssetLog, row: CheckRow | None, partition: Partition, failure: Verdict | None) -> bool:
    """Dagster drops a result once its partition has a later materialization than the one that it names."""
    if row is None or (partition in log.latest and row.target != log.latest[partition].id):
        return False
    return row.failure == (failure.description if failure else None)


def _report_statuses(instance: dg.DagsterInstance, log: AssetLog, state: TableState) -> None:
    """Dagster fails whatever a failed run had planned. Only what is at fault, or was to be built again, has failed."""
    failed, running, withdrawn = set(state.failed), {}, []
    plans = log.open_plans()
    ids = list({plan.run_id for plan in plans})
    runs = {run.run_id: run for run in instance.get_runs(dg.RunsFilter(run_ids=ids))} if ids else {}
    for plan in plans:
        run = runs.get(plan.run_id)
        has_failed = run is not None and (run.is_failure or run.run_id == log.origin.failing_run)
        if run and not (has_failed or run.is_finished):
            running[plan.partition] = plan.id
        elif run and has_failed and not run.tags.get(CATCH_UP_TAG) and (plan.partition or not state.spec.partition):
            failed.add(plan.partition)
        elif plan.partition not in state.failed and (log.latest or not state.failed):
            withdrawn.append(plan.id)
    log.withdraw(withdrawn)
    if state.spec.partition:
        seen = max((plan.id for plan in plans), default=0)
        shown = [key for key in failed if key and state.has(key)]
        under_way = {key: plan for key, plan in running.items() if key and state.has(key)}
        log.set_statuses(state.calendar.partitions, shown, under_way, seen)
