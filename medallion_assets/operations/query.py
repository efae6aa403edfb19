"""The lake's tables as DuckDB views, for questions that gold.duckdb cannot answer."""

import duckdb

from medallion_assets.lake import releases
from medallion_assets.lake.ledger import LEDGER
from medallion_assets.lake.table import Table
from medallion_assets.lake.view import View
from medallion_assets.layers import sql
from medallion_assets.layers.workspace import Workspace


def add_lake_views(connection: duckdb.DuckDBPyConnection, workspace: Workspace, *, all_layers: bool) -> None:
    """Gold is as its latest releases have it, and every table as it is stored, whatever its contract says by now."""
    lake, views = workspace.lake, dict[str, View]()
    for spec in (*workspace.project.tables.values(), LEDGER) if all_layers else ():
        if spec.layer != "gold":
            stored = lake.load(spec.name)
            views[spec.name] = (Table.as_stored(spec, stored, None) if stored else lake.table(spec)).view
    views |= releases.views(lake, releases.current(lake, [product.name for product in workspace.project.products]))
    sql.add_views(connection, views, {})
