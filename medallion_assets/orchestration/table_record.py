"""One table's materializations, check results and partitions' statuses in Dagster, set against the lake's."""

from collections.abc import Collection
from functools import cached_property
from typing import Any

import dagster as dg

from medallion_assets.contract.spec import CheckSpec, TableSpec
from medallion_assets.decode.reasons import explain
from medallion_assets.lake import releases
from medallion_assets.layers.gold.held_days import days_to_restate
from medallion_assets.operations.backfill import days_in_words
from medallion_assets.operations.quarantine import counts_by_reason
from medallion_assets.orchestration.dagster_internals import AssetLog, CheckRow, Origin, has_sql_storage
from medallion_assets.orchestration.specs import asset_key
from medallion_assets.orchestration.table_state import Partition, TableState
from medallion_assets.orchestration.verdicts import Verdict
from medallion_assets.runtime.workspace import Workspace

# A run with this tag takes in what is new, and rebuilds no partition just for being launched with it.
CATCH_UP_TAG = "medallion/catch_up"
_SHOWN_REASONS = 50


class TableRecord:
    def __init__(self, instance: dg.DagsterInstance, workspace: Workspace, state: TableState, origin: Origin) -> None:
        self.instance, self.workspace, self.state = instance, workspace, state
        self.of_run: dict[str, Any] = {}  # the metadata that a run has to add
        self._log = AssetLog(instance, asset_key(state.spec.name), origin) if has_sql_storage(instance) else None

    @cached_property
    def summary(self) -> dict[str, Any]:
        """Metadata about the whole table."""
        state = self.state
        metadata = self._of_snapshot | self.of_run
        if state.rows_outside:
            metadata["rows_outside_partitions"] = state.rows_outside
        if state.spec.layer == "quarantine" and state.table.rows:
            counts = counts_by_reason(state.table.view.scan()).rows()
            metadata |= quarantine_metadata(self.workspace.project.source_of[state.spec.name].current, counts)
        if days := days_to_restate(self.workspace, state.table):
            metadata["pending_restatement"] = (
                f"These certified days stay as they are, though they would differ now: {days_in_words(days)}. "
                f"To review them: medallion replay start {state.spec.name} --pending"
            )
        return metadata

    def report_rows(self, results: Collection[Partition] = (), *, renew: bool = False) -> bool:
        """Materialize what has changed, but for the partitions that the step has `results` for. Says if any had.

        With `renew`, all count as changed.
        """
        log, state = self._log, self.state
        if log is None or not (state.is_built or log.latest or results):
            return False
        due = {}
        for partition in state.partitions(log.latest):
            content, shown = state.content(partition), log.latest.get(partition)
            if partition not in results and (renew or shown is None or shown.version != content.version):
                due[partition] = content
        if not due:
            return False
        # These events tell of rows that were there before, and must not pass for a rebuild that is failing.
        run = self.instance.get_run_by_id(log.origin.failing_run) if log.origin.failing_run else None
        plans = (
            log.open_plans(is_partitioned=bool(state.spec.partition)) if run and not run.tags.get(CATCH_UP_TAG) else []
        )
        failing = [plan.id for plan in plans if plan.run_id == log.origin.failing_run and plan.partition in due]
        log.materialize(due, self._of_snapshot, self.summary, Origin() if failing else log.origin)
        log.plan_again(failing)
        return True

    def note_results(self) -> None:
        """After the step's own materializations."""
        if self._log:
            self._log.take_in_results(lambda partition: self.state.content(partition).version)

    def report_checks_and_statuses(self) -> None:
        if self._log:
            _report_checks(self._log, self.state)
            _report_statuses(self.instance, self._log, self.state)

    @cached_property
    def _of_snapshot(self) -> dict[str, Any]:
        table, product = self.state.table, self.workspace.project.product_of.get(self.state.spec.name)
        metadata: dict[str, Any] = {"dagster/row_count": table.rows}
        if table.snapshot_id is not None:
            # As text: the UI would round a 64-bit number.
            metadata["iceberg_snapshot_id"] = str(table.snapshot_id)
        if "release" in self.of_run:
            metadata["release"] = self.of_run["release"]
        elif product and (release := releases.latest(self.workspace.lake).get(product.name)):
            metadata["release"] = release.id
            if release.replay:
                metadata["replay"] = release.replay
        return metadata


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


def _report_checks(log: AssetLog, state: TableState) -> None:
    recorded = log.check_rows([check.name for check in state.spec.checks])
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
    plans = log.open_plans(is_partitioned=bool(state.spec.partition))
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
