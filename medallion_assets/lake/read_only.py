"""The lake as it is stored, for commands that must change nothing and judge only this project's own files."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO
from pyiceberg.table import Table as IcebergTable
from pyiceberg.table.refs import MAIN_BRANCH
from pyiceberg.table.snapshots import Snapshot

from medallion_assets.contract.spec import TableSpec
from medallion_assets.lake import history, progress
from medallion_assets.lake.deletes import moved
from medallion_assets.lake.lake import UNREADABLE_METADATA, Lake, unreadable_metadata
from medallion_assets.lake.progress import Mark, Progress
from medallion_assets.lake.table import Table
from medallion_assets.lake.view import View
from medallion_resources.errors import DamagedMetadataError
from medallion_resources.iceberg import CATALOG_NAME
from medallion_resources.table_metadata import read_metadata

_METADATA_DEPTH = 5  # layer/namespace/table/metadata/file


class _Relocated(PyArrowFileIO):
    """Iceberg's paths are absolute, so a copy's metadata names the original's files. This reads the copy's."""

    def __init__(self, there: str, here: str) -> None:
        super().__init__()
        self._there, self._here = f"{there}/", f"{here}/"

    def here(self, location: str) -> str:
        return self._here + location.removeprefix(self._there) if location.startswith(self._there) else location

    def new_input(self, location: str) -> PyArrowFile:
        return super().new_input(self.here(location))


class _OwnTable(Table):
    @cached_property
    def view(self) -> View:
        view = super().view
        if isinstance(self.io, _Relocated):
            return view.of(moved(file, self.io.here) for file in view.files)
        return view


class ReadOnlyLake(Lake):
    """Every table is as the catalog had it at one instant, whatever is written meanwhile."""

    def load(self, name: str) -> IcebergTable | None:
        if name not in self._loaded:
            self._loaded[name] = self._as_published(name)
        return self._loaded[name]

    def table(self, spec: TableSpec) -> Table:
        return _OwnTable(spec, self.load(spec.name), self.warehouse.io)

    def as_stored(self, spec: TableSpec, snapshot: Snapshot | None = None) -> Table:
        """With the columns that the snapshot had, and what the contract knows of them."""
        if (stored := self.load(spec.name)) is None:
            return self.table(spec)
        table = _OwnTable.as_stored(spec, stored, snapshot)
        known = {column.renamed_from: column for column in spec.columns if column.renamed_from} | spec.by_name
        columns = tuple(
            replace(known[c.name], name=c.name, type=c.type, required=c.required) if c.name in known else c
            for c in table.spec.columns
        )
        table.spec = replace(table.spec, columns=columns)
        return table

    def last_written(self, spec: TableSpec) -> Table | None:
        """As Medallion last left it, which is the head unless another tool has committed since."""
        return next(self.states(spec), None)

    def states(self, spec: TableSpec) -> Iterator[Table]:
        """Each that Medallion left it in and that is kept, newest first."""
        return (self.as_stored(spec, snapshot) for snapshot, _ in self._own_snapshots(spec.name))

    def as_read_by(self, reader: Table, spec: TableSpec, mark: Mark) -> Table | None:
        """An input as it was when a model's table was built from it. None if that state is no longer kept."""
        if not mark.version:
            empty = self.last_written(spec) or self.table(spec)
            empty.view = empty.view.of(())
            return empty
        if self.table(spec).uuid != mark.uuid:
            return None
        built_ms = reader.snapshot.timestamp_ms if reader.snapshot else 0
        found = None
        # A change of columns alone makes a snapshot and no version.
        for snapshot, text in self._own_snapshots(spec.name):
            if Progress.model_validate_json(text).version == mark.version:
                found = snapshot
                if snapshot.timestamp_ms <= built_ms:
                    break
        return self.as_stored(spec, found) if found else None

    def _own_snapshots(self, name: str) -> Iterator[tuple[Snapshot, str]]:
        """Those that have been main, newest first, each with its progress."""
        if (stored := self.load(name)) is None or (head := stored.snapshot_by_name(MAIN_BRANCH)) is None:
            return
        earlier = map(stored.snapshot_by_id, reversed(history.published(stored.metadata)))
        for snapshot in (head, *earlier):
            if snapshot and (text := progress.load(snapshot, stored)):
                yield snapshot, text

    def _as_published(self, name: str) -> IcebergTable | None:
        """A publication that stopped after its commit point counts, and is left for a run to finish."""
        stored = self._load(name)
        if stored and (published := self._published_tag(name, stored)):
            ref = stored.metadata.refs[published]
            moved = {"current_snapshot_id": ref.snapshot_id, "refs": stored.metadata.refs | {MAIN_BRANCH: ref}}
            stored.metadata = stored.metadata.model_copy(update=moved)
        return stored

    def _load(self, name: str) -> IcebergTable | None:
        if self._listed is None:
            return super()._load(name)
        if (location := self._listed.get(name)) is None:
            return None
        there, here = location.rsplit("/", _METADATA_DEPTH)[0], self.warehouse.location
        is_copy = not self.warehouse.url and not location.startswith(f"{here}/")
        io = _Relocated(there, here) if is_copy else self.warehouse.io
        try:
            metadata = read_metadata(io, location)
        except FileNotFoundError:
            cause = f"was last written at {there}, outside this copy" if is_copy else "has lost its metadata file"
            raise DamagedMetadataError(f"{name} {cause}. Restore the lake from a backup.") from None
        except UNREADABLE_METADATA:
            raise unreadable_metadata(name) from None
        return IcebergTable(tuple(name.split(".")), metadata, location, io, NoopCatalog(CATALOG_NAME))

    @cached_property
    def _loaded(self) -> dict[str, IcebergTable | None]:
        return {}

    @cached_property
    def _listed(self) -> dict[str, str] | None:
        """Each table's metadata file, where the catalog can tell them all at one instant."""
        warehouse = self._checked_warehouse
        return warehouse.metadata_locations() if warehouse.lists_at_once else None
