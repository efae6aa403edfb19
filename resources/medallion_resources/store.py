"""The files of a lake, by name, wherever they are kept. A name is relative to the lake and has forward slashes."""

import contextlib
import datetime as dt
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from medallion_resources.local_files import write_atomically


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
    def exists(self, name: str) -> bool: ...

    @abstractmethod
    def delete(self, names: Iterable[str]) -> None:
        """A file that is already gone is no error."""

    @abstractmethod
    def list(self, folder: str = "") -> Iterator[StoredFile]:
        """Every file below a folder, at any depth. Links are neither listed nor followed."""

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
        write_atomically(self.folder / name, content)

    def exists(self, name: str) -> bool:
        return (self.folder / name).is_file()

    def delete(self, names: Iterable[str]) -> None:
        for name in names:
            (self.folder / name).unlink(missing_ok=True)

    def list(self, folder: str = "") -> Iterator[StoredFile]:
        top = self.folder / folder
        if top.resolve() != self.folder.resolve() / folder:
            return
        waiting = [str(top)]
        while waiting:
            # Another process may delete what was just listed.
            with contextlib.suppress(FileNotFoundError), os.scandir(waiting.pop()) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append(entry.path)
                    elif entry.is_file(follow_symlinks=False):
                        with contextlib.suppress(FileNotFoundError):
                            found, name = entry.stat(), Path(entry.path).relative_to(self.folder).as_posix()
                            yield StoredFile(name, found.st_size, dt.datetime.fromtimestamp(found.st_mtime, dt.UTC))
