"""The daily publish, the weekly rebuild check, and the times that contracts set."""

import datetime as dt
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import dagster as dg
from dagster._check import CheckError

from medallion_assets.contract.project import Project
from medallion_assets.contract.table import Schedule
from medallion_assets.operations.pending_work import step_schedule, with_followers
from medallion_assets.operations.steps import steps_of
from medallion_assets.operations.timetable import cron_fields
from medallion_assets.orchestration.assets import CERTIFY_TAG, SCHEDULED, keys_of
from medallion_assets.orchestration.jobs import PUBLISH_JOB, REBUILD_CHECK_JOB, RUN_JOB, quiet, today
from medallion_resources.errors import ContractError

_PUBLISH_MARGIN = dt.timedelta(minutes=5)


def lakehouse_schedules(project: Project, jobs: Mapping[str, Any]) -> Iterator[dg.ScheduleDefinition]:
    settings = project.settings.automation
    when = settings.daily_publish or _once_days_are_complete(project)
    yield _schedule("daily_publish", when, jobs[PUBLISH_JOB], _catch_up, "Certifies complete days.")
    yield _schedule(
        "rebuild_check",
        settings.rebuild_check or Schedule(cron="0 3 * * 0"),
        jobs[REBUILD_CHECK_JOB],
        lambda _: dg.RunRequest(),
        "Compares every table with a full rebuild.",
    )
    steps, together = steps_of(project), defaultdict(list)
    for step in steps:
        if schedule := step_schedule(project, step):
            together[schedule].append(step.name)
    scheduled = {name for names in together.values() for name in names}
    # Steps with the same times share a run, so that they go in order.
    for schedule, names in together.items():
        keys = keys_of(with_followers(project, steps, names, held=scheduled))
        yield _schedule(
            f"scheduled__{names[0]}",
            schedule,
            jobs[RUN_JOB],
            lambda day, keys=keys: _catch_up(day, keys, {CERTIFY_TAG: SCHEDULED}),
            f"Runs {', '.join(names)} and what follows, as the contract says.",
        )


def _catch_up(day: str, keys: list[dg.AssetKey] | None = None, tags: Mapping[str, str] | None = None) -> dg.RunRequest:
    return dg.RunRequest(partition_key=day, asset_selection=keys, tags=tags)


def _day_of(context: dg.ScheduleEvaluationContext) -> str:
    """A tick may be evaluated after midnight, and Dagster takes only a partition that there was at the tick's time."""
    try:
        return min(context.scheduled_execution_time.astimezone(dt.UTC).date().isoformat(), today())
    except CheckError:  # evaluated by hand, with no time
        return today()


def _schedule(
    name: str, when: Schedule, job: Any, request: Callable[..., dg.RunRequest], description: str
) -> dg.ScheduleDefinition:
    def evaluate(context: dg.ScheduleEvaluationContext) -> dg.RunRequest:
        return request(_day_of(context)).with_replaced_attrs(run_config=quiet(context, job.name))

    try:
        return dg.ScheduleDefinition(
            name=name,
            job=job,
            cron_schedule=cron_fields(when),
            execution_timezone=when.timezone,
            execution_fn=evaluate,
            description=description,
            default_status=dg.DefaultScheduleStatus.RUNNING,
        )
    except dg.DagsterInvalidDefinitionError:
        raise ContractError(f"Dagster does not take the cron {when.cron!r}. Write it like 0 6 * * *.") from None


def _once_days_are_complete(project: Project) -> Schedule:
    day = dt.timedelta(days=1)
    waits = [each.contract.certify_after % day for each in project.products if each.contract.schedule is None]
    latest = max(waits, default=dt.timedelta())
    hour, minute = divmod((latest + _PUBLISH_MARGIN) % day // dt.timedelta(minutes=1), 60)
    return Schedule(cron=f"{minute} {hour} * * *")
