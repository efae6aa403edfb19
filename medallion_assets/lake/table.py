"""One Iceberg table, as it was when it was opened: its files, its progress, and one commit on top of them."""

import contextlib
import datetime as dt
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import polars as pl
from pyiceberg.io import FileIO
from pyiceberg.manifest import DataFile
from pyiceberg.schema import Schema
from pyiceberg.table import Table as IcebergTable
from pyiceberg.table.refs import MAIN_BRANCH
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.table.update import AddSnapshotUpdate

from medallion_assets.contract.iceberg_schema import from_iceberg, has_bounds, iceberg_schema
from medallion_assets.contract.spec import StoredColumn, TableSpec
from medallion_assets.lake import deletes, history, migration, refs
from medallion_assets.lake import progress as stored_progress
from medallion_assets.lake.collector import Collector
from medallion_assets.lake.evolution import (
    RebuildNeededError,
    Shape,
    evolved_schema,
    has_same_columns,
    property_updates,
    registered,
)
from medallion_assets.lake.manifest_reader import manifests_in, read_manifest
from medallion_assets.lake.parquet import ParquetWriter
from medallion_assets.lake.progress import Mark, Progress
from medallion_assets.lake.snapshots import Manifests, write_snapshot
from medallion_assets.lake.view import View
from medallion_resources.errors import MedallionError

FILE_ROWS = 500_000
FILE_BYTES = 128 << 20
_ProgressT = TypeVar("_ProgressT", bound=Progress)


class Table(Collector):
    """A table that does not exist yet reads as empty."""

    def __init__(
        self,
        spec: TableSpec,
        stored: IcebergTable | None,
        io: FileIO,
        snapshot: Snapshot | None = None,
        *,
        branch: str = MAIN_BRANCH,
        anew: bool = False,
        committing: Callable[[], AbstractContextManager[None]] = contextlib.nullcontext,
    ) -> None:
        """With `anew` it reads as empty, takes any contract, and its commit replaces every row."""
        self.spec = spec
        self.io = stored.io if stored else io
        self.snapshot = snapshot or (stored.snapshot_by_name(branch) if stored else None)
        self._stored = stored
        self.starts_anew = anew
        self._branch, self._committing = branch, committing
        self._uncommitted: list[str] = []

    def __getstate__(self) -> dict[str, Any]:
        """A worker's copy reads and writes files, and starts with none of its own."""
        kept = {name: value for name, value in vars(self).items() if name not in ("_manifests", "_writer", "_evolved")}
        return kept | {"_uncommitted": [], "_committing": contextlib.nullcontext}

    def collected(self) -> object:
        return self._uncommitted

    def take_over(self, collected: Any) -> None:
        self._uncommitted += collected

    @classmethod
    def as_stored(cls, spec: TableSpec, stored: IcebergTable, snapshot: Snapshot | None) -> "Table":
        """With the columns that the snapshot had, whatever the contract says by now."""
        shape = Shape.of(stored.metadata, snapshot or stored.current_snapshot())
        shape = replace(shape, schema=migration.with_present_names(shape.schema, spec))
        columns = tuple(
            StoredColumn(f.name, from_iceberg(f.field_type), f.doc, f.required, private=f.name in spec.private_columns)
            for f in shape.schema.fields
        )
        key = tuple(shape.fixed.get("key", spec.key)) if spec.key else ()
        description = stored.properties.get("comment", "")
        partition, region, hour = (*shape.partition_columns, None, None, None)[:3]
        then = replace(
            spec, columns=columns, key=key, description=description, partition=partition, region=region, hour=hour
        )
        table = cls(then, stored, stored.io, snapshot)
        table.schema = shape.schema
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
    def committed_at(self) -> dt.datetime | None:
        return dt.datetime.fromtimestamp(self.snapshot.timestamp_ms / 1000, dt.UTC) if self.snapshot else None

    @property
    def rows(self) -> int:
        return self._total("records") - self._total("position-deletes")

    @property
    def mark(self) -> Mark:
        return Mark(uuid=self.uuid, version=self.progress().version)

    @cached_property
    def schema(self) -> Schema:
        """The contract's schema. The stored one follows with the next commit."""
        if isinstance(self._evolved, RebuildNeededError):
            raise self._evolved
        return self._evolved

    @property
    def rebuild_needed(self) -> RebuildNeededError | None:
        """Why the stored rows cannot be read under the contract, if they cannot."""
        return self._evolved if isinstance(self._evolved, RebuildNeededError) else None

    @property
    def follows_contract(self) -> bool:
        return not (self.rebuild_needed or self.pending_evolution)

    @property
    def has_progress(self) -> bool:
        """False if another tool wrote it last, or its progress file is lost."""
        return self._stored_progress is not None

    @property
    def why_unusable(self) -> str | None:
        """Why its rows cannot be built on, if they cannot."""
        if not self.has_progress:
            return "another tool has written it"
        return self.rebuild_needed.change if self.rebuild_needed else None

    @cached_property
    def pending_evolution(self) -> bool:
        """Whether the contract or the lake format has moved on from what is stored, so that a commit is due.

        Raises if the contract cannot be followed in place.
        """
        if not self.exists:
            return False
        restyled = self._branch == MAIN_BRANCH and property_updates(self.spec, self.stored.metadata)
        is_reshaped = not has_same_columns(self.spec, self._shape.schema, self.schema)
        return is_reshaped or bool(restyled) or self._has_unchecked_bounds

    @cached_property
    def view(self) -> View:
        files = deletes.paired([entry.data_file for _, entries in self._manifests for entry in entries])
        if files is None:
            raise self._written_by_another_tool()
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
        if not self.starts_anew:
            return kind.model_validate_json(self._progress_text)
        # Versions go on rising, so that the tables below see every old day as changed.
        old = Progress.model_validate_json(self._stored_progress or "{}")
        days = dict.fromkeys(old.days, old.version + 1)
        return kind(version=old.version + 1, days=days, changed_at=old.changed_at, kept_from=old.kept_from)

    def batch_read(self, bronze: "Table") -> int:
        """The last batch of this very Bronze table that Silver has taken in. One that was made anew numbers anew."""
        mark = self.progress().inputs.get(bronze.spec.name)
        return mark.batch if mark and mark.uuid == bronze.uuid else 0

    def at(self, snapshot_id: int) -> "Table | None":
        snapshot = self.stored.snapshot_by_id(snapshot_id) if self.exists else None
        return Table(self.spec, self._stored, self.io, snapshot) if snapshot else None

    def as_committed(self) -> "Table":
        """This state, with the columns that it had."""
        if self.snapshot is None:
            return Table(self.spec, None, self.io)
        return Table.as_stored(self.spec, self.stored, self.snapshot)

    def stored_spec(self) -> TableSpec:
        """For a write that no audit sees, which must not take on the columns of an edited contract."""
        if self.snapshot is None or self.follows_contract:
            return self.spec
        spec, columns = self.as_committed().spec, []
        for column in spec.columns:
            now = self.spec.by_name.get(column.name)
            # The edit may be what allows for an unlinked row.
            required = column.required and now is not None and now.required
            bounds = has_bounds(self.stored.properties, column.name) and (now is None or now.bounds)
            columns.append(replace(column, required=required, bounds=bounds))
        return replace(spec, columns=tuple(columns), sort_by=[name for name in spec.sort_by if name in spec.by_name])

    def at_version(self, version: int) -> "Table | None":
        """The table when it had this version, if such a snapshot is still kept and has the same shape."""
        snapshot = self.snapshot
        while snapshot and (text := stored_progress.load(snapshot, self.stored)):
            if Progress.model_validate_json(text).version == version:
                same_columns = has_same_columns(self.spec, Shape.of(self.stored.metadata, snapshot).schema, self.schema)
                then = self.at(snapshot.snapshot_id)
                return then if then and same_columns and not then.rebuild_needed else None
            snapshot = self.stored.snapshot_by_id(snapshot.parent_snapshot_id or -1)
        return None

    def write(self, rows: pl.DataFrame, file_bytes: int | None = None) -> list[DataFile]:
        """Write rows as data files, by `sort_by` or else in their order. A commit must still name the files."""
        files = []
        for file in self._writer.write(rows, FILE_ROWS, min(file_bytes or FILE_BYTES, FILE_BYTES)):
            files.append(file)
            self._uncommitted.append(file.file_path)
        return files

    def write_deletes(self, file: DataFile, positions: pl.Series) -> DataFile:
        written = deletes.write_deletes(file, positions, self.io)
        self._uncommitted.append(written.file_path)
        return written

    def commit(self, view: View, progress: Progress, *, tags: Sequence[str] = (), same_rows: bool = False) -> "Table":
        """Make the view the branch's head; or, with tags, a snapshot that main is moved to later.

        `same_rows` tells other readers that only the files have changed.
        """
        properties = stored_progress.store(progress, self.io, self.stored.location())
        with self._committing():
            # Another branch may have moved on, and taken the next sequence number.
            stored = self.stored.catalog.load_table(self.stored.name())
            metadata = stored.metadata
            if metadata.table_uuid != self.stored.metadata.table_uuid:
                raise MedallionError(f"{self.spec.name} was replaced during this run. Nothing was lost; run again.")
            shape, updates = registered(self.spec, self.schema, metadata)
            outdated = [manifest.manifest_path for manifest, _ in self._manifests if self._has_unchecked_bounds]
            snapshot = write_snapshot(
                metadata, shape, self.io, self.snapshot, self._manifests, view.files, properties, same_rows, outdated
            )
            updates.append(AddSnapshotUpdate(snapshot=snapshot))
            updates += [refs.tag(name, snapshot.snapshot_id) for name in tags]
            if not tags:
                updates.append(refs.branch(self._branch, snapshot.snapshot_id))
            if self._branch == MAIN_BRANCH:
                updates += [*property_updates(self.spec, metadata), *([] if tags else shape.made_current(metadata))]
            updates += history.removal(metadata, history.thinned(metadata, self.spec.keep_snapshots))
            # From here the commit may land even if it reports failure, so its files must stay.
            self._uncommitted = list(set(self._uncommitted) - view.paths)
            # pyiceberg takes no condition on a branch of a table that has no snapshot.
            head = self._branch if metadata.snapshots else MAIN_BRANCH
            committed = refs.apply(stored, updates, {head: self.snapshot_id})
        self.discard()
        return Table(self.spec, committed, self.io, snapshot, branch=self._branch, committing=self._committing)

    def discard(self) -> None:
        """Delete the files that were written here and not committed."""
        for path in self._uncommitted:
            # A file that stays is an orphan, which harms nothing.
            with contextlib.suppress(OSError):
                self.io.delete(path)
        self._uncommitted = []

    def _total(self, of: str) -> int:
        summary = self.snapshot.summary if self.snapshot and not self.starts_anew else None
        return int(summary[f"total-{of}"] or 0) if summary else 0

    @cached_property
    def _shape(self) -> Shape:
        return Shape.of(self.stored.metadata, self.snapshot)

    @cached_property
    def _evolved(self) -> Schema | RebuildNeededError:
        if not self.exists:
            return iceberg_schema(self.spec)
        anew = self.starts_anew or self.snapshot is None
        try:
            return evolved_schema(
                self.spec, self._shape, self.stored.metadata.last_column_id, anew=anew, is_empty=not self.rows
            )
        except RebuildNeededError as error:
            return error

    @cached_property
    def _writer(self) -> ParquetWriter:
        metadata = self.stored.metadata
        return ParquetWriter(self.spec, self.schema, metadata.default_spec_id, metadata.location, self.io)

    @cached_property
    def _manifests(self) -> Manifests:
        manifests = manifests_in(self.snapshot.manifest_list, self.io) if self.snapshot and not self.starts_anew else []
        listed = [(manifest, read_manifest(manifest, self.io)) for manifest in manifests]
        return migration.with_true_bounds(listed, self.io) if self._has_unchecked_bounds else listed

    @property
    def _has_unchecked_bounds(self) -> bool:
        return self.snapshot is not None and migration.may_have_wrong_bounds(self.snapshot, self.rows)

    @cached_property
    def _stored_progress(self) -> str | None:
        return stored_progress.load(self.snapshot, self.stored) if self.snapshot else "{}"

    @property
    def _progress_text(self) -> str:
        if self._stored_progress is None:
            if stored_progress.FILE_KEY in stored_progress.summary_of(self.snapshot):
                raise stored_progress.lost_file_error(self.spec.name)
            raise self._written_by_another_tool()
        return self._stored_progress

    def _written_by_another_tool(self) -> MedallionError:
        ours = [s for s in self.stored.snapshots() if stored_progress.load(s, self.stored)]
        fix = f"Roll it back to snapshot {ours[-1].snapshot_id}" if ours else "Restore it from a backup"
        if self.spec.layer not in ("bronze", "ledger"):
            fix += f", or rebuild it with `medallion replay start {self.spec.name}`"
        return MedallionError(
            f"The latest snapshot of {self.spec.name} does not say what it has taken in, so another tool must have "
            f"written it. {fix}, then run again."
        )
