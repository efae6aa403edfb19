"""All that can be found wrong before anything is written."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import duckdb

from medallion_assets.contract.links import named_in
from medallion_assets.contract.model_tables import ModelTable
from medallion_assets.contract.project import Project
from medallion_assets.contract.source_tables import Source
from medallion_assets.lake.table import Table
from medallion_assets.layers import user_code
from medallion_assets.layers.declared_checks import query_check
from medallion_assets.layers.derived.runner import run_model
from medallion_assets.layers.silver import tokens
from medallion_assets.layers.silver.splitter import Splitter
from medallion_assets.layers.workspace import Workspace
from medallion_resources import duck
from medallion_resources.errors import ContractError, MedallionError


def preflight(workspace: Workspace) -> None:
    """Raises ContractError with every problem found, a line each."""
    project, problems = workspace.project, []

    @contextlib.contextmanager
    def about(path: Path) -> Iterator[None]:
        try:
            yield
        except ContractError as error:
            problems.append(f"{project.label(path)}: {error}")

    owners: list[Source | ModelTable] = [*project.sources, *project.models.values()]
    for owner in owners:
        with about(owner.path):
            if isinstance(owner, Source):
                _try_split(owner)
            else:
                _try_model(project, owner)
            _try_checks(workspace, owner)
            for spec in owner.tables if isinstance(owner, Source) else (owner.spec,):
                _fits_stored_table(workspace, workspace.lake.table(spec))
    if problems:
        raise ContractError("\n".join(problems))
    if any(source.uses_tokens for source in project.sources):
        tokens.checked_key(workspace)


def _try_split(source: Source) -> None:
    if source.split:
        user_code.check_arguments(source.split, 1, Splitter(source).mapping_tables)


def _try_model(project: Project, model: ModelTable) -> None:
    """With no rows, which shows up unknown names."""
    specs = {name: project.tables[read.table] for name, read in model.contract.inputs.items()}
    if not model.code.is_sql:
        user_code.check_arguments(model.code, 0, specs)
    try:
        run_model(model.code, {name: spec.empty().select(spec.model_columns) for name, spec in specs.items()})
    except ContractError:
        raise
    except MedallionError:
        return  # a model may rightly need rows


def _try_checks(workspace: Workspace, owner: Source | ModelTable) -> None:
    tables = workspace.project.tables
    inputs = {name: read.table for name, read in owner.contract.inputs.items()} if isinstance(owner, ModelTable) else {}
    for name, check in owner.contract.checks.items():
        read = {owner.name, *inputs.values(), *named_in(check.sql, tables)}
        views = {each: Table(tables[each], None, workspace.lake.warehouse.io).view for each in read}
        try:
            query_check(name, check, views, {tables[owner.name].short_name: owner.name, **inputs})
        except duckdb.Error as error:
            raise ContractError(
                f"the check {name} fails: {duck.explain(error, quote_data=True)}. Mend its SQL."
            ) from None


def _fits_stored_table(workspace: Workspace, table: Table) -> None:
    if table.exists:
        workspace.lake.require_own(table.stored)
        _ = table.pending_evolution
