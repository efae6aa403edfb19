"""What was known at the end of a day: Silver by its batches' days, and Gold by its releases."""

import datetime as dt
import re

import duckdb
import polars as pl

from medallion_assets.contract.source_tables import Source
from medallion_assets.lake import releases
from medallion_assets.lake.table import Table
from medallion_assets.layers import sql
from medallion_assets.layers.bronze.deliveries import live_batches
from medallion_assets.layers.silver import order
from medallion_assets.layers.silver.merge_extracts import latest_versions, present
from medallion_assets.layers.silver.splitter import Splitter, is_unavailable
from medallion_assets.layers.workspace import Workspace
from medallion_resources import duck
from medallion_resources.errors import UsageError


def add_views_as_of(connection: duckdb.DuckDBPyConnection, workspace: Workspace, day: dt.date, query: str) -> None:
    """Only the tables whose names are in the query are worked out."""
    words = set(re.findall(r"\w+", query.lower()))
    named = [
        spec for spec in workspace.project.tables.values() if {spec.namespace.lower(), spec.short_name.lower()} <= words
    ]
    for spec in named:
        if source := workspace.project.source_of.get(spec.name):
            handle = f"as_of_{spec.name.replace('.', '__')}"
            connection.register(handle, _known(workspace, source, workspace.lake.table(spec), day).to_arrow())
            columns = ", ".join(
                f"{duck.identifier(c.name)}::{c.type.duckdb} as {duck.identifier(c.name)}" for c in spec.columns
            )
            connection.execute(f"create schema if not exists {duck.identifier(spec.namespace)}").fetchall()
            connection.execute(f"create view {duck.qualified(spec.name)} as select {columns} from {handle}").fetchall()
        elif spec.layer != "gold":
            raise UsageError(f"{spec.name} keeps no past states by day. Ask --as-of of its Silver inputs, or of Gold.")

    known = [release for release in releases.history(workspace.lake) if release.released_at.date() <= day]
    last = {name: release for release in known for name in release.tables}
    for name in {
        *(spec.name for spec in named if spec.layer == "gold"),
        *(name for name in last if set(name.lower().split(".")) <= words),
    }:
        if name not in last:
            raise UsageError(f"{name} had no release by the end of {day}. Ask for a later day.")
        if (table := releases.open_table(workspace.lake, last[name], name)) is None:
            raise UsageError(
                f"The release {last[name].id} of {name} is past its `keep_snapshots`. Ask for a later day."
            )
        sql.add_views(connection, {name: table.view}, {})


def _known(workspace: Workspace, source: Source, table: Table, day: dt.date) -> pl.DataFrame:
    # What lies above the current table's mark has not been audited.
    mark = workspace.lake.table(source.current).progress().inputs.get(source.bronze.name)
    by_then = pl.col("_batch") <= (mark.batch if mark else 0)
    records = workspace.lake.table(source.bronze).view.scan().filter(by_then & (pl.col("_batch_day") <= day))
    if table.spec.name != source.name or source.history is None:
        return table.view.scan().join(records.select("_batch").unique(), on="_batch", how="semi").collect()

    history, key = workspace.lake.table(source.history), source.contract.key
    changes = history.view.between("_batch_day", None, (day - dt.date(1970, 1, 1)).days).scan().filter(by_then)
    if source.contract.format == "debezium":
        names = {name: history.names_of(name) for name in source.contract.columns}
        rows = order.fold(
            order.in_log_order(changes.filter(pl.col("_op") != "t").collect(), key), key, order.Floor.of(changes), names
        )
        rows = rows.filter(~is_unavailable([name for name in names if source.contract.is_required(name)]))
    else:
        rows = latest_versions(changes.collect(), key)
    if source.contract.mode == "full":
        is_live = pl.col("_batch").is_in(live_batches(records))
        refused = (
            workspace.lake.table(source.quarantine).view.scan().filter(is_live).select("key").drop_nulls().collect()
        )
        kept = present(
            rows.select(key), changes.filter(is_live).select(key).collect(), refused["key"], Splitter(source).key_text
        )
        rows = rows.join(kept, on=key, how="semi")
    return rows.select(table.spec.schema.names())
