"""Models' tables that held the person only in the past, as when their order was deleted at the source.

Building such a table again changes nothing. A model may rename, compute or join any column, so no search can tell whose
an earlier row was: any that the table no longer has counts as theirs.
"""

import datetime as dt
from collections.abc import Iterator

import polars as pl

from medallion_assets.contract.model_tables import ModelTable
from medallion_assets.lake.deletes import unmarked
from medallion_assets.lake.diff import fingerprint
from medallion_assets.lake.table import FILE_ROWS, Table
from medallion_assets.lake.view import View
from medallion_assets.operations.erase.plan import Plan


def held_earlier(plan: Plan, model: ModelTable) -> bool:
    """Whether the files that it has stored since the person's first record hold more than its present rows."""
    table = plan.workspace.lake.as_stored(model.spec)
    if table.snapshot is None or plan.since is None:
        return False
    try:
        return any(_holds_more(view, table.view) for view in _stored_since(table, plan.since))
    except (OSError, pl.exceptions.PolarsError):
        return True  # a snapshot that has lost a file is of no use, and its other files may hold them


def _holds_more(earlier: View, present: View) -> bool:
    columns = earlier.spec.schema
    if any(present.spec.schema.get(name) != kind for name, kind in columns.items()):
        return True
    if earlier.with_dropped_columns().files:
        return True  # the first snapshot with that file no longer shows those columns
    replaced = earlier.without(present)
    if not replaced.files:
        return False
    whole_row = fingerprint(columns.names())
    rows = replaced.scan().select(whole_row).unique().collect()
    kept = present.scan().select(whole_row).join(rows.lazy(), on="_fingerprint", how="semi").unique()
    return kept.collect(engine="streaming").height < rows.height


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
