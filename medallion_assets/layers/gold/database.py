"""Keeping gold.duckdb at the project's latest releases."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace

from medallion_assets.lake import gold_database, releases
from medallion_assets.lake.lake import Lake
from medallion_assets.runtime.parallel import meanwhile
from medallion_assets.runtime.workspace import Workspace
from medallion_resources.lake_format import GOLD_DATABASE


def refresh_gold_database(workspace: Workspace, *, purge: bool = False) -> None:
    """With `purge`, no deleted value stays in the file's bytes."""
    names = [product.name for product in workspace.project.products]
    gold_database.bring_up_to_date(workspace.lake, names, workspace.connect_duckdb, purge=purge)


@contextmanager
def refreshing_gold_database(workspace: Workspace) -> Iterator[None]:
    """After the block, unless that fails. DuckDB starts meanwhile, which takes longer than a small refresh does."""
    with ExitStack() as stack:
        with meanwhile(lambda: stack.enter_context(workspace.connect_duckdb())) as started:
            yield
        refresh_gold_database(replace(workspace, connect_duckdb=lambda: nullcontext(started.result())))


def lacks_release(lake: Lake, table: str) -> bool:
    """As after a crash between a release and its copy, or when the file was deleted."""
    file = lake.store.stat(GOLD_DATABASE)
    written = file.modified.timestamp() if file else 0
    for release in releases.latest(lake).values():
        later_seconds = release.released_at.timestamp() - written
        if table not in release.tables or later_seconds <= 0:
            continue
        # A bucket gives whole seconds, and two releases may come within one.
        if later_seconds > 1 or not gold_database.holds(lake, release):
            return True
    return False
