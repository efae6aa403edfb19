"""Running the lakehouse in this process, as Dagster runs."""

import datetime as dt
from collections.abc import Collection, Iterator, Sequence

import dagster as dg
from dagster._core.storage.partition_status_cache import AssetPartitionStatus
from dagster._core.storage.tags import ASSET_PARTITION_RANGE_END_TAG, ASSET_PARTITION_RANGE_START_TAG

from medallion_assets.contract.project import Project
from medallion_assets.operations.backfill import Span
from medallion_assets.orchestration.alerts import alert
from medallion_assets.orchestration.assets import ALL, CERTIFY_TAG, Watcher
from medallion_assets.orchestration.instance import open_instance
from medallion_assets.orchestration.jobs import BACKFILL_JOB, OWN_JOBS, RUN_JOB, console, today
from medallion_assets.orchestration.lakehouse import build_definitions
from medallion_assets.orchestration.liveness import living_runs
from medallion_assets.orchestration.specs import asset_key, daily_partitions
from medallion_resources.errors import MedallionError

_TOLD_TO_THE_WATCHER = ("Failure", "DagsterAssetCheckFailedError")
_INTERRUPTS = ("DagsterExecutionInterruptedError", "KeyboardInterrupt")


def catch_up(project: Project, watcher: Watcher, *, certify: bool = False) -> list[str]:
    """Bring every table up to date. Returns the problems that the watcher could not be told of."""
    job = build_definitions(project, watcher).resolve_job_def(RUN_JOB)
    tags = {**job.run_tags, **({CERTIFY_TAG: ALL} if certify else {})}
    with open_instance(project.paths) as instance:
        living_runs(instance, project.paths, OWN_JOBS)
        result = job.execute_in_process(console("CRITICAL"), instance, today(), raise_on_error=False, tags=tags)
        return list(_problems(project, instance, result))


def rebuild(project: Project, watcher: Watcher, tables: Sequence[str], span: Span) -> list[str]:
    """Build these days of these tables again, in one run."""
    job = build_definitions(project, watcher).resolve_job_def(BACKFILL_JOB)
    tags = {ASSET_PARTITION_RANGE_START_TAG: str(span.first), ASSET_PARTITION_RANGE_END_TAG: str(span.last)}
    is_one_day = span.first == span.last
    with open_instance(project.paths) as instance:
        result = job.execute_in_process(
            console("CRITICAL"),
            instance,
            str(span.first) if is_one_day else None,
            raise_on_error=False,
            asset_selection=[asset_key(name) for name in tables],
            tags={} if is_one_day else tags,
        )
        return list(_problems(project, instance, result))


def failed_days(project: Project, tables: Collection[str], span: Span) -> set[dt.date]:
    """The days of the span on which the last run failed for one of these tables."""
    keys, partitions = [day.isoformat() for day in span.days], daily_partitions(project)
    with open_instance(project.paths) as instance:
        living_runs(instance, project.paths, OWN_JOBS)
        statuses = [instance.get_status_by_partition(asset_key(name), keys, partitions) or {} for name in tables]
    failed = {key for each in statuses for key, status in each.items() if status is AssetPartitionStatus.FAILED}
    return set(map(dt.date.fromisoformat, failed))


def _problems(project: Project, instance: dg.DagsterInstance, result: dg.ExecuteInProcessResult) -> Iterator[str]:
    if result.success:
        return
    errors = [error for event in result.get_step_failure_events() if (error := event.step_failure_data.error)]
    if not errors or any(error.cls_name in _INTERRUPTS for error in errors):
        yield f"The Dagster run {result.run_id} stopped before its end. Nothing is lost; run again."
    for error in errors:
        if error.cls_name not in (*_TOLD_TO_THE_WATCHER, *_INTERRUPTS):
            yield (error.cause or error).to_string()
    try:
        alert(project, instance, result.dagster_run)
    except MedallionError as error:
        yield str(error)
