"""The sensors that launch runs: for new input, and for a day that its watermarks show to be complete."""

import datetime as dt
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import dagster as dg

from medallion_assets.contract.project import Project
from medallion_assets.lake import releases
from medallion_assets.layers.steps import steps_of
from medallion_assets.operations.live_project import LiveProject
from medallion_assets.operations.watermarks import complete_through
from medallion_assets.orchestration import worker_state
from medallion_assets.orchestration.assets import keys_of
from medallion_assets.orchestration.calendars import Calendar
from medallion_assets.orchestration.jobs import NamedJob, partition_for, quiet
from medallion_assets.orchestration.liveness import living_runs
from medallion_assets.orchestration.new_input import SENSOR, InputWatch
from medallion_assets.runtime.workspace import Workspace
from medallion_resources.errors import MedallionError

_RETRY_SECONDS = 600


def input_sensor(
    live: LiveProject, calendars: Sequence[Calendar], named: Mapping[str, NamedJob], jobs: Mapping[str, Any]
) -> dg.SensorDefinition:
    watch, loaded = InputWatch(live.project, calendars, named), _graph(live.project)

    @dg.sensor(
        name=SENSOR,
        jobs=[jobs[name] for name in watch.jobs],
        description="Runs what has new files, Kafka lag, changed input or a changed contract, and all below it.",
        minimum_interval_seconds=3,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sense(context: dg.SensorEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        if state := worker_state.of_this_dev():
            return dg.SkipReason(f"The worker of `medallion dev` launches this sensor's runs. {state.doing}")
        live.refresh()
        if live.problem:
            return dg.SkipReason(f"Nothing runs until this is fixed: {live.problem}")
        if _graph(live.project) != loaded:
            return dg.SkipReason("The contracts give other tables or checks now. Reload the code location.")
        decision = watch.decide(context.instance, Workspace.of(live.project), context.cursor)
        context.update_cursor(decision.cursor)
        if not decision.launches:
            return dg.SkipReason(decision.why_none)
        return [
            dg.RunRequest(
                job_name=job,
                partition_key=partition_for(calendar, (spec.name for step in steps for spec in step.tables)),
                asset_selection=keys_of(steps),
                tags=tags,
                run_config=quiet(context, job),
            )
            for job, calendar, steps, tags in decision.launches
        ]

    return sense


def _graph(project: Project) -> dict[str, object]:
    """What Dagster has to load again to know."""
    return {step.name: (step.reads, [[c.name for c in t.checks] for t in step.tables]) for step in steps_of(project)}


def publish_sensor(live: LiveProject, named: Sequence[NamedJob], jobs: Mapping[str, Any]) -> dg.SensorDefinition:
    @dg.sensor(
        name="complete_days",
        jobs=[jobs[job.name] for job in named],
        description="Publishes and certifies a region's day once its watermarks have passed the day's end.",
        minimum_interval_seconds=30,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sense(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        live.refresh()
        if live.problem:
            return dg.SensorResult(skip_reason=f"Nothing runs until this is fixed: {live.problem}")
        workspace, now, requests = Workspace.of(live.project), dt.datetime.now(dt.UTC), []
        running = {run.job_name for run in living_runs(context.instance, live.project.paths, list(jobs))}
        for job in (job for job in named if job.name not in running):
            try:
                ready = list(_ready(workspace, job, now))
            except MedallionError as error:
                context.log.warning(str(error))
                continue
            if ready:
                # One run certifies every region that is ready. If something keeps it from that, another follows.
                run_key = f"{job.name} {' '.join(ready)} {int(now.timestamp()) // _RETRY_SECONDS}"
                config = quiet(context, job.name)
                requests.append(dg.RunRequest(run_key, config, job_name=job.name, partition_key=ready[0]))
        return dg.SensorResult(requests, skip_reason=None if requests else "No further day is complete.")

    return sense


def _ready(workspace: Workspace, job: NamedJob, now: dt.datetime) -> Iterator[str]:
    """The partition of each region's last complete day, where that is not certified."""
    certifications = releases.certifications(workspace.lake)
    for product in workspace.project.products:
        if any(product.name == each.name for each in job.publishes):
            for region, day in complete_through(workspace, product, now).items():
                span = certifications[product.name].span(region) if product.name in certifications else None
                if span is None or span[1] < day:
                    yield job.calendar.key(max(day, job.calendar.first), region)
