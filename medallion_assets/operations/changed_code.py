"""Rows that come from code or reference files that have since changed. Only a replay makes them again."""

from collections.abc import Collection, Iterator

import polars as pl

from medallion_assets.lake.table import Table
from medallion_assets.layers.derived.progress import ModelProgress
from medallion_assets.layers.derived.review import live_model
from medallion_assets.layers.enriched.history import rows_from_revised_sources
from medallion_assets.runtime import token_keys
from medallion_assets.runtime.words import counted
from medallion_assets.runtime.workspace import Workspace


def changes_not_applied(workspace: Workspace, tables: Collection[str] | None = None) -> Iterator[str]:
    """A sentence for each table, or each of these, with the command that applies them."""
    project = workspace.project
    tables = project.tables if tables is None else tables
    for name, rows in older_code(workspace, tables).items():
        model = project.models.get(name)
        if model and live_model(workspace, model).model is not model:
            continue  # its step has said so
        made_by = model.code.reference if model else project.label(project.source_of[name].path)
        yield (
            f"{name} has {counted(rows, 'row')} from an earlier version of {made_by}. "
            f"To apply the present one: medallion replay start {name}"
        )
    for model in (model for model in project.enriched if model.name in tables):
        for source, rows in rows_from_revised_sources(workspace.lake, model).items():
            files = ", ".join(model.sources[source].files)
            yield (
                f"{model.name} has {counted(rows, 'row')} from an earlier version of {files}. "
                f"To apply the present one: medallion replay start {model.name} --refresh-sources"
            )


def older_code(workspace: Workspace, tables: Collection[str] | None = None) -> dict[str, int]:
    """How many rows of each table, or each of these, were made by other code than the contract has now."""
    project, lake, counts = workspace.project, workspace.lake, {}
    tables = project.tables if tables is None else tables
    for source in (source for source in project.sources if source.name in tables):
        key_id = token_keys.recorded_id(lake) if source.uses_tokens else None
        counts[source.name] = rows_without(lake.as_stored(source.current), "_splitter", source.splitter(key_id).digest)
    for name, model in project.models.items():
        if name not in tables:
            continue
        table = lake.as_stored(model.spec)
        if model.is_enriched:
            counts[name] = rows_without(table, "_operator", model.recipe.digest)
        elif days := table.progress_as(ModelProgress).held_for_code:
            counts[name] = sum(rows for day, rows in table.view.rows_by_day().items() if str(day) in days)
    return {name: rows for name, rows in counts.items() if rows}


def rows_without(table: Table, column: str, digest: str) -> int:
    """Only a file that mixes digests is opened."""
    view = table.view
    others = view.where(lambda file: view.bounds(file, column) != (digest, digest))
    mixed = others.between(column, digest, digest)
    return others.without(mixed).rows + int(mixed.scan().select((pl.col(column) != digest).sum()).collect().item())
