"""The files that wait to be ingested. They are only ever read."""

import contextlib
import datetime as dt
import glob
import io
import os
import re
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_HIDDEN = (".", "_", "~", "#")
_UPLOADING = r"\.(tmp|temp|part|partial|filepart|crdownload|download|inprogress|_copying_)"
_CHECKSUM = r"\.(crc|md5|sha\d+|(md5|sha\d+)sum|cksum|checksum|sfv|manifest)|\.\w+\.(sig|asc)"
_NOT_DATA = re.compile(
    rf"({_UPLOADING}|{_CHECKSUM}|\.(swp|bak|lock)|~"
    r"|\.(keys|headers)\.(json|avro|parquet|bin)(\.gz|\.zst|\.bz2)?|^thumbs\.db|^desktop\.ini)$",
    re.IGNORECASE,
)
# With an ending of its own, or as rsync names it.
_TEMPORARY = re.compile(rf"[._~]?(?P<name>.+){_UPLOADING}|\.(?P<hidden>.+\.\w{{2,7}})\.[a-z0-9]{{6}}", re.IGNORECASE)
_SPARKS_DRAFTS = "_temporary"


@dataclass(frozen=True)
class LandingFile:
    name: str  # relative to the table's landing folder
    path: Path
    size: int
    modified_at: float
    stamp: str  # differs after any write, so an equal stamp spares reading the file
    problem: str | None = None

    @contextlib.contextmanager
    def fetched(self, scratch: Path) -> Iterator["LandingFile"]:
        """This file, with its content at `path` within the block."""
        yield self

    def open(self) -> io.BufferedReader:
        return self.path.open("rb")

    def read_range(self, start: int, size: int) -> bytes:
        with self.open() as stream:
            stream.seek(start)
            return stream.read(size)

    def has_sibling(self, name: str, folders_up: int = 0) -> bool:
        return (self.path.parents[folders_up] / name).exists()

    def changed_since_listing(self) -> bool:
        return _describe(self.path, self.name).stamp != self.stamp

    def arrived_at(self) -> dt.datetime:
        # A copy may keep the original's modification time, but never its change time.
        return dt.datetime.fromtimestamp(self.path.lstat().st_ctime, dt.UTC)


class Landing(ABC):
    @abstractmethod
    def address(self, source: str, table: str) -> str:
        """Where a person finds a table's files."""

    @abstractmethod
    def files(self, source: str, table: str) -> list[LandingFile]:
        """A table's files in natural order, without hidden and temporary ones."""

    @abstractmethod
    def uploads(self, source: str, table: str) -> list[LandingFile]:
        """The files that still have a temporary name, each under the name that it is to have."""


@dataclass(frozen=True)
class LocalLanding(Landing):
    folder: Path

    def address(self, source: str, table: str) -> str:
        return str(self.folder / source / table)

    def files(self, source: str, table: str) -> list[LandingFile]:
        top = self.folder / source / table
        return list(_walk(top, "", frozenset())) if top.exists() else []

    def uploads(self, source: str, table: str) -> list[LandingFile]:
        top = self.folder / source / table
        names = (Path(folder, name).relative_to(top) for folder, _, files in os.walk(top) for name in files)
        return [_describe(top / name, final) for name in names if (final := final_name(_as_text(name.as_posix())))]


def local_files_matching(root: Path, pattern: str) -> list[LandingFile]:
    return [_describe(root / name, name) for name in glob.glob(pattern, root_dir=root, recursive=True)]


def is_temporary(name: str) -> bool:
    """Whether it ends as an unfinished upload, a checksum or a backup does."""
    return _NOT_DATA.search(name) is not None


def is_data(name: str, *, is_folder: bool) -> bool:
    # A partition's value may end like a temporary file, as in event=file.download.
    is_partition_folder = is_folder and "=" in name and not name.startswith(".")
    return is_partition_folder or not (name.startswith(_HIDDEN) or is_temporary(name))


def final_name(name: str) -> str | None:
    """Of a file that is being uploaded. None for any other."""
    *folders, last = name.split("/")
    if _SPARKS_DRAFTS in folders and is_data(last, is_folder=False):
        folders = folders[: folders.index(_SPARKS_DRAFTS)]
    elif found := _TEMPORARY.fullmatch(last):
        last = found["name"] or found["hidden"]
    else:
        return None
    will_be_data = is_data(last, is_folder=False) and all(is_data(folder, is_folder=True) for folder in folders)
    return "/".join([*folders, last]) if will_be_data else None


def natural_order(name: str) -> tuple[list[tuple[str, int]], str]:
    """For sorting, so that page-2 comes before page-12."""
    # A number counts as a digit among the characters, and then by its value.
    pieces = re.findall(r"([^0-9]*)([0-9]{0,100})", name)
    return [(text + "0" * bool(digits), int(digits or 0)) for text, digits in pieces], name


def _as_text(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")


def _walk(folder: Path, prefix: str, parents: frozenset[Path]) -> Iterator[LandingFile]:
    real = folder.resolve()
    if real in parents:
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: natural_order(entry.name))
    except OSError as error:
        yield LandingFile(prefix, folder, 0, 0, "", f"cannot be listed ({error.strerror})")
        return
    for entry in entries:
        path = folder / entry.name
        # The listing tells the kind of all but a link, which may lead nowhere or in a circle.
        is_folder = path.is_dir() if entry.is_symlink() else entry.is_dir()
        if not is_data(entry.name, is_folder=is_folder):
            continue
        name = prefix + _as_text(entry.name)
        if is_folder:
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
