"""Reading and writing one manifest."""

import threading
from collections.abc import Sequence
from types import TracebackType

from cachetools import LRUCache
from pyiceberg.avro.file import AvroOutputFile
from pyiceberg.io import FileIO, OutputFile
from pyiceberg.manifest import (
    DEFAULT_READ_VERSION,
    DataFileContent,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestFile,
    ManifestWriterV2,
)

from medallion_assets.lake.evolution import Shape

EntryChange = tuple[ManifestEntryStatus, ManifestEntry]  # an entry, with the status that it is to have

# A manifest never changes, and each step opens its tables again.
_known: LRUCache[str, list[ManifestEntry]] = LRUCache(50_000, getsizeof=lambda entries: len(entries) + 1)
_known_lock = threading.Lock()


def read_manifest(manifest: ManifestFile, io: FileIO) -> list[ManifestEntry]:
    """Its live entries, which the caller must not change."""
    path = manifest.manifest_path
    with _known_lock:
        entries = _known.get(path)
    # One that was lost or cut since must not go unnoticed.
    if entries is not None and len(io.new_input(path)) == manifest.manifest_length:
        return entries
    entries = manifest.fetch_manifest_entry(io)
    if len(entries) < _known.maxsize:
        with _known_lock:
            _known[path] = entries
    return entries


def write_manifest(shape: Shape, output: OutputFile, snapshot_id: int, changes: Sequence[EntryChange]) -> ManifestFile:
    """The entries are all of data files, or all of delete files."""
    is_data = changes[0][1].data_file.content == DataFileContent.DATA
    kind = _DataWriter if is_data else _DeleteWriter
    with kind(shape.partitioning, shape.schema, output, snapshot_id, "deflate") as writer:
        write = {
            ManifestEntryStatus.ADDED: writer.add,
            ManifestEntryStatus.DELETED: writer.delete,
            ManifestEntryStatus.EXISTING: writer.existing,
        }
        for status, entry in changes:
            write[status](entry)
    return writer.to_manifest_file()


class _OneBlockFile(AvroOutputFile[ManifestEntry]):
    """pyiceberg compresses each entry by itself, which is slow and takes three times the space."""

    def __enter__(self) -> AvroOutputFile[ManifestEntry]:
        self._entries: list[ManifestEntry] = []
        return super().__enter__()

    def write_block(self, objects: list[ManifestEntry]) -> None:
        self._entries += objects

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            super().write_block(self._entries)
        finally:
            super().__exit__(kind, error, traceback)


class _DataWriter(ManifestWriterV2):
    def new_writer(self) -> AvroOutputFile[ManifestEntry]:
        return _OneBlockFile(
            output_file=self._output_file,
            file_schema=self._with_partition(self.version),
            record_schema=self._with_partition(DEFAULT_READ_VERSION),
            schema_name="manifest_entry",
            metadata=self._meta,
        )


class _DeleteWriter(_DataWriter):
    """pyiceberg has none."""

    def content(self) -> ManifestContent:
        return ManifestContent.DELETES

    @property
    def _meta(self) -> dict[str, str]:
        return super()._meta | {"content": "deletes"}
