"""Reading manifests and their lists.

pyiceberg works out how to decode each file from the schema in its header, which takes longer than a small file's
entries do. Here that is done once for each schema.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Generic, TypeVar

from cachetools import LRUCache
from pyiceberg import manifest as formats
from pyiceberg.avro.decoder import new_decoder
from pyiceberg.avro.file import META_SCHEMA, AvroFile, AvroFileHeader
from pyiceberg.avro.reader import Reader
from pyiceberg.avro.resolver import construct_reader, resolve_reader
from pyiceberg.io import FileIO
from pyiceberg.manifest import DataFile, ManifestEntry, ManifestEntryStatus, ManifestFile
from pyiceberg.schema import Schema

_Record = TypeVar("_Record", ManifestFile, ManifestEntry)
_HEADER = construct_reader(META_SCHEMA, {-1: AvroFileHeader})


@dataclass(frozen=True)
class _AvroKind(Generic[_Record]):
    schema: Schema
    types: dict[int, Callable[..., Any]]  # by field id, as are the enums
    enums: dict[int, Callable[..., Enum]]
    readers: dict[str | None, Reader] = field(default_factory=dict)  # by the text of a file's schema

    def read(self, io: FileIO, location: str) -> list[_Record]:
        file = AvroFile[_Record](io.new_input(location))
        with file.input_file.open() as stream:
            file.decoder = new_decoder(stream.read())
        file.header = _HEADER.read(file.decoder)
        written = file.header.meta.get("avro.schema")
        if written not in self.readers:
            self.readers[written] = resolve_reader(file.header.get_schema(), self.schema, self.types, self.enums)
        file.reader = self.readers[written]
        return list(file)


_LIST = _AvroKind[ManifestFile](
    formats.MANIFEST_LIST_FILE_SCHEMAS[formats.DEFAULT_READ_VERSION],
    {-1: ManifestFile, 508: formats.PartitionFieldSummary},
    {517: formats.ManifestContent},
)
_MANIFEST = _AvroKind[ManifestEntry](
    formats.MANIFEST_ENTRY_SCHEMAS[formats.DEFAULT_READ_VERSION],
    {-1: ManifestEntry, 2: DataFile},
    {0: ManifestEntryStatus, 101: formats.FileFormat, 134: formats.DataFileContent},
)
# A manifest never changes, and each step opens its tables again.
_known: LRUCache[str, list[ManifestEntry]] = LRUCache(50_000, getsizeof=lambda entries: len(entries) + 1)
_known_lock = threading.Lock()


def manifests_in(manifest_list: str, io: FileIO) -> list[ManifestFile]:
    return _LIST.read(io, manifest_list)


def read_manifest(manifest: ManifestFile, io: FileIO) -> list[ManifestEntry]:
    """Its live entries, which other callers share."""
    file = io.new_input(manifest.manifest_path)
    key = file.location  # in a copy of a lake, not the manifest's path
    with _known_lock:
        entries = _known.get(key)
    # One that was lost or cut since must not go unnoticed.
    if entries is not None and len(file) == manifest.manifest_length:
        return entries
    entries = live_entries(manifest, io)
    if len(entries) < _known.maxsize:
        with _known_lock:
            _known[key] = entries
    return entries


def live_entries(manifest: ManifestFile, io: FileIO) -> list[ManifestEntry]:
    """From the file itself, whatever has been read before."""
    entries = _MANIFEST.read(io, manifest.manifest_path)
    live = [entry for entry in entries if entry.status != ManifestEntryStatus.DELETED]
    return [formats._inherit_from_manifest(entry, manifest) for entry in live]
