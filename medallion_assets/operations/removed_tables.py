"""Tables that had a contract at the last run, and have none now."""

from medallion_assets.layers.gold.database import refresh_gold_database
from medallion_assets.runtime.words import table_is_removed
from medallion_assets.runtime.workspace import Workspace
from medallion_resources.lake_format import GOLD_DATABASE

_NOTE = "state/tables"


def removed_tables(workspace: Workspace) -> list[str]:
    """A sentence for each, once. They leave gold.duckdb here if no product is left whose step would see to that."""
    store, project = workspace.lake.store, workspace.project
    if not project.products and store.exists(GOLD_DATABASE):
        refresh_gold_database(workspace)
    now = {source.name for source in project.sources} | project.models.keys()
    before = set((store.read(_NOTE) or b"").decode(errors="replace").split())
    if before != now and workspace.lake.warehouse.exists:
        store.write(_NOTE, "\n".join(sorted(now)))
    return [table_is_removed(name) for name in sorted(before - now)]
