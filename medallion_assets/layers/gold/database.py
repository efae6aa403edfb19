"""Keeping gold.duckdb at the project's latest releases."""

from medallion_assets.lake import gold_database, releases
from medallion_assets.lake.lake import Lake
from medallion_assets.runtime.workspace import Workspace
from medallion_resources.lake_format import GOLD_DATABASE


def refresh_gold_database(workspace: Workspace, *, purge: bool = False) -> None:
    """With `purge`, no deleted value stays in the file's bytes."""
    names = [product.name for product in workspace.project.products]
    gold_database.bring_up_to_date(workspace.lake, names, workspace.connect_duckdb, purge=purge)


def lacks_release(lake: Lake, table: str) -> bool:
    """As after a crash between a release and its copy, or when the file was deleted."""
    file = lake.store.stat(GOLD_DATABASE)
    written = file.modified.timestamp() if file else 0
    latest = releases.latest(lake).values()
    return any(table in release.tables and release.released_at.timestamp() > written + 1 for release in latest)
