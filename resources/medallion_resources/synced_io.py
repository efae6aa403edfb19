"""Tables' files on local disk. Each is on the disk once closed, so no commit outlasts its files in a power cut."""

import io
import os
from pathlib import Path
from typing import cast

import pyarrow as pa
from pyiceberg.io import PY_IO_IMPL, OutputStream
from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO
from pyiceberg.typedef import EMPTY_DICT, Properties

from medallion_resources.local_files import make_folder, sync

_BUFFER_BYTES = 4 << 20


class SyncedFileIO(PyArrowFileIO):
    def __init__(self, properties: Properties = EMPTY_DICT) -> None:
        super().__init__({**properties, PY_IO_IMPL: f"{__name__}.{SyncedFileIO.__name__}"})

    def new_output(self, location: str) -> PyArrowFile:
        scheme, netloc, path = self.parse_location(location, self.properties)
        kind = SyncedFile if scheme == "file" else PyArrowFile
        return kind(location, path, self.fs_by_scheme(scheme, netloc))


class SyncedFile(PyArrowFile):
    def create(self, overwrite: bool = False) -> OutputStream:
        make_folder(Path(self._path).parent)
        # Arrow's buffer keeps Parquet's many small writes from waiting for the interpreter.
        file = pa.PythonFile(_Stream(io.FileIO(self._path, "w" if overwrite else "x")), "w")
        return cast(OutputStream, pa.BufferedOutputStream(file, _BUFFER_BYTES))


class _Stream(io.BufferedWriter):
    def close(self) -> None:
        if self.closed:
            return
        try:
            self.flush()
            os.fsync(self.fileno())
        finally:
            super().close()
        sync(Path(self.name).parent)
