"""Writing one manifest."""

import copy
import os
from collections.abc import Sequence
from types import TracebackType

from pyiceberg.avro.file import SYNC_SIZE, AvroOutputFile
from pyiceberg.io import OutputFile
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


# By the partition's type. Working out how to encode an entry takes longer than writing a small manifest.
_blank_files: dict[str, _OneBlockFile] = {}


class _DataWriter(ManifestWriterV2):
    def new_writer(self) -> AvroOutputFile[ManifestEntry]:
        partition = self._spec.partition_type(self._schema)
        if (key := repr(partition)) not in _blank_files:
            _blank_files[key] = _OneBlockFile(
                output_file=self._output_file,
                file_schema=self._with_partition(self.version),
                record_schema=self._with_partition(DEFAULT_READ_VERSION),
                schema_name="manifest_entry",
            )
        file = copy.copy(_blank_files[key])
        file.output_file, file.metadata, file.sync_bytes = self._output_file, self._meta, os.urandom(SYNC_SIZE)
        return file


class _DeleteWriter(_DataWriter):
    """pyiceberg has none."""

    def content(self) -> ManifestContent:
        return ManifestContent.DELETES

    @property
    def _meta(self) -> dict[str, str]:
        return super()._meta | {"content": "deletes"}
