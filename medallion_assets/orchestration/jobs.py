"""The definitions that build and check tables. The command line loads no others, which spares it their imports.

Each job runs in one process: one for each step would spend more time on imports than on data.
"""

import contextlib
import datetime as dt
import functools
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import dagster as dg

from medallion_assets.contract.model_tables import Product
from medallion_assets.contract.project import Project, load_project
from medallion_assets.layers.steps import Step
from medallion_assets.operations.pending_plan import with_followers
from medallion_assets.orchestration.assets import (
    CATCH_UP_TAG,
    CERTIFY_TAG,
    SCHEDULED,
    UNSCHEDULED,
    Watcher,
    step_assets,
)
from medallion_assets.orchestration.calendars import Calendar, calendars
from medallion_assets.orchestration.consumers import consumer_specs
from medallion_assets.orchestration.dagster_internals import Origin
from medallion_assets.orchestration.freshness import freshness_checks, update_record
from medallion_assets.orchestration.resources import WORKSPACE_KEYS, lakehouse_resources, workspace_of
from medallion_assets.orchestration.specs import asset_key, contract_of
from medallion_resources.errors import ContractError, MedallionError

RUN_JOB, BACKFILL_JOB = "medallion_run", "medallion_backfill"
PUBLISH_JOB, REBUILD_CHECK_JOB = "medallion_daily_publish", "medallion_rebuild_check"
Operation = Callable[[dg.OpExecutionContext], None]
OWN_PREFIXES = ("medallion_", "kappa_replay")


def own_jobs(project: Project) -> set[str]:
    """The names of those that build or check tables."""
    return {REBUILD_CHECK_JOB, *(job.name for job in _table_jobs(project, calendars(project)))}


def console(level: str) -> dict[str, Any]:
    """Run config for what is printed. The UI gets every event all the same."""
    return {"loggers": {"console": {"config": {"log_level": level}}}}


def quiet(context: dg.SensorEvaluationContext | dg.ScheduleEvaluationContext, job: str) -> dict[str, Any]:
    """Print only warnings, unless the user's definitions have loggers of their own."""
    loggers = context.repository_def.get_job(job).loggers if context.repository_def else {}
    return console("WARNING") if loggers.get("console") is dg.colored_console_logger else {}


def partition_for(calendar: Calendar, tables: Iterable[str], date: dt.date | None = None) -> str | None:
    """The one to launch a run of these tables for. Dagster takes none if no table among them has days."""
    dated = {spec.name for step in calendar.steps for spec in step.tables if spec.partition}
    return None if dated.isdisjoint(tables) else calendar.key(date)


class _TableJob(NamedTuple):
    name: str
    steps: Sequence[Step]
    description: str
    tags: dict[str, str]


def _table_jobs(project: Project, groups: Sequence[Calendar]) -> Iterator[_TableJob]:
    catch_up = {CATCH_UP_TAG: "true"}
    for calendar in groups:
        yield _TableJob(calendar.name(RUN_JOB), calendar.steps, "Bring every table up to date.", catch_up)
        yield _TableJob(calendar.name(BACKFILL_JOB), calendar.steps, "Build the chosen days again.", {})
        unscheduled = [step for step in calendar.steps if step.schedule is None]
        about = "Catch up, then certify the complete days of each product that has no schedule of its own."
        yield _TableJob(calendar.name(PUBLISH_JOB), unscheduled, about, catch_up | {CERTIFY_TAG: UNSCHEDULED})
        scheduled = {step.name for step in calendar.steps if step.schedule}
        for step in calendar.steps:
            product = project.product_of.get(step.tables[0].name)
            # Only for use by hand: its schedule shares one run with the other steps that have the same times.
            if product and step.schedule and not _job_of(project, step):
                steps = with_followers(calendar.steps, [step.name], scheduled)
                about = f"Build {product.name} and certify its complete days, as its schedule does."
                yield _TableJob(_publish_job(step), steps, about, catch_up | {CERTIFY_TAG: SCHEDULED})
    for job in named_jobs(project, groups).values():
        if products := [product.name for product in job.publishes]:
            tags = catch_up | {CERTIFY_TAG: " ".join(f"product={name}" for name in products)}
            about = f"Catch up, then certify the complete days of {', '.join(products)}."
            yield _TableJob(job.name, job.steps, about, tags)
        else:
            about = "Bring the tables that name this job up to date, and those below them."
            # By hand it does what its schedule does, which is also to certify a product that has one.
            yield _TableJob(job.name, job.steps, about, catch_up | {CERTIFY_TAG: SCHEDULED})


def _defined(jobs: Iterable[_TableJob], only: Collection[str] | None) -> Iterator[Any]:
    for name, steps, description, tags in jobs:
        tables = [spec.name for step in steps for spec in step.tables if only is None or spec.name in only]
        if tables:
            selection = dg.AssetSelection.assets(*map(asset_key, tables))
            yield dg.define_asset_job(
                name, selection, description=description, run_tags=tags, executor_def=dg.in_process_executor
            )


def _rebuild_check(project: Project) -> dg.JobDefinition:
    @operation_job(REBUILD_CHECK_JOB, "Rebuild every table aside, and fail if one differs. It changes no table.")
    def compare_with_rebuild(context: dg.OpExecutionContext) -> None:
        from medallion_assets.operations.replay.decide import expire_abandoned
        from medallion_assets.operations.verify import verify

        workspace = workspace_of(project, context.resources)
        # Here and not in the daily publish: it may wait for a replay, and new input must not wait with it.
        for expired in expire_abandoned(workspace.lake):
            context.log.warning(f"Nobody decided on the replay {expired}, so it has expired.")
        verdicts = verify(workspace)
        for verdict in (each for each in verdicts if each.table in project.tables):
            metadata: dict[str, Any] = {"equals_rebuild": verdict.ok, "rebuild_check": verdict.summary}
            context.log_event(dg.AssetObservation(asset_key(verdict.table), verdict.summary, metadata))
        if differing := [f"{verdict.table}: {verdict.summary}" for verdict in verdicts if not verdict.ok]:
            raise dg.Failure("\n".join(["A rebuild does not give these tables as they are:", *differing]))

    return compare_with_rebuild


def reporting(project: Project) -> Callable[[Operation], Operation]:
    """A decorator for an operation that may change tables. Even if it fails, Dagster then shows them as they are."""

    def decorate(operation: Operation) -> Operation:
        @functools.wraps(operation)
        def run(context: dg.OpExecutionContext) -> None:
            try:
                operation(context)
            finally:
                with contextlib.suppress(MedallionError):  # the operation has said what is wrong
                    workspace = workspace_of(load_project(project.paths.root), context.resources)
                    origin = Origin(context.run.run_id, context.job_name, context.op.name)
                    update_record(context.instance, workspace, Path(context.instance.root_directory), origin)

        return run

    return decorate


def operation_job(
    name: str, description: str, config: type[dg.Config] | None = None, op_name: str | None = None
) -> Callable[[Operation], dg.JobDefinition]:
    """A decorator. Run configuration names the op, which is called as the function is unless `op_name` is given."""

    def define(operation: Operation) -> dg.JobDefinition:
        @dg.op(
            name=op_name or operation.__name__,
            required_resource_keys=WORKSPACE_KEYS,
            config_schema=config.to_fields_dict() if config else None,
            out=dg.Out(dg.Nothing),
        )
        def op(context: dg.OpExecutionContext) -> None:
            try:
                operation(context)
            except MedallionError as error:
                raise dg.Failure(str(error), allow_retries=False) from None

        @dg.job(name=name, description=description, executor_def=dg.in_process_executor)
        def job() -> None:
            op()

        return job

    return define


def table_definitions(
    project: Project, watcher: Watcher | None = None, only: Collection[str] | None = None
) -> dg.Definitions:
    """With `only`, just enough to run those tables."""
    # Checks with partitions are a preview feature, and the version of Dagster is pinned.
    warnings.filterwarnings("ignore", category=dg.PreviewWarning, message=".*partitions_def.*")
    groups = calendars(project)
    jobs = list(_table_jobs(project, groups))
    tags = {job.name: job.tags for job in jobs}
    assets = [
        step_assets(project, step, place, calendar, tags, watcher, only)
        for calendar in groups
        for place, step in enumerate(calendar.steps)
        if only is None or not step.written.isdisjoint(only)
    ]
    is_whole = only is None
    return dg.Definitions(
        assets=[*assets, *(consumer_specs(project) if is_whole else ())],
        asset_checks=freshness_checks(project, only),
        jobs=[*([_rebuild_check(project)] if is_whole else ()), *_defined(jobs, only)],
        resources=lakehouse_resources(project),
    )


@dataclass(frozen=True)
class NamedJob:
    name: str
    calendar: Calendar
    own: set[str]  # the steps of the contracts that name it
    steps: list[Step]  # with those that follow, or that a publish needs
    publishes: list[Product]


def named_jobs(project: Project, groups: Sequence[Calendar]) -> dict[str, NamedJob]:
    """Those that contracts name with `job`, and the publish job of each product that has watermarks."""
    jobs: dict[str, NamedJob] = {}
    for calendar in groups:
        named = defaultdict(list)
        for step in calendar.steps:
            if name := _job_of(project, step):
                named[name].append(step)
        for name, own in named.items():
            if name in jobs:
                raise ContractError(f"The job {name} has tables with regions and unconnected ones without. Split it.")
            jobs[name] = _job(project, calendar, name, own)
    return jobs


def _job_of(project: Project, step: Step) -> str | None:
    product = project.product_of.get(step.tables[0].name)
    owned, path = contract_of(project, step.tables[0])
    if owned.job and owned.job.startswith(OWN_PREFIXES):
        raise ContractError(f"{project.label(path)}: the job {owned.job} is named like a built-in one. Rename it.")
    is_published = product and product.contract.watermarks
    return owned.job or (_publish_job(step) if is_published else None)


def _publish_job(step: Step) -> str:
    return step.name.replace("release__", "medallion_publish_", 1)


def _job(project: Project, calendar: Calendar, name: str, own: Sequence[Step]) -> NamedJob:
    products = [project.product_of.get(step.tables[0].name) for step in own]
    publishes = [product for product in products if product and product.contract.watermarks]
    above = project.tables_above(model.name for product in publishes for model in product.tables)
    names = {step.name for step in own}
    first = names | {step.name for step in calendar.steps if step.tables[0].name in above}
    scheduled = {step.name for step in calendar.steps if step.schedule}
    return NamedJob(name, calendar, names, with_followers(calendar.steps, first, scheduled), publishes)
