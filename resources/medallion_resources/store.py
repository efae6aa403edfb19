"""The files of a lake, by name, wherever they are kept. A name is relative to the lake and has forward slashes."""

import contextlib
import datetime as dt
import glob
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

from medallion_resources.local_files import replacing, write_atomically
from medallion_resources.locks import confirm_locks


class StoredFile(NamedTuple):
    name: str
    size: int
    modified: dt.datetime


class Store(ABC):
    @property
    @abstractmethod
    def location(self) -> str:
        """The lake's root, as Iceberg's metadata spells it."""

    @abstractmethod
    def read(self, name: str) -> bytes | None:
        """None if there is no such file."""

    @abstractmethod
    def write(self, name: str, content: str | bytes) -> None:
        """A reader sees the old content or the new, never a part."""

    @abstractmethod
    def put(self, name: str, file: Path) -> None:
        """As `write`, from a local file of any size."""

    @abstractmethod
    def fetched(self, name: str) -> AbstractContextManager[Path]:
        """The file on local disk, for reading within the block. Raises FileNotFoundError."""

    @abstractmethod
    def mirrored(self, name: str) -> Path | None:
        """The file on local disk, to stay. It is downloaded only if it has changed. None if there is no such file."""

    @abstractmethod
    def swap_in(self, name: str, draft: Path) -> None:
        """As `put`, but the draft, which lies in the lake's local folder, is moved to where `mirrored` gives it."""

    @abstractmethod
    def stat(self, name: str) -> StoredFile | None: ...

    @abstractmethod
    def address(self, name: str) -> str:
        """Where a person finds the file."""

    def exists(self, name: str) -> bool:
        return self.stat(name) is not None

    def stamp_with_siblings(self, name: str) -> object:
        """Differs once the file is changed or lost; and, where that is cheap to tell, once any file beside it is."""
        return self.stat(name)

    @abstractmethod
    def delete(self, names: Iterable[str]) -> None:
        """A file that is already gone is no error."""

    @abstractmethod
    def list(self, folder: str = "") -> Iterator[StoredFile]:
        """Every file below a folder, at any depth. Links are neither listed nor followed."""

    @abstractmethod
    def names_starting(self, start: str) -> set[str]:
        """Cheaper than listing the folder."""

    def folders(self, folder: str) -> set[str]:
        """The names of those directly within it that hold a file."""
        below = (file.name.removeprefix(f"{folder}/") for file in self.list(folder))
        return {name.partition("/")[0] for name in below if "/" in name}

    def may_keep_deleted(self) -> bool:
        """Whether deleted and overwritten files may live on, as they do in a bucket that keeps versions."""
        return False

    def clear(self, folder: str) -> None:
        self.delete([file.name for file in self.list(folder)])

    def name_of(self, location: str) -> str | None:
        """The name of a file that Iceberg's metadata refers to, or None if it lies outside the lake."""
        name = location.removeprefix(f"{self.location}/")
        return None if name == location or ".." in name.split("/") else name


@dataclass(frozen=True)
class LocalStore(Store):
    folder: Path

    @property
    def location(self) -> str:
        # pyiceberg neither escapes nor unescapes a file URI, so an unusual path goes as a plain one.
        path = self.folder.as_posix()
        return path if set(path) & set("#?%;") else f"file://{path}"

    def read(self, name: str) -> bytes | None:
        try:
            return (self.folder / name).read_bytes()
        except FileNotFoundError:
            return None

    def write(self, name: str, content: str | bytes) -> None:
        confirm_locks()
        write_atomically(self.folder / name, content)

    def put(self, name: str, file: Path) -> None:
        with replacing(self.folder / name) as draft:
            shutil.copyfile(file, draft)
            confirm_locks()

    @contextlib.contextmanager
    def fetched(self, name: str) -> Iterator[Path]:
        (self.folder / name).stat()
        yield self.folder / name

    def mirrored(self, name: str) -> Path | None:
        return self.folder / name if self.exists(name) else None

    def swap_in(self, name: str, draft: Path) -> None:
        confirm_locks()
        draft.replace(self.folder / name)

    def stat(self, name: str) -> StoredFile | None:
        try:
            found = (self.folder / name).stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        return _described(name, found) if S_ISREG(found.st_mode) else None

    def stamp_with_siblings(self, name: str) -> object:
        path = self.folder / name
        try:
            file, folder = path.stat(), path.parent.stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        return file.st_size, file.st_ctime_ns, folder.st_mtime_ns

    def address(self, name: str) -> str:
        return str(self.folder / name)

    def delete(self, names: Iterable[str]) -> None:
        for name in names:
            confirm_locks()
            (self.folder / name).unlink(missing_ok=True)

    def clear(self, folder: str) -> None:
        super().clear(folder)
        with contextlib.suppress(OSError):
            (self.folder / folder).rmdir()

    def names_starting(self, start: str) -> set[str]:
        return set(glob.iglob(f"{glob.escape(start)}*", root_dir=self.folder))

    def list(self, folder: str = "") -> Iterator[StoredFile]:
        top = self.folder / folder
        if top.resolve() != self.folder.resolve() / folder:
            return
        waiting, start = [str(top)], len(f"{self.folder}/")
        while waiting:
            # Another process may delete what was just listed.
            with contextlib.suppress(FileNotFoundError), os.scandir(waiting.pop()) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append(entry.path)
                    elif entry.is_file(follow_symlinks=False):
                        with contextlib.suppress(FileNotFoundError):
                            yield _described(entry.path[start:], entry.stat())


def _described(name: str, found: os.stat_result) -> StoredFile:
    return StoredFile(name, found.st_size, dt.datetime.fromtimestamp(found.st_mtime, dt.UTC))
