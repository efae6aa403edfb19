"""Running the lakehouse in this process, as Dagster runs."""

from collections.abc import Collection, Iterator, Sequence

import dagster as dg

from medallion_assets.contract.days import Day, date_of
from medallion_assets.contract.project import Project
from medallion_assets.operations.backfill import Span
from medallion_assets.operations.step_groups import StepGroup
from medallion_assets.orchestration.alerts import alert
from medallion_assets.orchestration.assets import ALL, CERTIFY_TAG, Watcher
from medallion_assets.orchestration.calendars import Calendar, calendar_of, calendars
from medallion_assets.orchestration.dagster_internals import InProcessRun, partition_range_tags
from medallion_assets.orchestration.instance import open_instance
from medallion_assets.orchestration.jobs import (
    BACKFILL_JOB,
    RUN_JOB,
    console,
    own_jobs,
    partition_for,
    table_definitions,
)
from medallion_assets.orchestration.liveness import living_runs
from medallion_assets.orchestration.specs import asset_key
from medallion_resources.errors import MedallionError

_TOLD_TO_THE_WATCHER = ("Failure", "DagsterAssetCheckFailedError")
_INTERRUPTS = ("DagsterExecutionInterruptedError", "KeyboardInterrupt")


def catch_up(
    project: Project, groups: Sequence[StepGroup], due: set[str], watcher: Watcher, *, certify: bool = False
) -> list[str]:
    """Bring the due tables up to date, in one run for each group. Returns what the watcher could not be told of."""
    problems: list[str] = []
    with open_instance(project.paths) as instance:
        living_runs(instance, project.paths, own_jobs(project))
        for calendar in (calendar_of(project, group) for group in groups):
            if not (tables := calendar.tables & due):
                continue
            tags = {CERTIFY_TAG: ALL} if certify else {}
            job = job_for(project, calendar.name(RUN_JOB), tables, watcher)
            result = InProcessRun(instance, job, console("CRITICAL"), partition_for(calendar, tables), tags).execute()
            problems += _problems(project, instance, result)
            if _was_interrupted(result):
                break
    return problems


def job_for(project: Project, name: str, tables: Collection[str], watcher: Watcher) -> dg.JobDefinition:
    """That job with only these tables, so that the others cost nothing."""
    return table_definitions(project, watcher, tables).resolve_job_def(name)


def rebuild(project: Project, watcher: Watcher, tables: Sequence[str], span: Span) -> list[str]:
    """Build these days of these tables again, in one run."""
    calendar = _calendar_of(project, tables)
    job = table_definitions(project, watcher).resolve_job_def(calendar.name(BACKFILL_JOB))
    first, last = (calendar.key(date, span.region) for date in (span.first, span.last))
    has_days = any(project.tables[name].partition for name in tables)
    with open_instance(project.paths) as instance:
        result = job.execute_in_process(
            console("CRITICAL"),
            instance,
            first if has_days and first == last else None,
            raise_on_error=False,
            asset_selection=[asset_key(name) for name in tables],
            tags=partition_range_tags(first, last) if has_days and first != last else {},
        )
        return list(_problems(project, instance, result))


def failed_days(project: Project, tables: Collection[str], spans: Sequence[Span]) -> set[Day]:
    """The days of the spans on which the last run failed for one of these tables."""
    calendar = _calendar_of(project, tables)
    days = {calendar.key(date_of(day), span.region): day for span in spans for day in span.days}
    with open_instance(project.paths) as instance:
        living_runs(instance, project.paths, own_jobs(project))
        dated = [asset_key(name) for name in tables if project.tables[name].partition]
        if any(_last_run_failed(instance, asset_key(name)) for name in tables if not project.tables[name].partition):
            return set(days.values())
        statuses = [instance.get_status_by_partition(key, list(days), calendar.partitions) for key in dated]
    listed = [pair for each in statuses for pair in (each or {}).items()]
    return {days[key] for key, status in listed if status is dg.AssetPartitionStatus.FAILED}


def _last_run_failed(instance: dg.DagsterInstance, key: dg.AssetKey) -> bool:
    """Of a table that has no partitions: a failed run planned it, and it has not been built since."""
    planned = instance.get_latest_planned_materialization_info(key)
    built = instance.fetch_materializations(key, limit=1).records
    if planned is None or (built and built[0].storage_id > planned.storage_id):
        return False
    run = instance.get_run_by_id(planned.run_id)
    return run is not None and run.is_failure


def _calendar_of(project: Project, tables: Collection[str]) -> Calendar:
    return next(calendar for calendar in calendars(project) if not calendar.tables.isdisjoint(tables))


def _was_interrupted(result: dg.ExecuteInProcessResult) -> bool:
    errors = [error for event in result.get_step_failure_events() if (error := event.step_failure_data.error)]
    return not result.success and (not errors or any(error.cls_name in _INTERRUPTS for error in errors))


def _problems(project: Project, instance: dg.DagsterInstance, result: dg.ExecuteInProcessResult) -> Iterator[str]:
    if result.success:
        return
    errors = [error for event in result.get_step_failure_events() if (error := event.step_failure_data.error)]
    if _was_interrupted(result):
        yield f"The Dagster run {result.run_id} stopped before its end. Nothing is lost; run again."
    for error in errors:
        if error.cls_name not in (*_TOLD_TO_THE_WATCHER, *_INTERRUPTS):
            yield (error.cause or error).to_string()
    try:
        alert(project, instance, result.dagster_run)
    except MedallionError as error:
        yield str(error)
