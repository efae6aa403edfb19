"""The checks `freshness` and `published_on_time`: evaluated after each run, and by a sensor when nothing runs."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import dagster as dg

from medallion_assets.contract.project import Project
from medallion_assets.layers.bronze.pending import FeedWatch
from medallion_assets.layers.steps import Backlog, steps_of
from medallion_assets.operations import watermarks
from medallion_assets.operations.freshness import CHECK, Freshness, Gauge, State, in_words
from medallion_assets.operations.live_project import LiveProject
from medallion_assets.orchestration import reported
from medallion_assets.orchestration.dagster_internals import Origin, check_targets
from medallion_assets.orchestration.record import RecordWatch, report_tables
from medallion_assets.orchestration.resources import WORKSPACE_KEYS, workspace_of
from medallion_assets.orchestration.specs import asset_key
from medallion_assets.runtime.workspace import Workspace
from medallion_resources.errors import MedallionError


def _specs(project: Project) -> list[dg.AssetCheckSpec]:
    specs = []
    for name, spec in project.tables.items():
        if spec.fresh_within is not None:
            about = f"No input has waited over {in_words(spec.fresh_within)}, and no source is quiet too long."
            specs.append(dg.AssetCheckSpec(CHECK, asset=asset_key(name), description=about))
    for product in project.products:
        for model in product.dated_tables if product.contract.due else ():
            about = f"Each day is certified by {product.contract.due:%H:%M} of the next, local time."
            specs.append(dg.AssetCheckSpec(watermarks.CHECK, asset=asset_key(model.name), description=about))
    return specs


def freshness_checks(project: Project, only: Collection[str] | None = None) -> list[dg.AssetChecksDefinition]:
    specs = [spec for spec in _specs(project) if only is None or _table_of(spec.key) in only]
    if not specs:
        return []

    @dg.multi_asset_check(name=CHECK, specs=specs, can_subset=True, required_resource_keys=WORKSPACE_KEYS)
    def body(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        gauge = Gauge(Backlog(workspace_of(project, context.resources)))
        for key in sorted(context.selected_asset_check_keys):
            yield dg.AssetCheckResult(asset_key=key.asset_key, check_name=key.name, **_measure(gauge, key))

    return [body]


def update_record(instance: dg.DagsterInstance, workspace: Workspace, home: Path, origin: Origin | None = None) -> None:
    """Report the tables that have changed since the stamps in `home` were noted."""
    project = workspace.project
    present = reported.present_stamps(workspace.lake, project, steps_of(project))
    if tables := reported.behind(present, reported.last_reported(home)):
        stamps = report_tables(instance, workspace, tables, origin)
        keys = [spec.key for spec in _specs(project)]
        for event in _news(instance, Gauge(Backlog(workspace)), keys, trust_passed=True):
            instance.report_runless_asset_event(event)
        reported.note_reported(home, stamps)


def freshness_sensor(live: LiveProject) -> dg.SensorDefinition:
    checks = [spec.key for spec in _specs(live.project)]
    feeds, record = FeedWatch(with_time=True), RecordWatch()

    @dg.sensor(
        name="freshness_watch",
        description="Keeps each table's partitions, counts and checks as the lake has them. It launches no run.",
        minimum_interval_seconds=15,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def watch(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        live.refresh()
        workspace = Workspace.of(live.project)
        record.update(context.instance, workspace)
        keys = [key for key in checks if _table_of(key) in live.project.tables]
        events: list[Any] = list(_news(context.instance, Gauge(Backlog(workspace, feeds=feeds)), keys))
        return dg.SensorResult(asset_events=events, skip_reason=None if events else "No table's freshness has changed.")

    return watch


def _news(
    instance: dg.DagsterInstance, gauge: Gauge, keys: Sequence[dg.AssetCheckKey], *, trust_passed: bool = False
) -> Iterator[dg.AssetCheckEvaluation]:
    """The results that differ from those shown. With `trust_passed`, one that shows as passed is not measured."""
    latest = instance.event_log_storage.get_latest_asset_check_execution_by_key(keys)
    runs = map(instance.get_run_by_id, {record.run_id for record in latest.values() if record.run_id})
    unfinished = {run.run_id for run in runs if run and not run.is_finished}
    targets = check_targets(instance, {key.asset_key for key in keys})
    for key in keys:
        record, target = latest.get(key), targets.get(key.asset_key)
        shown = record.evaluation if record else None
        # A later materialization hides a result.
        if not isinstance(shown, dg.AssetCheckEvaluation) or shown.target_materialization_data != target:
            shown = None
        if trust_passed and (target is None or (shown and shown.passed)):
            continue
        verdict = _measure(gauge, key)
        if shown:
            is_news = shown.metadata.get("state") != verdict["metadata"]["state"]
        else:
            # A run may have planned the check. Bad news does not wait for that run's end.
            is_news = not (record and record.run_id in unfinished and verdict["passed"])
        if is_news:
            yield dg.AssetCheckEvaluation(key.asset_key, key.name, target_materialization_data=target, **verdict)


def _table_of(key: dg.AssetCheckKey) -> str:
    return ".".join(key.asset_key.path)


def _measure(gauge: Gauge, key: dg.AssetCheckKey) -> dict[str, Any]:
    name = _table_of(key)
    try:
        return _on_time(gauge, name) if key.name == watermarks.CHECK else _verdict(gauge.of(name))
    except MedallionError as error:
        metadata = {"state": dg.MetadataValue.text(State.BEHIND.value)}
        return {"passed": False, "description": str(error), "metadata": metadata}


def _on_time(gauge: Gauge, table: str) -> dict[str, Any]:
    product = gauge.project.product_of[table]
    late = watermarks.overdue(gauge.backlog.workspace, product, gauge.now)
    state = watermarks.overdue_in_words(product, late) if late else "on time"
    return {
        "passed": not late,
        "severity": dg.AssetCheckSeverity.ERROR,
        "description": f"{product.name} is {state}.",
        "metadata": {"state": dg.MetadataValue.text(state)},
    }


def _verdict(found: Freshness) -> dict[str, Any]:
    metadata: dict[str, Any] = {
        "state": dg.MetadataValue.text(found.state.value),
        "lag_seconds": dg.MetadataValue.float(round(found.lag.total_seconds(), 1)),
        "limit_seconds": dg.MetadataValue.float(found.limit.total_seconds()),
    }
    if found.watermark:
        metadata["watermark"] = dg.MetadataValue.timestamp(found.watermark)
    severity = dg.AssetCheckSeverity.WARN if found.state is State.QUIET_TOO_LONG else dg.AssetCheckSeverity.ERROR
    return {"passed": found.ok, "severity": severity, "description": found.summary, "metadata": metadata}
