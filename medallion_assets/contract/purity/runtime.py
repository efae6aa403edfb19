"""Stopping users' Python at a file, a socket or a process that reading its text did not reveal.

Python's audit events tell of these. Whose doing one is shows in the stack, so the guard also holds in Polars' own
threads, and leaves alone what the engine does meanwhile in others.
"""

import contextlib
import os
import site
import sys
import threading
import zoneinfo
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from medallion_assets.contract.code import Code
from medallion_assets.contract.purity.refusal import ImpureCodeError, Impurity

_READS = ("open", "os.listdir", "os.scandir")
_EVENTS = {
    **dict.fromkeys((*_READS, "os.remove", "os.rename", "os.mkdir", "sqlite3.connect"), Impurity.FILE),
    **dict.fromkeys(
        ("socket.__new__", "socket.connect", "socket.getaddrinfo", "socket.gethostbyname"), Impurity.NETWORK
    ),
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.exec", "os.fork", "os.posix_spawn"), Impurity.PROGRAM),
}
# What these do cannot change a row: they load code, write a log, or tidy up after the garbage collector.
_BYSTANDERS = {
    "importlib._bootstrap", "importlib._bootstrap_external", "_frozen_importlib", "importlib.metadata", "linecache",
    "logging", "warnings", "weakref",
}  # fmt: skip


@dataclass(eq=False)
class _Watch:
    code: Code
    refusal: ImpureCodeError | None = None

    def owns(self, frame: FrameType) -> bool:
        return frame.f_code.co_filename == str(self.code.path) or frame.f_globals.get("__name__") in self.code.helpers


_watches: list[_Watch] = []
_installing = threading.Lock()


@contextlib.contextmanager
def guarded(code: Code) -> Iterator[None]:
    """Raises the refusal at the end too, as the code or Polars may have caught it."""
    with _installing:
        _install()
    watch = _Watch(code)
    _watches.append(watch)
    try:
        yield
    finally:
        _watches.remove(watch)
        if watch.refusal:
            raise watch.refusal from None


@cache
def _install() -> None:
    _library_folders()
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if not _watches or event not in _EVENTS or (event in _READS and _is_library_data(arguments[0])):
        return
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__") not in _BYSTANDERS and frame.f_code.co_name != "__del__":
        if owners := [watch for watch in tuple(_watches) if watch.owns(frame)]:
            # Not the path or address, which may come from a row.
            evidence = f"{event} from {Path(frame.f_code.co_filename).name}, line {frame.f_lineno}"
            refusal = ImpureCodeError(owners[0].code.reference, _EVENTS[event], evidence)
            for watch in owners:
                watch.refusal = refusal
            raise refusal
        frame = frame.f_back


def _is_library_data(path: object) -> bool:
    """Time zones, country lists and the like are part of the installed code."""
    return isinstance(path, str | bytes | os.PathLike) and os.fsdecode(path).startswith(_library_folders())


@cache
def _library_folders() -> tuple[str, ...]:
    folders = (Path(os.__file__).parent, *site.getsitepackages(), site.getusersitepackages(), *zoneinfo.TZPATH)
    return tuple(f"{folder}{os.sep}" for folder in folders)
