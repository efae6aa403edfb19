"""Hearing from the operating system that files have arrived, so that nobody has to look for them every moment."""

import contextlib
import threading
import time
from pathlib import Path

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver

# The files of one delivery seldom come at one instant.
_QUIET_SECONDS = 0.15
_LONGEST_DELIVERY_SECONDS = 1.0
_LONGEST_WRITE_SECONDS = 5.0
_CLOSINGS = (events.EVENT_TYPE_CLOSED, events.EVENT_TYPE_CLOSED_NO_WRITE)
_READINGS = (events.EVENT_TYPE_OPENED, events.EVENT_TYPE_CLOSED_NO_WRITE)


class FolderWatch(events.FileSystemEventHandler):
    """Only a hint: nothing is heard of a network drive, a linked folder or a bucket."""

    def __init__(self) -> None:
        self._observer: BaseObserver | None = None
        self._watched: tuple[Path, int] | None = None
        self._changed = threading.Event()
        self._changed_at = 0.0
        self._open: set[bytes | str] = set()
        self._being_written: set[bytes | str] = set()

    def wait(self, folder: Path, seconds: float) -> None:
        """Until something in the folder has changed and its writer is done, or the time is up."""
        self._follow(folder)
        if not self._changed.wait(seconds):
            return
        started = time.monotonic()
        while not self._is_complete(time.monotonic() - started):
            time.sleep(_QUIET_SECONDS / 5)
        self._changed.clear()
        self._being_written.clear()

    def close(self) -> None:
        if self._observer:
            self._observer.stop()
        self._observer = self._watched = None

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        path = event.src_path
        if event.event_type == events.EVENT_TYPE_OPENED:
            self._open.add(path)
        elif event.event_type == events.EVENT_TYPE_MODIFIED:
            if path in self._open:
                self._being_written.add(path)
        elif event.event_type in (*_CLOSINGS, events.EVENT_TYPE_MOVED, events.EVENT_TYPE_DELETED):
            self._open.discard(path)
            self._being_written.discard(path)
        if event.event_type not in _READINGS:
            self._changed_at = time.monotonic()
            self._changed.set()

    def _is_complete(self, waited: float) -> bool:
        if self._being_written:
            return waited > _LONGEST_WRITE_SECONDS
        return time.monotonic() - self._changed_at > _QUIET_SECONDS or waited > _LONGEST_DELIVERY_SECONDS

    def _follow(self, folder: Path) -> None:
        # The folder may be missing, or the system may have no watches left.
        with contextlib.suppress(OSError):
            wanted = folder, folder.stat().st_ino
            if wanted != self._watched:
                self.close()
                self._watched, self._observer = wanted, Observer()
                self._observer.schedule(self, str(folder), recursive=True)
                self._observer.start()
                self._changed.set()  # for what came before
