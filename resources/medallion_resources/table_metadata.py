"""Parsing Iceberg's metadata files. A run reads each of them many times."""

import threading

from cachetools import LRUCache, cached
from pyiceberg.io import FileIO
from pyiceberg.serializers import Compressor
from pyiceberg.table.metadata import TableMetadata, TableMetadataUtil

# By the file's text, so that damage to it is still noticed.
_parsed: LRUCache[str, TableMetadata] = LRUCache(128)
_lock = threading.Lock()


@cached(_parsed, key=lambda text: text, lock=_lock)
def parse_metadata(text: str) -> TableMetadata:
    """The result is shared, so change only a copy of it."""
    return TableMetadataUtil.parse_raw(text)


def read_metadata(io: FileIO, location: str) -> TableMetadata:
    with io.new_input(location).open() as file:
        return parse_metadata(Compressor.get_compressor(location).stream_decompressor(file).read().decode())


def remember_metadata(metadata: TableMetadata) -> None:
    """It has been validated and is about to be written, so its file need not be parsed."""
    text = metadata.model_dump_json()
    with _lock:
        _parsed[text] = metadata
