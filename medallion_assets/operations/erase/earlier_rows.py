"""Models' tables that held the person only in the past, as when their order was deleted at the source.

Building such a table again changes nothing, and without a subject column the search cannot tell the person in it.
"""

import datetime as dt
from collections.abc import Iterator

import polars as pl

from medallion_assets.contract.model_tables import ModelTable
from medallion_assets.contract.spec import StoredColumn, TableSpec
from medallion_assets.lake.deletes import unmarked
from medallion_assets.lake.table import FILE_ROWS, Table
from medallion_assets.lake.view import View
from medallion_assets.operations.erase.plan import Plan


def held_earlier(plan: Plan, model: ModelTable) -> bool:
    """Whether its stored files have a key or a text of the person's Silver rows that its present rows lack."""
    table = plan.workspace.lake.as_stored(model.spec)
    if table.snapshot is None or plan.since is None:
        return False
    gone: dict[tuple[StoredColumn, ...], list[pl.DataFrame]] = {}  # by the columns that a snapshot had
    try:
        for view in _stored_since(table, plan.since):
            columns = view.spec.columns
            if columns not in gone:
                gone[columns] = [_absent_from(table.view, each) for each in _copied_values(plan, view.spec)]
            if any(view.matching(values).select(pl.len()).collect().item() for values in gone[columns]):
                return True
            if view.with_dropped_columns().files:
                return True  # the first snapshot with that file no longer shows those columns
    except (OSError, pl.exceptions.PolarsError):
        return True  # a snapshot that has lost a file is of no use, and its other files may hold them
    return False


def _copied_values(plan: Plan, spec: TableSpec) -> Iterator[pl.DataFrame]:
    """For each key and text column that the table shares with a source above it."""
    workspace = plan.workspace
    above = workspace.project.tables_above([spec.name])
    for source in plan.sources:
        if above.isdisjoint(each.name for each in source.silver_tables):
            continue
        applied = workspace.lake.table(source.history or source.current).view
        shared = [name for name in source.contract.columns if spec.schema.get(name) == applied.spec.schema[name]]
        groups = [[name] for name in shared if spec.schema[name] == pl.String]
        if source.contract.key and set(source.contract.key) <= set(shared):
            groups.append(list(source.contract.key))
        if groups:
            rows = applied.matching(plan.owned[source.name].records).select(shared).collect()
            yield from (rows.select(names).drop_nulls().unique() for names in groups)


def _absent_from(view: View, values: pl.DataFrame) -> pl.DataFrame:
    if any(view.spec.schema.get(name) != kind for name, kind in values.schema.items()):
        return values
    return values.join(view.matching(values).select(values.columns).unique().collect(), on=values.columns, how="anti")


def _stored_since(table: Table, since: dt.datetime) -> Iterator[View]:
    """Each data file that came since then, with its deleted rows, as the first snapshot that has it reads it."""
    start_ms = int(since.timestamp() * 1000)
    snapshots = sorted(table.stored.snapshots(), key=lambda snapshot: snapshot.timestamp_ms)
    earlier = [snapshot for snapshot in snapshots if snapshot.timestamp_ms < start_ms]
    seen = Table.as_stored(table.spec, table.stored, earlier[-1]).view.paths if earlier else set()
    for snapshot in snapshots[len(earlier) :]:
        view = Table.as_stored(table.spec, table.stored, snapshot).view
        view = view.of(unmarked(file) for file in view.files if file.file_path not in seen)
        seen |= view.paths
        yield from view.in_parts(FILE_ROWS)
