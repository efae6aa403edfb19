"""Which runs to launch for new input. The sensor of that name asks this, or under `medallion dev` the worker does."""

import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import dagster as dg
from pydantic import ValidationError

from medallion_assets.contract.project import Project
from medallion_assets.layers.bronze.pending import FeedWatch
from medallion_assets.layers.steps import Backlog, Step
from medallion_assets.operations.pending_plan import Memory, Planner, with_followers
from medallion_assets.orchestration.assets import CATCH_UP_TAG, keys_of
from medallion_assets.orchestration.calendars import Calendar
from medallion_assets.orchestration.jobs import PUBLISH_JOB, RUN_JOB, NamedJob, own_jobs
from medallion_assets.orchestration.liveness import living_runs
from medallion_assets.runtime.workspace import Workspace

SENSOR = "new_input"
_LAUNCH_TAG = ".dagster/medallion_launch"  # the UI hides tags with this prefix
_STEP_EVENTS = {dg.DagsterEventType.STEP_START, dg.DagsterEventType.STEP_SUCCESS, dg.DagsterEventType.STEP_FAILURE}


class Launch(NamedTuple):
    job: str
    calendar: Calendar
    steps: list[Step]
    tags: dict[str, str]


@dataclass
class Decision:
    cursor: str | None  # for the next one
    launches: list[Launch] = field(default_factory=list)
    due: Collection[str] = ()  # the steps that have work already, and do not merely follow
    why_none: str = ""


class InputWatch:
    def __init__(self, project: Project, calendars: Sequence[Calendar], named: Mapping[str, NamedJob]) -> None:
        self._calendars, self._own_jobs = calendars, own_jobs(project)
        self._on_arrival = [job for job in named.values() if not job.publishes]
        self.jobs = [*(calendar.name(RUN_JOB) for calendar in calendars), *(job.name for job in self._on_arrival)]
        self._whole = {each.name(job): keys_of(each.steps) for each in calendars for job in (RUN_JOB, PUBLISH_JOB)}
        self._whole |= {job.name: keys_of(job.steps) for job in named.values()}
        self._feeds = FeedWatch(with_time=False)

    def decide(
        self, instance: dg.DagsterInstance, workspace: Workspace, cursor: str | None, settled: Collection[str] = ()
    ) -> Decision:
        """`settled` are tables that are known to have no work."""
        project, memory = workspace.project, _recall(cursor)
        running = living_runs(instance, project.paths, self._own_jobs)
        if any(_LAUNCH_TAG in run.tags for run in running):
            return Decision(
                cursor, why_none="The last run is still at work. What arrives meanwhile goes into the next."
            )

        planner = Planner(Backlog(workspace, feeds=self._feeds), memory, settled)
        if memory.launch:
            planner.settle(*_results(instance, planner))
        chosen = planner.choose(_busy(planner.steps, running, self._whole))
        memory.launch = uuid.uuid4().hex if chosen else None
        cursor = memory.model_dump_json(exclude_defaults=True)
        if memory.launch is None:
            waits = [f"{name} is tried again at {at:%H:%M:%S} UTC." for name, at in planner.waiting.items()]
            return Decision(cursor, why_none=" ".join(waits) or "Nothing to do.")
        tags, due = {_LAUNCH_TAG: memory.launch, "dagster/priority": "1"}, set(memory.launched)
        found = _by_job(project, self._calendars, self._on_arrival, chosen, due)
        return Decision(cursor, [Launch(job, calendar, steps, tags) for job, calendar, steps in found], due)


def without_last_launch(cursor: str | None) -> str:
    """Its work is then launched again at once, and not after a pause."""
    forgotten: dict[str, object] = {"launch": None, "launched": {}, "launched_definitions": {}}
    return _recall(cursor).model_copy(update=forgotten).model_dump_json(exclude_defaults=True)


def _by_job(
    project: Project, calendars: Sequence[Calendar], named: Sequence[NamedJob], chosen: Sequence[Step], due: set[str]
) -> Iterator[tuple[str, Calendar, list[Step]]]:
    """Work goes to the job that its contract names. A step that follows two jobs is in both, and idle in one."""
    for calendar in calendars:
        steps = [step for step in chosen if step.tables[0].name in calendar.tables]
        left = {step.name for step in steps}
        for job in (job for job in named if job.calendar is calendar and job.own & due & left):
            own = {step.name for step in job.steps}
            found = with_followers([step for step in steps if step.name in own], job.own & due, ())
            left -= {step.name for step in found}
            yield job.name, calendar, found
        if left:
            yield calendar.name(RUN_JOB), calendar, with_followers(steps, left, ())


def _recall(cursor: str | None) -> Memory:
    try:
        return Memory.model_validate_json(cursor or "{}")
    except ValidationError:
        return Memory()


def _results(instance: dg.DagsterInstance, planner: Planner) -> tuple[set[str], set[str]]:
    """The steps of the last launch that succeeded, and those that failed."""
    runs = instance.get_runs(dg.RunsFilter(tags={_LAUNCH_TAG: planner.memory.launch or ""}))
    succeeded, failed = set[str](), set[str]()
    for run in runs:
        records = instance.get_records_for_run(run.run_id, of_type=_STEP_EVENTS).records
        last_event = {record.event_log_entry.step_key or "": record.event_type for record in records}
        for step, kind in last_event.items():
            if kind is dg.DagsterEventType.STEP_SUCCESS:
                succeeded.add(step)
            else:
                failed.add(step)
    # A run that broke outside any step, or never began, counts against the work that no other run has done since.
    if not failed and not (runs and all(run.is_success for run in runs)):
        failed = planner.still_waiting() - succeeded
    return succeeded, failed


def _busy(steps: Sequence[Step], running: Sequence[dg.DagsterRun], whole: Mapping[str, list[dg.AssetKey]]) -> set[str]:
    """`whole` has what each job runs when nothing is selected."""
    selections = [run.asset_selection or whole.get(run.job_name) for run in running if run.tags.get(CATCH_UP_TAG)]
    return {step.name for step in steps for keys in selections if keys is None or keys_of([step])[0] in keys}
