"""Keying the stored file names that give an email address away.

They are from lake format 1, or from before their source had subjects.
"""

import contextlib
import json
import posixpath
from collections.abc import Mapping
from typing import Any

import polars as pl

from medallion_assets.contract.source_tables import Source
from medallion_assets.contract.spec import TableSpec
from medallion_assets.lake import progress, refs, sweep
from medallion_assets.lake.lake import Lake
from medallion_assets.lake.progress import Progress
from medallion_assets.lake.table import Table
from medallion_assets.layers.bronze.feeds.landing import file_names
from medallion_assets.layers.bronze.feeds.landing.file_marks import FileMarks, names_in_any_snapshot
from medallion_assets.layers.bronze.progress import PULLED
from medallion_assets.runtime.chunks import CHUNK_ROWS, CHUNK_STORED_BYTES
from medallion_assets.runtime.workspace import Workspace


def rename_files(workspace: Workspace, source: Source) -> bool:
    """Whether there were any. The caller holds the locks of Bronze and Silver, and sweeps the old files afterwards."""
    lake = workspace.lake
    if not file_names.hides_addresses(workspace.project, source) or not (old := _telling_names(lake, source)):
        return False
    key = file_names.key_for_writing(workspace)
    names = {name: file_names.keyed(name, key) for name in old}
    # Bronze goes last, since its snapshots say what is left to do.
    for spec in (source.quarantine, source.current, source.bronze):
        if lake.table(spec).snapshot:
            _rename_in(lake, spec, names)
    lake.store.delete(lake.store.names_starting(f"state/{source.bronze.name}."))
    return True


def landing_files(workspace: Workspace, source: Source, records: pl.DataFrame) -> list[str]:
    """The addresses of the files that these Bronze records came in, under their real names."""
    listed = (file.name for file in workspace.landing.files(source.source, source.table))
    known = FileMarks(workspace.lake.table(source.bronze)).by_name
    real = {stored: name for name, stored in file_names.stored_names(workspace, source, listed, known).items()}
    folder = workspace.landing.address(source.source, source.table).rstrip("/")
    names = records["_landing_file"].drop_nulls().unique().sort()
    return [f"{folder}/{real.get(name, name)}" for name in names if name != PULLED]


def _telling_names(lake: Lake, source: Source) -> set[str]:
    bronze = lake.table(source.bronze)
    marks = FileMarks(bronze)
    now = (*marks.by_name, *marks.progress.awaited)
    if not any("email-" in name or file_names.gives_address_away(name) for name in now):
        return set()
    return set(filter(file_names.gives_address_away, names_in_any_snapshot(bronze)))


def _rename_in(lake: Lake, spec: TableSpec, names: Mapping[str, str]) -> None:
    with lake.writing(spec) as table:
        view, old = table.view, _whole_progress(table).model_dump(mode="json")
        if "_landing_file" in spec.by_name:
            is_old = pl.col("_landing_file").is_in(list(names))
            for part in view.files_of(view.scan(with_path=True).filter(is_old)).in_parts(
                CHUNK_ROWS, CHUNK_STORED_BYTES
            ):
                rows = _with_kept_files_renamed(lake, part.read(), names)
                view = view.without(part).plus(table.write(rows.with_columns(pl.col("_landing_file").replace(names))))
        new = _renamed(old, names)
        if view.paths != table.view.paths or new != old:
            table = table.commit(view, Progress.model_validate(new))
        elif not _had_names(table, names):
            return
    _forget_earlier_states(lake, table)


def _whole_progress(table: Table) -> Progress:
    """With the marks that Bronze keeps in parts. Its next run moves them to a new one."""
    if not table.progress().part_files:
        return table.progress()
    marks = FileMarks(table)
    return marks.progress.model_copy(update={"files": marks.by_name, "part_files": None})


def _renamed(value: Any, names: Mapping[str, str]) -> Any:
    """Wherever in a table's progress a name stands."""
    if isinstance(value, dict):
        return {names.get(key, key): _renamed(each, names) for key, each in value.items()}
    if isinstance(value, list):
        return [_renamed(each, names) for each in value]
    return names.get(value, value) if isinstance(value, str) else value


def _had_names(table: Table, names: Mapping[str, str]) -> bool:
    """Whether an earlier snapshot may have, after an attempt that was cut short."""
    if "_landing_file" in table.spec.by_name:
        return True
    texts = (progress.load(each, table.stored) or "{}" for each in table.stored.snapshots())
    return any(_renamed(then, names) != then for then in map(json.loads, texts))


def _with_kept_files_renamed(lake: Lake, rows: pl.DataFrame, names: Mapping[str, str]) -> pl.DataFrame:
    if "_kept_file" not in rows:
        return rows
    copies = {}
    for name, kept in rows.select("_landing_file", "_kept_file").drop_nulls().unique().iter_rows():
        if posixpath.basename(names.get(name, name)) != posixpath.basename(name):
            copies[kept] = f"{posixpath.dirname(kept)}/renamed{name.removeprefix(file_names.ENDING.sub('', name, 1))}"
            with contextlib.suppress(FileNotFoundError), lake.store.fetched(kept) as path:
                lake.store.put(copies[kept], path)
    return rows.with_columns(pl.col("_kept_file").replace(copies))


def _forget_earlier_states(lake: Lake, table: Table) -> None:
    name, metadata = table.spec.name, table.stored.metadata
    named = {ref.snapshot_id for tag, ref in metadata.refs.items() if not tag.startswith(refs.DAY)}
    sweep.expire(lake, name, {snapshot.snapshot_id for snapshot in metadata.snapshots} - named)
    # Earlier metadata files hold those snapshots' progress.
    earlier = lake.table(table.spec).stored.metadata.metadata_log
    lake.store.delete(filter(None, (lake.store.name_of(entry.metadata_file) for entry in earlier)))
