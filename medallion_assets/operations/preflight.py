"""All that can be found wrong before anything is written."""

from collections.abc import Collection
from functools import partial

import duckdb

from medallion_assets.contract import restricted
from medallion_assets.contract.links import named_in
from medallion_assets.contract.model_tables import ModelTable
from medallion_assets.contract.source_tables import Source
from medallion_assets.decode.avro.resolution import check_avro_schema
from medallion_assets.decode.splitter import Splitter
from medallion_assets.lake.table import Table
from medallion_assets.layers.bronze.feeds import feeds_of
from medallion_assets.layers.derived.trial import try_model, try_result
from medallion_assets.layers.steps import steps_of
from medallion_assets.operations.timetable import check_schedules
from medallion_assets.runtime import token_keys, user_code
from medallion_assets.runtime.declared_checks import query_check
from medallion_assets.runtime.trials import Trial, try_all
from medallion_assets.runtime.workspace import Workspace
from medallion_resources import duck
from medallion_resources.errors import ContractError


def preflight(workspace: Workspace, tables: Collection[str] | None = None) -> None:
    """Raises ContractError with every problem found, a line each, but for those of `check_split_columns`.

    `tables` are those to try, where the others are known to have passed as they are.
    """
    project = workspace.project
    check_schedules(project)
    tables = project.tables if tables is None else tables
    trials = [*_code_trials(workspace, tables), *_lake_trials(workspace, tables)]
    try_all(project, trials, (restricted.SplitColumnError,))
    if any(source.uses_tokens for source in project.sources):
        token_keys.checked_key(workspace)


def check_all(workspace: Workspace, *, with_lake: bool) -> None:
    """All that a run would refuse or block whatever its data. No key is asked for, so that it can run in CI."""
    project = workspace.project
    check_schedules(project)
    results = [(model.path, partial(try_result, project, model)) for model in project.models.values()]
    try_all(
        project,
        [*_code_trials(workspace, project.tables), *(_lake_trials(workspace, project.tables) if with_lake else ())],
    )
    try_all(project, results)


def check_code(workspace: Workspace) -> None:
    """The part that needs no lake: split functions, readers, models and checks."""
    check_schedules(workspace.project)
    try_all(workspace.project, _code_trials(workspace, workspace.project.tables))


def check_fit(workspace: Workspace, tables: Collection[str]) -> None:
    """The part that sets these tables' contracts against what the lake holds and has promised."""
    try_all(workspace.project, _lake_trials(workspace, tables))


def _lake_trials(workspace: Workspace, tables: Collection[str]) -> list[Trial]:
    steps = [step for step in steps_of(workspace.project) if any(spec.name in tables for spec in step.tables)]
    return [(step.path, partial(step.check_fit, workspace)) for step in steps]


def _code_trials(workspace: Workspace, tables: Collection[str]) -> list[Trial]:
    project = workspace.project
    sources = [source for source in project.sources if any(spec.name in tables for spec in source.tables)]
    models = [model for name, model in project.models.items() if name in tables]
    owners: list[Source | ModelTable] = [*sources, *models]
    return [
        *((source.path, partial(_try_source, workspace, source)) for source in sources),
        *((model.path, partial(try_model, project, model)) for model in models),
        *((owner.path, partial(_try_checks, workspace, owner)) for owner in owners),
    ]


def _try_source(workspace: Workspace, source: Source) -> None:
    for feed in feeds_of(workspace, source):
        feed.check_settings()
    if source.avro_schema is not None:
        check_avro_schema(source)
    if source.split:
        user_code.check_arguments(source.split, 1, Splitter(source).mapping_tables)


def _try_checks(workspace: Workspace, owner: Source | ModelTable) -> None:
    tables = workspace.project.tables
    inputs = {name: read.table for name, read in owner.contract.inputs.items()} if isinstance(owner, ModelTable) else {}
    for name, check in owner.contract.checks.items():
        read = {owner.name, *inputs.values(), *named_in(check.sql, tables)}
        views = {each: Table(tables[each], None, workspace.lake.warehouse.io).view for each in read}
        try:
            query_check(name, check, views, {**inputs, tables[owner.name].short_name: owner.name})
        except duckdb.Error as error:
            where = f" at line {line} of its SQL" if (line := duck.line_of(error)) else ""
            raise ContractError(
                f"the check {name} fails{where}: {duck.explain(error, quote_data=True).rstrip('.!?')}. Fix its SQL."
            ) from None
