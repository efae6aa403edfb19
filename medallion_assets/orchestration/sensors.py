"""The sensor that launches a run when there is something to do."""

import uuid
from collections.abc import Sequence
from typing import Any

import dagster as dg
from dagster._core.execution.stats import StepEventStatus
from pydantic import ValidationError

from medallion_assets.contract.project import Project
from medallion_assets.layers.workspace import Workspace
from medallion_assets.operations.live_project import LiveProject
from medallion_assets.operations.pending import Backlog, TopicWatch
from medallion_assets.operations.pending_plan import Memory, Planner
from medallion_assets.operations.steps import Step, steps_of
from medallion_assets.orchestration.assets import CATCH_UP_TAG, keys_of
from medallion_assets.orchestration.jobs import OWN_JOBS, quiet, today
from medallion_assets.orchestration.liveness import living_runs

SENSOR = "new_input"
_LAUNCH_TAG = ".dagster/medallion_launch"  # the UI hides tags with this prefix


def input_sensor(live: LiveProject, run_job: Any) -> dg.SensorDefinition:
    loaded, topics = _graph(live.project), TopicWatch(with_time=False)

    @dg.sensor(
        name=SENSOR,
        job=run_job,
        description="Runs what has new files, Kafka lag, changed input or a changed contract, and all below it.",
        minimum_interval_seconds=3,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sense(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        live.refresh()
        project, memory = live.project, _recall(context.cursor)
        if live.problem:
            return dg.SkipReason(f"Nothing runs until this is mended: {live.problem}")
        if _graph(project) != loaded:
            return dg.SkipReason("The contracts give other tables or checks now. Reload the code location.")
        running = living_runs(context.instance, project.paths, OWN_JOBS)
        if any(_LAUNCH_TAG in run.tags for run in running):
            return dg.SkipReason("The last run is still at work. What arrives meanwhile goes into the next.")

        planner = Planner(Backlog(Workspace.of(project), topics=topics), memory)
        if memory.launch:
            planner.settle(*_results(context.instance, planner))
        chosen = planner.choose(_busy(planner.steps, running))
        memory.launch = uuid.uuid4().hex if chosen else None
        context.update_cursor(memory.model_dump_json(exclude_defaults=True))
        if memory.launch is None:
            waits = [f"{name} is tried again at {at:%H:%M:%S} UTC." for name, at in planner.waiting.items()]
            return dg.SkipReason(" ".join(waits) or "Nothing to do.")
        return dg.RunRequest(
            partition_key=today(),
            asset_selection=keys_of(chosen),
            tags={_LAUNCH_TAG: memory.launch, "dagster/priority": "1"},
            run_config=quiet(context, run_job.name),
        )

    return sense


def _recall(cursor: str | None) -> Memory:
    try:
        return Memory.model_validate_json(cursor or "{}")
    except ValidationError:
        return Memory()


def _graph(project: Project) -> dict[str, object]:
    """What Dagster has to load again to know."""
    return {step.name: (step.reads, [[c.name for c in t.checks] for t in step.tables]) for step in steps_of(project)}


def _results(instance: dg.DagsterInstance, planner: Planner) -> tuple[set[str], set[str]]:
    """The steps of the last launch that succeeded, and those that failed."""
    runs = instance.get_runs(dg.RunsFilter(tags={_LAUNCH_TAG: planner.memory.launch or ""}), limit=1)
    stats = instance.get_run_step_stats(runs[0].run_id) if runs else []
    succeeded = {each.step_key for each in stats if each.status is StepEventStatus.SUCCESS}
    failed = {each.step_key for each in stats if each.status in (StepEventStatus.FAILURE, StepEventStatus.IN_PROGRESS)}
    # A run that broke outside any step, or never began, counts against the work that no other run has done since.
    return succeeded, failed or (set() if runs and runs[0].is_success else planner.still_waiting() - succeeded)


def _busy(steps: Sequence[Step], running: Sequence[dg.DagsterRun]) -> set[str]:
    selections = [run.asset_selection for run in running if run.tags.get(CATCH_UP_TAG)]
    return {step.name for step in steps for keys in selections if keys is None or keys_of([step])[0] in keys}
