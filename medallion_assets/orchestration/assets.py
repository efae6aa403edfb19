"""One Dagster step for each step of the engine."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Protocol

import dagster as dg

from medallion_assets.contract.days import Day, day_text, parse_day, region_of
from medallion_assets.contract.project import Project
from medallion_assets.layers.steps import Step
from medallion_assets.operations.certify import certify_complete_days, stalled_streams
from medallion_assets.operations.preflight import check_fit
from medallion_assets.orchestration import specs
from medallion_assets.orchestration.calendars import Calendar
from medallion_assets.orchestration.dagster_internals import give_partition
from medallion_assets.orchestration.events import Event, Reporter
from medallion_assets.orchestration.resources import TABLES, WORKSPACE_KEYS, workspace_of
from medallion_assets.orchestration.table_record import CATCH_UP_TAG as CATCH_UP_TAG
from medallion_assets.runtime.outcome import Outcome
from medallion_assets.runtime.workspace import Workspace
from medallion_resources.errors import MedallionError

# Which products a run certifies once they are up to date: those that have a schedule, those that have none, or all.
# A publish job's tag names its products, with spaces between them, each after `product=`.
CERTIFY_TAG, SCHEDULED, UNSCHEDULED, ALL = "medallion/certify", "scheduled", "unscheduled", "all"


class Watcher(Protocol):
    """Follows a run from inside its process."""

    has_checked_fit: bool  # of all contracts with the lake, before the run

    def progressed(self, step: Step, text: str) -> None: ...

    def finished(self, step: Step, result: Outcome | MedallionError) -> None: ...


def keys_of(steps: Iterable[Step]) -> list[dg.AssetKey]:
    return [specs.asset_key(table.name) for step in steps for table in step.tables]


def step_assets(
    project: Project,
    step: Step,
    place: int,
    calendar: Calendar,
    job_tags: Mapping[str, Mapping[str, str]],
    watcher: Watcher | None = None,
    only: Collection[str] | None = None,
) -> dg.AssetsDefinition:
    """`job_tags` say what each job is for. With `only`, the step's other tables get no asset."""
    partitions, for_ui = calendar.partitions, watcher is None
    tables = [table for table in step.tables if only is None or table.name in only]
    assets = [specs.asset_spec(project, each, step.reads[each.name], partitions, for_ui=for_ui) for each in tables]

    @dg.multi_asset(
        name=step.name,
        specs=[asset.with_io_manager_key(TABLES) for asset in assets],
        check_specs=[check for table in tables for check in specs.check_specs(table, partitions)],
        can_subset=True,
        backfill_policy=dg.BackfillPolicy.single_run(),
        required_resource_keys=WORKSPACE_KEYS,
        # A table does not lie below those that it refers to, but its check is truer after them.
        op_tags={"dagster/priority": str(-place)},
    )
    def body(context: dg.AssetExecutionContext) -> Iterator[Event]:
        def say(text: str) -> None:
            if watcher:
                watcher.progressed(step, text)

        say("")
        tags, workspace = _tags_of(context, job_tags), None
        selected = [table for table in tables if specs.asset_key(table.name) in context.selected_asset_keys]
        has_days = any(table.partition for table in selected)
        try:
            workspace = replace(workspace_of(project, context.resources, say), run_id=context.run.run_id)
            asked = _asked_days(context, calendar, is_catch_up=CATCH_UP_TAG in tags) if has_days else []
            rebuild = {table.name: asked if table.partition else [None] for table in selected}
            if not (watcher and watcher.has_checked_fit):
                _check_fit(workspace, step)
            outcome = step.run(workspace, {} if tags.get(CATCH_UP_TAG) else rebuild)
            if watcher:
                watcher.finished(step, outcome)
            for sentence in (*outcome.refused, *outcome.notes):
                context.log.warning(sentence)
            if not outcome.blocked:
                outcome.notes += _certify(context, workspace, step, tags)
            reporter = Reporter(context, workspace, calendar, step)
            yield from reporter.events(outcome, asked, is_rebuild=not tags.get(CATCH_UP_TAG))
        except MedallionError as error:
            if watcher:
                watcher.finished(step, error)
            if workspace:
                Reporter(context, workspace, calendar, step).report_failure()
            raise dg.Failure(str(error)) from None
        if outcome.blocked:
            reporter.report_failure()
            raise dg.Failure(_blocked_by(outcome), allow_retries=False)

    return body


def _tags_of(context: dg.AssetExecutionContext, job_tags: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
    """The UI launches a job without its tags. They are stored too, since sensors go by them."""
    tags = context.run.tags
    if missing := {key: value for key, value in job_tags.get(context.job_name, {}).items() if key not in tags}:
        context.instance.add_run_tags(context.run.run_id, missing)
    return {**tags, **missing}


def _check_fit(workspace: Workspace, step: Step) -> None:
    try:
        check_fit(workspace, [table.name for table in step.tables])
    except MedallionError as error:
        step.note_error(workspace, error)
        raise


def _asked_days(context: dg.AssetExecutionContext, calendar: Calendar, *, is_catch_up: bool) -> list[Day]:
    if context.has_partition_key:
        return [parse_day(context.partition_key)]
    if context.has_partition_key_range:
        return [parse_day(key) for key in context.partition_keys]
    if not is_catch_up:
        raise MedallionError("The run names no partition. Launch it for the days to build again.")
    give_partition(context, calendar.partitions, calendar.key())
    return [parse_day(calendar.key())]


def _certify(
    context: dg.AssetExecutionContext, workspace: Workspace, step: Step, tags: Mapping[str, str]
) -> Iterator[str]:
    for product in workspace.project.products:
        kinds = {ALL, SCHEDULED if product.contract.schedule else UNSCHEDULED, f"product={product.name}"}
        wanted = not kinds.isdisjoint(tags.get(CERTIFY_TAG, "").split())
        if wanted and product.tables[0].name == step.tables[0].name:
            days = certify_complete_days(workspace, product)
            last_days = {region_of(day): day for day in days}.values()
            through = ", ".join(day_text(day).replace("|", " in ") for day in last_days)
            news = f"is certified through {through}" if days else "has no further day that is complete"
            if stalled := stalled_streams(workspace, product):
                news += (
                    f". A day that has ended stays open until {', '.join(stalled)} shows a later time. If nothing "
                    f"more will come for it, use `medallion certify {product.name} --through DAY --by NAME`"
                )
            context.log.info(f"{product.name} {news}.")
            yield f"{product.name} {news}."


def _blocked_by(outcome: Outcome) -> str:
    """Alerts quote this, so it has no keys."""
    sentences = [f"{name} waits, {each.reason}: {each.message}." for name, each in outcome.blocking if each.reason]
    if checks := {f"{name} {each.check}": None for name, each in outcome.blocking if not each.reason}:
        sentences.append(
            f"Blocked by {', '.join(checks)}, so the last good rows stay. "
            "The check's result says what is wrong, and what to do."
        )
    return " ".join(sentences)
