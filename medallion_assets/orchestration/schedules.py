"""The daily publish, the weekly rebuild check, and the times that contracts set."""

import datetime as dt
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import dagster as dg

from medallion_assets.contract.project import Project
from medallion_assets.contract.table import Schedule
from medallion_assets.layers.steps import Step
from medallion_assets.operations.pending_plan import with_followers
from medallion_assets.operations.timetable import cron_fields
from medallion_assets.orchestration.assets import CERTIFY_TAG, SCHEDULED, keys_of
from medallion_assets.orchestration.calendars import Calendar, today
from medallion_assets.orchestration.dagster_internals import scheduled_time
from medallion_assets.orchestration.jobs import PUBLISH_JOB, REBUILD_CHECK_JOB, RUN_JOB, NamedJob, partition_for, quiet
from medallion_resources.errors import ContractError

Request = Callable[[dt.date], dg.RunRequest | dg.SkipReason]  # what a schedule asks for on a day
_PUBLISH_MARGIN = dt.timedelta(minutes=5)


def lakehouse_schedules(
    project: Project, calendars: Sequence[Calendar], named: Mapping[str, NamedJob], jobs: Mapping[str, Any]
) -> Iterator[dg.ScheduleDefinition]:
    settings = project.settings.automation
    weekly = settings.rebuild_check or Schedule(cron="0 3 * * 0")
    yield schedule_for("rebuild_check", weekly, jobs[REBUILD_CHECK_JOB], "Compares every table with a full rebuild.")
    for calendar in calendars:
        if job := jobs.get(calendar.name(PUBLISH_JOB)):
            when = settings.daily_publish or _once_days_are_complete(project, calendar)
            name = calendar.name("daily_publish")
            yield schedule_for(name, when, job, "Certifies complete days.", _catch_up(calendar))
        yield from _of_contracts(project, calendar, named, jobs)


def _of_contracts(
    project: Project, calendar: Calendar, named: Mapping[str, NamedJob], jobs: Mapping[str, Any]
) -> Iterator[dg.ScheduleDefinition]:
    together = defaultdict(list)
    for step in calendar.steps:
        if schedule := step.schedule:
            job = next((job.name for job in named.values() if step.name in job.own), calendar.name(RUN_JOB))
            together[schedule, job].append(step.name)
    scheduled = {name for names in together.values() for name in names}
    # Steps with the same times share a run, so that they go in order.
    for (schedule, job), names in together.items():
        steps = with_followers(calendar.steps, names, held=scheduled)
        about = f"Runs {', '.join(names)} and what follows, as the contract says."
        request = _catch_up(calendar, steps, {CERTIFY_TAG: SCHEDULED})
        yield schedule_for(f"scheduled__{names[0]}", schedule, jobs[job], about, request)


def _catch_up(calendar: Calendar, steps: Sequence[Step] | None = None, tags: dict[str, str] | None = None) -> Request:
    """By default, of all that runs on arrival."""
    keys = keys_of(steps) if steps else None
    chosen = steps or [step for step in calendar.steps if step.schedule is None]
    tables = [spec.name for step in chosen for spec in step.tables]
    return lambda day: dg.RunRequest(
        partition_key=partition_for(calendar, tables, day), asset_selection=keys, tags=tags
    )


def _day_of(context: dg.ScheduleEvaluationContext) -> dt.date:
    """A tick may be evaluated after midnight, and Dagster takes only a partition that there was at the tick's time."""
    due = scheduled_time(context)
    return min(due.astimezone(dt.UTC).date(), today()) if due else today()


def schedule_for(
    name: str, when: Schedule, job: Any, description: str, request: Request = lambda _: dg.RunRequest()
) -> dg.ScheduleDefinition:
    def evaluate(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if isinstance(wanted := request(_day_of(context)), dg.SkipReason):
            return wanted
        return wanted.with_replaced_attrs(run_config=quiet(context, job.name))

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


def _once_days_are_complete(project: Project, calendar: Calendar) -> Schedule:
    day = dt.timedelta(days=1)
    products = [each for each in project.products if each.tables[0].name in calendar.tables]
    by_the_clock = [each for each in products if not (each.contract.schedule or each.contract.watermarks)]
    latest = max((each.contract.certify_after % day for each in by_the_clock), default=dt.timedelta())
    hour, minute = divmod((latest + _PUBLISH_MARGIN) % day // dt.timedelta(minutes=1), 60)
    # Each region's day ends at its own hour.
    is_hourly = any(spec.region for each in by_the_clock for spec in (model.spec for model in each.tables))
    return Schedule(cron=f"{minute} {'*' if is_hourly else hour} * * *")
