"""The files that wait to be ingested. They are only ever read."""

import io
import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_HIDDEN = (".", "_", "~", "#")
_NOT_DATA = re.compile(
    r"(\.(tmp|temp|part|partial|filepart|crdownload|download|inprogress|swp|bak|lock|crc)|\._copying_|~"
    r"|\.(keys|headers)\.(json|avro|parquet|bin)(\.gz)?|^thumbs\.db|^desktop\.ini)$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class LandingFile:
    name: str  # relative to the table's landing folder
    path: Path
    size: int
    modified_at: float
    stamp: str  # differs after any write, so an equal stamp spares reading the file
    problem: str | None = None

    def open(self) -> io.BufferedReader:
        return self.path.open("rb")

    def has_sibling(self, name: str) -> bool:
        return self.path.with_name(name).exists()

    def changed_since_listing(self) -> bool:
        return _describe(self.path, self.name).stamp != self.stamp


@dataclass(frozen=True)
class Landing:
    folder: Path

    def files(self, source: str, table: str) -> list[LandingFile]:
        """A table's files in path order, without hidden and temporary ones."""
        top = self.folder / source / table
        return list(_walk(top, "", frozenset())) if top.exists() else []


def _walk(folder: Path, prefix: str, parents: frozenset[Path]) -> Iterator[LandingFile]:
    real = folder.resolve()
    if real in parents:
        return
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        yield LandingFile(prefix, folder, 0, 0, "", f"cannot be listed ({error.strerror})")
        return
    for path in entries:
        is_partition_folder = "=" in path.name and path.is_dir() and not path.name.startswith(".")
        if (path.name.startswith(_HIDDEN) and not is_partition_folder) or _NOT_DATA.search(path.name):
            continue
        name = prefix + os.fsencode(path.name).decode(errors="backslashreplace")
        if path.is_dir():
            yield from _walk(path, f"{name}/", parents | {real})
        else:
            yield _describe(path, name)


def _describe(path: Path, name: str) -> LandingFile:
    try:
        status = path.stat()
    except OSError as error:
        return LandingFile(name, path, 0, 0, "", f"cannot be opened ({error.strerror})")
    stamp = f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"
    problem = None if stat.S_ISREG(status.st_mode) else "is not a regular file"
    return LandingFile(name, path, status.st_size, status.st_mtime, stamp, problem)
