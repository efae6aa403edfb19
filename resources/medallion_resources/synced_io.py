"""Tables' files on local disk. No commit may outlast its files in a power cut.

A metadata file is on the disk once it is closed. Data files and manifests may be thousands, so `make_durable` syncs
them together.
"""

import io
import os
import posixpath
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import cast

import pyarrow as pa
from pyiceberg.io import PY_IO_IMPL, OutputStream
from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO
from pyiceberg.typedef import EMPTY_DICT, Properties

from medallion_resources.local_files import make_folder, release_from_cache, sync

_BUFFER_BYTES = 4 << 20
_LARGE_BYTES = 1 << 20
_SYNCS_AT_ONCE = 16  # the file system serves those that wait together with one write to its journal


class SyncedFileIO(PyArrowFileIO):
    def __init__(self, properties: Properties = EMPTY_DICT) -> None:
        super().__init__({**properties, PY_IO_IMPL: f"{__name__}.{SyncedFileIO.__name__}"})

    def new_output(self, location: str) -> PyArrowFile:
        scheme, netloc, path = self.parse_location(location, self.properties)
        kind = SyncedFile if scheme == "file" else PyArrowFile
        return kind(location, path, self.fs_by_scheme(scheme, netloc))


class SyncedFile(PyArrowFile):
    def create(self, overwrite: bool = False) -> OutputStream:
        folder, is_synced_later = Path(self._path).parent, self._path.endswith((".parquet", ".avro"))
        if is_synced_later:
            folder.mkdir(parents=True, exist_ok=True)
        else:
            make_folder(folder)
        raw = io.FileIO(self._path, "w" if overwrite else "x")
        file = pa.PythonFile(_DataStream(raw) if is_synced_later else _MetadataStream(raw), "w")
        # Arrow's buffer keeps Parquet's many small writes from waiting for the interpreter.
        return cast(OutputStream, pa.BufferedOutputStream(file, _BUFFER_BYTES))


def make_durable(table_location: str, files: Collection[str]) -> None:
    """Sync these files, and the folders that lead to them from the table's. An object store needs nothing."""
    scheme, _, table_folder = PyArrowFileIO.parse_location(table_location)
    if scheme != "file" or not files:
        return
    paths = {table_folder}
    for location in files:
        path = location.removeprefix("file://")
        while path not in paths:
            paths.add(path)
            path = posixpath.dirname(path)

    def sync_all(share: list[str]) -> None:
        for path in share:
            sync(path)

    listed = sorted(paths)
    threads = min(_SYNCS_AT_ONCE, len(files))
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(sync_all, [listed[first::threads] for first in range(threads)]))


def note_as_read(files: Iterable[str]) -> None:
    """They will not be read again soon, so what is written next may have their place in the file cache."""
    for location in files:
        if location.startswith("file://"):
            release_from_cache(location.removeprefix("file://"))


class _MetadataStream(io.BufferedWriter):
    def close(self) -> None:
        if self.closed:
            return
        try:
            self.flush()
            os.fsync(self.fileno())
        finally:
            super().close()
        sync(Path(self.name).parent)


class _DataStream(io.BufferedWriter):
    def close(self) -> None:
        if self.closed:
            return
        try:
            # It is then written while other threads work, and the commit has little left to wait for.
            if self.tell() >= _LARGE_BYTES:
                self.flush()
                release_from_cache(self.name)
        finally:
            super().close()
