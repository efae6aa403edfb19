"""One Iceberg table, as it was when it was opened: its files, its progress, and one commit on top of them."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import polars as pl
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.io import FileIO
from pyiceberg.manifest import DataFile, ManifestContent
from pyiceberg.schema import Schema
from pyiceberg.table import Table as IcebergTable
from pyiceberg.table.refs import MAIN_BRANCH
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.table.update import (
    AddSnapshotUpdate,
    AssertCurrentSchemaId,
    AssertRefSnapshotId,
    AssertTableUUID,
    RemoveSnapshotsUpdate,
    TableUpdate,
)

from medallion_assets.contract.iceberg_schema import from_iceberg, iceberg_schema
from medallion_assets.contract.spec import Day, StoredColumn, TableSpec
from medallion_assets.lake import progress as stored_progress
from medallion_assets.lake.evolution import evolution_updates, evolved_schema, stored_partition
from medallion_assets.lake.parquet import ParquetWriter
from medallion_assets.lake.progress import Mark, Progress
from medallion_assets.lake.snapshots import Manifests, point_ref, thinned, write_snapshot
from medallion_assets.lake.view import View
from medallion_resources.errors import MedallionError

FILE_ROWS = 500_000
FILE_BYTES = 128 << 20
_ProgressT = TypeVar("_ProgressT", bound=Progress)


class Table:
    """A table that does not exist yet reads as empty."""

    def __init__(
        self, spec: TableSpec, stored: IcebergTable | None, io: FileIO, snapshot: Snapshot | None = None
    ) -> None:
        self.spec = spec
        self.io = stored.io if stored else io
        self.snapshot = snapshot or (stored.current_snapshot() if stored else None)
        self._stored = stored
        self._uncommitted: list[str] = []

    @classmethod
    def as_stored(cls, spec: TableSpec, stored: IcebergTable, snapshot: Snapshot | None) -> "Table":
        """With the columns that the snapshot had, whatever the contract says by now."""
        then = stored.schemas().get(snapshot.schema_id) if snapshot and snapshot.schema_id is not None else None
        schema = then or stored.schema()
        columns = tuple(StoredColumn(f.name, from_iceberg(f.field_type), f.doc, f.required) for f in schema.fields)
        then_spec = replace(
            spec,
            columns=columns,
            partition=stored_partition(stored.metadata, schema),
            description=stored.properties.get("comment", ""),
        )
        table = cls(then_spec, stored, stored.io, snapshot)
        table.schema = schema
        return table

    @property
    def exists(self) -> bool:
        return self._stored is not None

    @property
    def stored(self) -> IcebergTable:
        assert self._stored is not None, "only a table that was opened for writing, or exists, has metadata"
        return self._stored

    @property
    def uuid(self) -> str:
        return str(self.stored.metadata.table_uuid) if self.exists else ""

    @property
    def snapshot_id(self) -> int | None:
        return self.snapshot.snapshot_id if self.snapshot else None

    @property
    def rows(self) -> int:
        return int(self.snapshot.summary["total-records"] or 0) if self.snapshot and self.snapshot.summary else 0

    @property
    def mark(self) -> Mark:
        return Mark(uuid=self.uuid, version=self.progress().version)

    @cached_property
    def schema(self) -> Schema:
        """The contract's schema. The stored one follows with the next commit."""
        return evolved_schema(self.spec, self.stored.metadata) if self.exists else iceberg_schema(self.spec)

    @cached_property
    def pending_evolution(self) -> list[TableUpdate]:
        return evolution_updates(self.spec, self.schema, self.stored.metadata) if self.exists else []

    @cached_property
    def view(self) -> View:
        files = tuple(entry.data_file for _, entries in self._manifests for entry in entries)
        schemas = [self.schema, *(self.stored.metadata.schemas if self.exists else ())]
        shapes = {tuple((f.field_id, f.name, str(f.field_type)) for f in schema.fields) for schema in schemas}
        return View(self.spec, self.schema, self.io, files, evolved=len(shapes) > 1)

    def names_of(self, column: str) -> set[str]:
        """Every name that a column has had."""
        field_id = self.schema.find_field(column).field_id
        schemas = self.stored.metadata.schemas if self.exists else ()
        return {column, *(name for schema in schemas if (name := schema.find_column_name(field_id)))}

    def progress(self) -> Progress:
        return self.progress_as(Progress)

    def progress_as(self, kind: type[_ProgressT]) -> _ProgressT:
        return kind.model_validate_json(self._progress_text)

    def at(self, snapshot_id: int) -> "Table | None":
        snapshot = self.stored.snapshot_by_id(snapshot_id) if self.exists else None
        return Table(self.spec, self._stored, self.io, snapshot) if snapshot else None

    def at_version(self, version: int) -> "Table | None":
        """The table when it had this version, if such a snapshot is still kept."""
        snapshot = self.snapshot
        while snapshot and (text := stored_progress.load(snapshot, self.io, self.stored.location())):
            if Progress.model_validate_json(text).version == version:
                return self.at(snapshot.snapshot_id)
            snapshot = self.stored.snapshot_by_id(snapshot.parent_snapshot_id or -1)
        return None

    def write(self, rows: pl.DataFrame) -> list[DataFile]:
        """Write rows as data files, in their order. They belong to no snapshot until a commit names them."""
        if rows.is_empty():
            return []
        days = rows.select(self.spec.day).to_series()
        if days.n_unique() == 1:
            return self._write_day(rows, days[0])
        parts = rows.with_columns(days).partition_by("_day", as_dict=True)
        return [file for (day,), part in parts.items() for file in self._write_day(part, day)]

    def commit(
        self,
        view: View,
        progress: Progress,
        *,
        tag: str | None = None,
        is_kept_release: Callable[[str], bool] = lambda _: True,
    ) -> "Table":
        """Make the view the table's main; or, with a tag, a snapshot that main is moved to later."""
        metadata = self.stored.metadata
        evolution = self.pending_evolution
        new_schema = next((update.schema_ for update in evolution if hasattr(update, "schema_")), self.schema)
        properties = stored_progress.store(progress, self.io, metadata.location)
        snapshot = write_snapshot(metadata, new_schema, self.io, self.snapshot, self._manifests, view.files, properties)
        updates = [*evolution, AddSnapshotUpdate(snapshot=snapshot), point_ref(snapshot.snapshot_id, tag)]
        if expired := thinned(metadata, self.spec.keep_snapshots, is_kept_release):
            updates.append(RemoveSnapshotsUpdate(snapshot_ids=expired))
        # From here the commit may land even if it reports failure, so its files must stay.
        self._uncommitted = list(set(self._uncommitted) - view.paths)
        committed = self.apply(updates)
        self.discard()
        return Table(self.spec, committed, self.io, snapshot)

    def apply(self, updates: Sequence[TableUpdate]) -> IcebergTable:
        """One catalog commit, which fails if main has moved since the table was opened."""
        before = self.stored
        unchanged = (
            AssertTableUUID(uuid=before.metadata.table_uuid),
            AssertRefSnapshotId(ref=MAIN_BRANCH, snapshot_id=before.metadata.current_snapshot_id),
            AssertCurrentSchemaId(current_schema_id=before.metadata.current_schema_id),
        )
        try:
            done = before.catalog.commit_table(before, unchanged, tuple(updates))
        except CommitFailedException:
            raise MedallionError(
                f"Something else wrote {self.spec.name} during this run. Nothing was lost; run again."
            ) from None
        still_listed = {entry.metadata_file for entry in done.metadata.metadata_log}
        self._delete(
            [entry.metadata_file for entry in before.metadata.metadata_log if entry.metadata_file not in still_listed]
        )
        return IcebergTable(before.name(), done.metadata, done.metadata_location, before.io, before.catalog)

    def discard(self) -> None:
        """Delete the files that were written here and not committed."""
        self._delete(self._uncommitted)
        self._uncommitted = []

    def _delete(self, paths: Sequence[str]) -> None:
        for path in paths:
            # A file that stays is an orphan, which harms nothing.
            with contextlib.suppress(OSError):
                self.io.delete(path)

    def _write_day(self, rows: pl.DataFrame, day: Day) -> list[DataFile]:
        count = max(-(-rows.height // FILE_ROWS), 1 + int(rows.estimated_size()) // FILE_BYTES)
        files = []
        for part in rows.iter_slices(-(-rows.height // count)):
            files.append(self._writer.write(part, day))
            self._uncommitted.append(files[-1].file_path)
        return files

    @cached_property
    def _writer(self) -> ParquetWriter:
        metadata = self.stored.metadata
        return ParquetWriter(self.spec, self.schema, metadata.default_spec_id, metadata.location, self.io)

    @cached_property
    def _manifests(self) -> Manifests:
        manifests = self.snapshot.manifests(self.io) if self.snapshot else []
        if any(manifest.content != ManifestContent.DATA for manifest in manifests):
            raise self._written_by_another_tool()
        return [(manifest, manifest.fetch_manifest_entry(self.io)) for manifest in manifests]

    @cached_property
    def _progress_text(self) -> str:
        if self.snapshot is None:
            return "{}"
        text = stored_progress.load(self.snapshot, self.io, self.stored.location())
        if text is None:
            raise self._written_by_another_tool()
        return text

    def _written_by_another_tool(self) -> MedallionError:
        ours = [s for s in self.stored.snapshots() if stored_progress.load(s, self.io, self.stored.location())]
        mend = f"Roll it back to snapshot {ours[-1].snapshot_id}" if ours else "Restore it from a backup, or drop it"
        return MedallionError(
            f"The latest snapshot of {self.spec.name} does not say what it has taken in, so another tool must have "
            f"written it. {mend}, then run again."
        )
