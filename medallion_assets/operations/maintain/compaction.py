"""Merging small files, and folding deletes in. The rows and the progress stay, so nothing below is rebuilt."""

import datetime as dt
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import chain

from pyiceberg.manifest import DataFile

from medallion_assets.contract.source_columns import IDENTITY
from medallion_assets.lake.deletes import deletes_of, first_marked_on, live_rows
from medallion_assets.lake.lake import Lake
from medallion_assets.lake.ledger import ENTRIES_PER_FILE
from medallion_assets.lake.snapshots import small_manifests
from medallion_assets.lake.table import Table
from medallion_assets.lake.view import View
from medallion_assets.runtime import tasks
from medallion_assets.runtime.chunks import CHUNK_ROWS, CHUNK_STORED_BYTES

# Silver decodes a whole Bronze file at a time, and rewrites a whole file of current rows once enough are deleted.
_BRONZE_TARGET = (CHUNK_ROWS, CHUNK_STORED_BYTES)
_TARGET = (250_000, 32 << 20)
_SMALL_MANIFESTS = 4
_DUE_SHARE, _DUE_AFTER = 0.05, dt.timedelta(days=7)


def with_few_recent_deletes(view: View, now: dt.datetime) -> View:
    """The files not yet worth writing again. Deleted rows are part of the past that `keep_snapshots` bounds."""
    due_since = (now - min(_DUE_AFTER, view.spec.keep_snapshots)).astimezone(dt.UTC).date()

    def may_wait(file: DataFile) -> bool:
        if (deletes := deletes_of(file)) is None:
            return False
        is_few = deletes.record_count < _DUE_SHARE * file.record_count
        return is_few and first_marked_on(deletes.file_path) > due_since

    return view.where(may_wait)


def groups_to_merge(view: View, through_batch: int | None) -> list[View]:
    """Neighbours within a partition, and each file with deletes. None holds a batch above `through_batch`."""
    spec = view.spec
    if spec.layer in ("enriched", "gold"):
        # A model writes a day whole, unless it changes single rows.
        view = view.on_days(view.with_deletes().by_day().keys())
    if through_batch is not None:
        view = view.without(view.between("_batch", through_batch + 1, None))
    if spec.layer == "ledger":
        view = view.where(lambda file: file.record_count >= ENTRIES_PER_FILE)
    rows, size = _BRONZE_TARGET if spec.layer == "bronze" else _TARGET
    partitions = defaultdict(list)
    for file in view.files:
        is_small = 2 * live_rows(file) < rows and 2 * file.file_size_in_bytes < size
        if not is_small and deletes_of(file) is None:
            continue
        partitions[tuple(file.partition[n] for n in range(len(file.partition)))].append(file)
    parts = (part for files in partitions.values() for part in _in_order(view.of(files)).in_parts(rows, size))
    return [part for part in parts if len(part.files) > 1 or part.with_deletes().files]


def merged(lake: Lake, table: Table, groups: list[View], key: list[str]) -> Iterator[DataFile]:
    """Sorted as the table's writer sorts. `key` is that of its source: history is searched by it."""
    without_key = [*key, *IDENTITY] if table.spec.layer == "silver" else IDENTITY
    order = [name for name in table.spec.row_names or without_key if name in table.spec.by_name]
    compact = partial(_compact, table, order)
    return chain.from_iterable(tasks.each(lake, compact, [group.files for group in groups], threads=1))


def _compact(table: Table, order: list[str], files: tuple[DataFile, ...]) -> list[DataFile]:
    rows = table.view.of(files).read()
    return table.write(rows.sort(order, maintain_order=True) if order else rows)


def has_scattered_manifests(table: Table) -> bool:
    return table.snapshot is not None and small_manifests(table.snapshot.manifests(table.io)) > _SMALL_MANIFESTS


def _in_order(view: View) -> View:
    """So that each merged file covers a narrow range, and a search can still rule it out."""
    lead = next(iter([*view.spec.sort_by, *view.spec.row_names, "_batch"]))
    if lead not in view.spec.by_name:
        return view
    bounds = {file.file_path: view.bounds(file, lead) for file in view.files}
    if not all(bounds.values()):
        return view
    return view.of(sorted(view.files, key=lambda file: bounds[file.file_path] or ()))
