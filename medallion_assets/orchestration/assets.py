"""One Dagster step for each step of the engine."""

import datetime as dt
from collections.abc import Callable, Iterator
from typing import Protocol

import dagster as dg

from medallion_assets.contract.project import Project
from medallion_assets.lake.lake import Lake
from medallion_assets.layers.outcome import Outcome
from medallion_assets.layers.workspace import Workspace
from medallion_assets.operations.steps import Step
from medallion_assets.orchestration import specs
from medallion_assets.orchestration.events import Event, Reporter
from medallion_resources.errors import MedallionError

ICEBERG, LANDING, DUCKDB = "medallion_iceberg", "medallion_landing", "medallion_duckdb"
# A run with this tag takes in what is new, and rebuilds no partition just for being launched with it.
CATCH_UP_TAG = "medallion/catch_up"


class Watcher(Protocol):
    """Follows a run from inside its process."""

    def progressed(self, step: Step, text: str) -> None: ...

    def finished(self, step: Step, result: Outcome | MedallionError) -> None: ...


def step_assets(
    project: Project, step: Step, place: int, partitions: dg.DailyPartitionsDefinition, watcher: Watcher | None = None
) -> dg.AssetsDefinition:
    @dg.multi_asset(
        name=step.name,
        specs=[specs.asset_spec(project, table, step.reads[table.name], partitions) for table in step.tables],
        check_specs=[check for table in step.tables for check in specs.check_specs(table, partitions)],
        can_subset=True,
        backfill_policy=dg.BackfillPolicy.single_run(),
        required_resource_keys={ICEBERG, LANDING, DUCKDB},
        # A table does not lie below those that it refers to, but its check is truer after them.
        op_tags={"dagster/priority": str(-place)},
    )
    def body(context: dg.AssetExecutionContext) -> Iterator[Event]:
        def say(text: str) -> None:
            if watcher:
                watcher.progressed(step, text)

        asked = [dt.date.fromisoformat(key) for key in context.partition_keys]
        selected = [table.name for table in step.tables if specs.asset_key(table.name) in context.selected_asset_keys]
        say("")
        try:
            rebuild = {} if context.run.tags.get(CATCH_UP_TAG) else dict.fromkeys(selected, asked)
            outcome = step.run(workspace_of(project, context, say), rebuild)
        except MedallionError as error:
            if watcher:
                watcher.finished(step, error)
            raise dg.Failure(str(error)) from None
        if watcher:
            watcher.finished(step, outcome)
        for sentence in (*outcome.refused, *outcome.notes):
            context.log.warning(sentence)
        yield from Reporter(context, partitions.start.date(), asked, outcome).events()
        if outcome.blocked:
            # Reached only if the failed check was left out of the run.
            raise dg.Failure("A blocking check failed, so nothing was published. `medallion status` shows it.")

    return body


def workspace_of(project: Project, context: dg.AssetExecutionContext, say: Callable[[str], None]) -> Workspace:
    resources = context.resources
    lake = Lake(getattr(resources, ICEBERG).warehouse(), say)
    return Workspace(project, lake, getattr(resources, LANDING).landing(), getattr(resources, DUCKDB).get_connection)
