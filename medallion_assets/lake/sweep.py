"""Forgetting for real: expiring snapshots, and finding the files of a table that nothing refers to."""

import contextlib
import datetime as dt
import itertools
from collections.abc import Collection, Iterable, Sequence
from posixpath import basename

import polars as pl
from pyiceberg.io import FileIO
from pyiceberg.manifest import DataFile, ManifestFile
from pyiceberg.table import Table as IcebergTable
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.update import TableUpdate

from medallion_assets.contract.spec import TableSpec
from medallion_assets.lake import history, progress
from medallion_assets.lake.catalog_checks import METADATA_SUFFIX, read_metadata, version_of
from medallion_assets.lake.lake import Lake
from medallion_assets.lake.manifest_reader import live_entries, manifests_in
from medallion_assets.lake.table import Table
from medallion_resources.errors import MedallionError
from medallion_resources.store import StoredFile

_KEPT_FILE = "_kept_file"
_PROGRESS_TO_COMMIT = dt.timedelta(minutes=1)  # a snapshot's progress file is written just before it


def expire(lake: Lake, name: str, snapshot_ids: Collection[int], known_refs: Collection[str] | None = None) -> None:
    """With the tags that name them, unless one is newer than `known_refs`. Their files stay until they are swept."""

    def removal(now: TableMetadata) -> list[TableUpdate]:
        new_refs = [] if known_refs is None else [ref for each, ref in now.refs.items() if each not in known_refs]
        wanted = {ref.snapshot_id for ref in new_refs}
        there = {snapshot.snapshot_id for snapshot in now.snapshots}.intersection(snapshot_ids) - wanted
        return history.removal(now, there)

    if snapshot_ids:
        lake.change_refs(name, removal)


def delete_unreferenced(lake: Lake, name: str) -> list[StoredFile]:
    """At once, whoever is reading. The caller keeps out the writers of all of the table's branches."""
    stored = lake.load(name)
    garbage = unreferenced(lake, name, files_of(lake, stored))[0] if stored else []
    delete(lake, garbage)
    return garbage


def delete(lake: Lake, garbage: Sequence[StoredFile]) -> None:
    # Recovery may take a metadata file that never landed, so it goes before the files that it names.
    for is_metadata in (True, False):
        lake.store.delete(file.name for file in garbage if file.name.endswith(METADATA_SUFFIX) == is_metadata)


def files_of(lake: Lake, stored: IcebergTable) -> list[StoredFile]:
    lake.require_own(stored)
    folder = lake.store.name_of(stored.location())
    return [file for part in ("data", "metadata", "files") for file in lake.store.list(f"{folder}/{part}") if folder]


def unreferenced(
    lake: Lake,
    name: str,
    listed: Sequence[StoredFile],
    read_since: dt.datetime | None = None,
    expiring: Collection[int] = (),
) -> tuple[list[StoredFile], list[StoredFile]]:
    """Of these files: those that can go, and those that only a reader who began after `read_since` may still need.

    Every writer that was at work when they were listed must have ended. `expiring` snapshots count as gone.
    """
    # A tag is set without the writer's lock, and its metadata file is there before the catalog names it.
    with lake.lock(f"commit.{name}"):
        pass
    if (stored := lake.load(name)) is None:
        return [], []
    snapshots = [snapshot for snapshot in stored.snapshots() if snapshot.snapshot_id not in expiring]
    used = _Used(stored.io)
    used.add(
        stored.metadata_location,
        "version-hint.text",
        *(entry.metadata_file for entry in stored.metadata.metadata_log),
        *(each.statistics_path for each in (*stored.metadata.statistics, *stored.metadata.partition_statistics)),
        *(file for each in snapshots for file in progress.files_of(each)),
    )
    try:
        for snapshot in snapshots:
            used.add_snapshot(snapshot.manifest_list)
        kept_files = _kept_files(stored, used.data.values(), listed)
    except (OSError, EOFError, ValueError, pl.exceptions.PolarsError) as error:
        raise MedallionError(
            f"A file that {name} refers to cannot be read ({type(error).__name__}), so none of its files is deleted. "
            "Restore it from a backup."
        ) from None
    unused = [file for file in listed if file.name not in kept_files and (_is_kept(file) or file not in used)]
    for file in unused:
        if file.name.endswith(METADATA_SUFFIX):
            _refuse_if_needed(lake, stored, file.name)
    if read_since is None:
        return unused, []

    lists = sorted((file for file in listed if basename(file.name).startswith("snap-")), key=lambda file: file.modified)
    recent = [file for file, following in itertools.pairwise(lists) if following.modified > read_since]
    for file in recent:
        # That of a killed commit may be cut short, and nobody reads it.
        with contextlib.suppress(OSError, EOFError, ValueError):
            used.add_snapshot(f"{lake.store.location}/{file.name}")

    def may_be_read(file: StoredFile) -> bool:
        is_progress = basename(file.name).startswith("progress-")
        return file in used or bool(is_progress and recent and file.modified > recent[0].modified - _PROGRESS_TO_COMMIT)

    waiting = {file for file in unused if not _is_kept(file) and may_be_read(file)}
    return [file for file in unused if file not in waiting], sorted(waiting)


class _Used:
    """Goes by a file's own name, which is unique, so that a folder that is spelled otherwise cannot cost a file."""

    def __init__(self, io: FileIO) -> None:
        self._io = io
        self._names: set[str] = set()
        self.data: dict[str, DataFile] = {}

    def __contains__(self, file: StoredFile) -> bool:
        return basename(file.name) in self._names

    def add(self, *locations: str) -> None:
        self._names.update(map(basename, locations))

    def add_snapshot(self, manifest_list: str) -> None:
        if basename(manifest_list) not in self._names:
            for manifest in manifests_in(manifest_list, self._io):
                self._add_manifest(manifest)
            self.add(manifest_list)

    def _add_manifest(self, manifest: ManifestFile) -> None:
        if basename(manifest.manifest_path) not in self._names:
            files = {entry.data_file.file_path: entry.data_file for entry in live_entries(manifest, self._io)}
            self.data |= files
            self.add(manifest.manifest_path, *files)


def _is_kept(file: StoredFile) -> bool:
    """Bronze's copy of a landing file: layer/namespace/table/files/..."""
    return file.name.split("/")[3] == "files"


def _kept_files(stored: IcebergTable, data: Iterable[DataFile], listed: Sequence[StoredFile]) -> set[str]:
    copies = {file.name for file in listed if _is_kept(file)}
    if not copies or _KEPT_FILE not in stored.schema().column_names:
        return copies
    view = Table.as_stored(TableSpec(".".join(stored.name()), "bronze", (), ""), stored, None).view
    named = view.of(data).scan().select(pl.col(_KEPT_FILE).drop_nulls().unique())
    return set(named.collect(engine="streaming")[_KEPT_FILE])


def _refuse_if_needed(lake: Lake, stored: IcebergTable, metadata_file: str) -> None:
    """An unused metadata file may show that the catalog is wrong about what is garbage."""
    name, listed = ".".join(stored.name()), version_of(stored.metadata_location)
    # Bronze and the ledger cannot be made again, so the files of one that the catalog has lost are no garbage.
    is_lasting = metadata_file.startswith(("bronze/", "ledger/"))
    # A commit that never landed is one ahead of the catalog at most. Any later one was made on top of one that did.
    is_ahead = 0 <= listed < version_of(metadata_file) - 1
    other = read_metadata(lake.store, metadata_file) if is_lasting or is_ahead else {}
    is_same_table = other.get("table-uuid") == str(stored.metadata.table_uuid)
    if is_lasting and other.get("snapshots") and not is_same_table:
        raise MedallionError(
            f"{metadata_file} belongs to an earlier {name} that the catalog no longer has, "
            "so none of its files is deleted. Recover that table, or delete that file if it is not needed."
        )
    if is_ahead and is_same_table:
        raise MedallionError(
            f"The catalog is older than the files of {name}, so none of them is deleted. "
            "`medallion recover` brings it up to them."
        )
