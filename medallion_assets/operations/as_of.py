"""What was known at the end of a day: Silver by its batches' days, and Gold by its releases."""

import datetime as dt
import functools
import re

import duckdb
import polars as pl

from medallion_assets.contract.source_tables import Source
from medallion_assets.contract.spec import TableSpec
from medallion_assets.lake import releases
from medallion_assets.lake.table import Table
from medallion_assets.layers.silver.stored import key_for_reading, stored_semantics
from medallion_assets.runtime import sql
from medallion_assets.runtime.workspace import Workspace
from medallion_resources import duck
from medallion_resources.errors import UsageError


def add_views_as_of(
    connection: duckdb.DuckDBPyConnection, workspace: Workspace, day: dt.date, query: str
) -> list[TableSpec]:
    """Only the tables whose names are in the query are worked out. Returns those, as they are shown."""
    words = set(re.findall(r"\w+", query.lower()))
    specs = workspace.project.tables.values()
    named = [spec for spec in specs if {spec.namespace.lower(), spec.short_name.lower()} <= words]
    shown = []
    for spec in named:
        if source := workspace.project.source_of.get(spec.name):
            handle = f"as_of_{spec.name.replace('.', '__')}"
            connection.register(handle, _known(workspace, source, workspace.lake.table(spec), day).to_arrow())
            columns = [f"{duck.identifier(c.name)}::{c.type.duckdb} as {duck.identifier(c.name)}" for c in spec.columns]
            sql.add_view(connection, spec.name, f"select {', '.join(columns)} from {handle}")
            shown.append(spec)
        elif spec.layer != "gold":
            raise UsageError(f"{spec.name} keeps no past states by day. Ask --as-of of its Silver inputs, or of Gold.")

    known = [release for release in releases.history(workspace.lake) if release.released_at.date() <= day]
    last = {name: release for release in known for name in release.published}
    released = {name for name in last if set(name.lower().split(".")) <= words}
    for name in released | {spec.name for spec in named if spec.layer == "gold"}:
        if name not in last:
            raise UsageError(f"{name} had no release by the end of {day}. Ask for a later day.")
        if (table := releases.open_table(workspace.lake, last[name], name)) is None:
            raise UsageError(
                f"The release {last[name].id} of {name} is past its `keep_snapshots`. Ask for a later day."
            )
        sql.add_views(connection, {name: table.view}, {})
        shown.append(table.spec)
    return shown


def _known(workspace: Workspace, source: Source, table: Table, day: dt.date) -> pl.DataFrame:
    """Silver is asked, not Bronze, whose old records `retain_rows` may have removed."""
    table_of = functools.cache(workspace.table)
    bronze, current = table_of(source.bronze.name), table_of(source.name)
    # What lies above the current table's mark has not been audited.
    audited = pl.col("_batch") <= current.progress().last_batch
    if source.history is None:
        by_then = audited & (pl.col("_ingested_at").dt.date() <= day)
    else:
        # Format 1 kept no batch day in the quarantine, whose rows last only as long as their records.
        later = bronze.view.scan().filter(pl.col("_batch_day") > day).select(pl.col("_batch").unique()).collect()
        by_then = audited & (pl.col("_batch_day") <= day).fill_null(~pl.col("_batch").is_in(later["_batch"].implode()))
    if table.spec.name != source.name:
        return table.view.scan().filter(by_then).collect()
    semantics = stored_semantics(workspace.lake, source, table_of, key_for_reading(workspace, source), by_then)
    return semantics.rows_on(day).select(table.spec.schema.names())
