"""Models' tables that held the person only in the past, as when their order was deleted at the source.

Building such a table again changes nothing, and without a subject column the search cannot tell the person in it.
"""

import datetime as dt
from collections.abc import Iterator

import polars as pl

from medallion_assets.contract.model_tables import ModelTable
from medallion_assets.lake.deletes import unmarked
from medallion_assets.lake.table import FILE_ROWS, Table
from medallion_assets.lake.view import View
from medallion_assets.operations.erase.plan import Plan


def held_earlier(plan: Plan, model: ModelTable) -> bool:
    """Whether its stored files have a key or a text of the person's Silver rows that its present rows lack."""
    table = plan.workspace.lake.as_stored(model.spec)
    if table.snapshot is None or plan.since is None:
        return False
    gone = []
    for theirs in _copied_values(plan, table):
        present = table.view.matching(theirs).select(theirs.columns).unique().collect()
        if (missing := theirs.join(present, on=theirs.columns, how="anti")).height:
            gone.append(missing)
    try:
        return bool(gone) and any(_has_any(view, gone) for view in _stored_since(table, plan.since))
    except (OSError, pl.exceptions.PolarsError):
        return True  # a snapshot that has lost a file is of no use, and its other files may hold them


def _copied_values(plan: Plan, table: Table) -> Iterator[pl.DataFrame]:
    """For each key and text column that the table shares with a source above it."""
    workspace, ours = plan.workspace, table.spec.schema
    above = workspace.project.tables_above([table.spec.name])
    for source in plan.sources:
        if above.isdisjoint(spec.name for spec in source.silver_tables):
            continue
        applied = workspace.lake.table(source.history or source.current).view
        shared = [name for name in source.contract.columns if ours.get(name) == applied.spec.schema[name]]
        groups = [[name] for name in shared if ours[name] == pl.String]
        if source.contract.key and set(source.contract.key) <= set(shared):
            groups.append(list(source.contract.key))
        if groups:
            rows = applied.matching(plan.owned[source.name].records).select(shared).collect()
            yield from (rows.select(names).drop_nulls().unique() for names in groups)


def _stored_since(table: Table, since: dt.datetime) -> Iterator[View]:
    """Each data file of those snapshots once, with its deleted rows."""
    seen: set[str] = set()
    for snapshot in table.stored.snapshots():
        if snapshot.timestamp_ms >= int(since.timestamp() * 1000):
            view = Table.as_stored(table.spec, table.stored, snapshot).view
            view = view.of(unmarked(file) for file in view.files if file.file_path not in seen)
            seen |= view.paths
            yield from view.in_parts(FILE_ROWS)


def _has_any(view: View, wanted: list[pl.DataFrame]) -> bool:
    stored = (values for values in wanted if set(values.columns) <= view.spec.by_name.keys())
    return any(view.matching(values).select(pl.len()).collect().item() for values in stored)
