"""Failing one write, delete or commit under a folder, by patching the libraries that the product writes through."""

import contextlib
import errno
import io
import os
import re
import shutil
import sqlite3
import threading
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import duckdb
from pyiceberg.io.pyarrow import PyArrowFileIO
from sqlalchemy.engine.default import DefaultDialect

from medallion_assets.lake import gold_database
from medallion_assets_tests.support import Killed
from medallion_resources.synced_io import SyncedFile

KILL_BEFORE, KILL_AFTER, FALSE_FAILURE, FULL_DISK = MODES = ("kill before", "kill after", "false failure", "full disk")
_TABLE_FILES = {
    r"-deletes\.parquet": "delete file",
    r"/data/": "data file",
    r"/files/": "kept file",
    r"\.metadata\.json": "metadata file",
    r"/snap-": "manifest list",
    r"\.avro": "manifest",
    r"/progress-": "progress file",
}


@dataclass(frozen=True)
class Fault:
    mode: str
    number: int  # how many points pass before it
    commits_only: bool = False


class Injector:
    """After a kill every write and delete fails too, so no handler tidies up. A full disk stays full."""

    def __init__(self, lake, fault=None):
        self.lake, self.fault = lake, fault
        self.passed, self.hit = [], None
        self._left = fault.number if fault else -1
        self._is_dead = self._is_full = False
        self._files_at_death, self._committing = set(), "catalog"
        self._lock = threading.RLock()

    @contextlib.contextmanager
    def armed(self):
        patches = [
            (SyncedFile, "create", self._create),
            (PyArrowFileIO, "delete", self._on("delete", lambda _, location: location)),
            (DefaultDialect, "do_commit", self._commit),
            (Path, "write_bytes", self._on("write", lambda path, _: path)),
            (shutil, "copyfile", self._on("write", lambda _, target, **__: target)),
            (gold_database, "_write", self._on("write", lambda _, file, *__: file, duckdb.IOException)),
            (os, "replace", self._on("rename", lambda _, target, **__: target)),
            (os, "unlink", self._on("delete", lambda path, **_: path)),
            (shutil, "rmtree", self._on("delete", lambda path, *_, **__: path)),
        ]
        with contextlib.ExitStack() as stack:
            for owner, name, wrap in patches:
                stack.enter_context(mock.patch.object(owner, name, wrap(getattr(owner, name))))
            try:
                yield self
            finally:
                assert not (tidied := self._files_at_death - self._files()), f"a dead process deleted {tidied}"

    def _on(self, verb, target_of, error=OSError):
        def wrap(real):
            def faulty(*arguments, **named):
                with self._lock:
                    target = target_of(*arguments, **named)
                    mode = self._reach(verb, target)
                    if mode == FULL_DISK and verb == "write":
                        Path(target).touch()
                    return self._apply(mode, lambda: real(*arguments, **named), error)

            return faulty

        return wrap

    def _commit(self, real):
        def faulty(dialect, connection):
            with self._lock:
                mode = KILL_BEFORE if self._is_dead else self._decide(f"commit {self._committing}", is_commit=True)
                self._committing = "catalog"
                if mode in (KILL_BEFORE, FULL_DISK):
                    connection.rollback()  # as SQLite does
                return self._apply(mode, lambda: real(dialect, connection), sqlite3.OperationalError)

        return faulty

    def _create(self, real):
        injector = self

        class Stream(io.BytesIO):
            def __init__(self, file, mode):
                super().__init__()
                self.file, self.mode = file, mode

            def close(self):
                if not self.closed:
                    content = self.getvalue()
                    super().close()
                    with real(self.file, overwrite=True) as stream:
                        # Either cuts the file short, which is the worst that "before it is written" can be.
                        stream.write(content[: len(content) // 2] if self.mode in (KILL_BEFORE, FULL_DISK) else content)
                    injector._apply(self.mode, lambda: None, OSError)

        def faulty(file, overwrite=False):
            with self._lock:
                mode = self._reach("write", file.location)
                if file.location.endswith(".metadata.json"):
                    self._committing = _layer(self._name(file.location) or "elsewhere")
                return Stream(file, mode) if mode else real(file, overwrite)

        return faulty

    def _reach(self, verb, target):
        name = self._name(target)
        if name is None or name.startswith("locks"):
            return None
        is_idle = verb == "delete" and not (self.lake / name).exists()
        if (is_idle or name.startswith("scratch")) and not self._is_dead:
            return None
        return self._decide(f"{verb} {_kind(name)}", needs_room=verb == "write")

    def _decide(self, point, *, is_commit=False, needs_room=True):
        if self._is_dead:
            raise Killed
        if self._is_full and needs_room:
            return FULL_DISK
        self.passed.append(point)
        if self.fault and (is_commit or not self.fault.commits_only):
            self._left -= 1
            if self._left == -1:
                self.hit, self._is_full = point, self.fault.mode == FULL_DISK
                return self.fault.mode
        return None

    def _apply(self, mode, work, error):
        result = work() if mode not in (KILL_BEFORE, FULL_DISK) else None
        if mode in (KILL_BEFORE, KILL_AFTER):
            with self._lock:
                self._is_dead, self._files_at_death = True, self._files()
            raise Killed
        if mode:
            code = errno.ENOSPC if mode == FULL_DISK else errno.EIO
            raise OSError(code, os.strerror(code)) if error is OSError else error(os.strerror(code))
        return result

    def _name(self, target):
        path = str(getattr(target, "location", target)).removeprefix("file://")
        return path.removeprefix(f"{self.lake}/") if path.startswith(f"{self.lake}/") else None

    def _files(self):
        if not self._is_dead:
            return set()
        folders = (each for each in os.walk(self.lake) if not each[0].startswith(f"{self.lake}/locks"))
        return {f"{folder}/{name}" for folder, _, names in folders for name in names if not name.endswith("-journal")}


def _layer(name):
    return "quarantine" if "_quarantine/" in name else "history" if "_history/" in name else name.partition("/")[0]


def _kind(name):
    if "/" not in name:
        return re.sub(r"^\.|\.([0-9a-f]{32}|draft)$", "", name)
    found = next((kind for pattern, kind in _TABLE_FILES.items() if re.search(pattern, name)), "file")
    return f"{_layer(name)} {found}"
