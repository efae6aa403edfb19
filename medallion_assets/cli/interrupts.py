"""Ctrl-C ends any command within seconds, with a sentence. Like a crash, it costs only a rerun.

Python runs a signal's handler only between statements, so never within a long call of DuckDB or Polars. But it writes
each signal to a socket at once, whoever has set the handler, and a thread waits there.
"""

import contextlib
import os
import select
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from typing import NoReturn

EXIT_STATUS = 128 + signal.SIGINT
# How long a command has to release its locks and delete its drafts.
_GRACE_SECONDS = 2.5
_STDERR = 2


@contextlib.contextmanager
def ending_on_interrupt() -> Iterator[None]:
    listener, sender = socket.socketpair()
    sender.setblocking(False)
    watch = _Watch(listener)
    before = signal.set_wakeup_fd(sender.fileno())
    threading.Thread(target=watch.wait, name="interrupts", daemon=True).start()
    try:
        yield
    except BaseException as error:
        # A server takes Ctrl-C for its ordinary end.
        has_succeeded = isinstance(error, SystemExit) and not error.code
        if not has_succeeded and watch.was_interrupted():
            with contextlib.suppress(OSError):
                sys.stdout.flush()
            watch.end_process()
        raise
    finally:
        signal.set_wakeup_fd(before)
        sender.close()


def leave_to_command() -> None:
    """For a command that has to stop other processes first, however long that takes."""
    signal.set_wakeup_fd(-1)


class _Watch:
    def __init__(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        self._listener = listener
        self._lock = threading.Lock()
        self._is_closed = False
        self._terminal: int | None = None  # the real stderr, once there has been an interrupt

    def wait(self) -> None:
        while not self._is_closed:
            select.select([self._listener], [], [])
            if self.was_interrupted():
                time.sleep(_GRACE_SECONDS)
                self.end_process()
        self._listener.close()

    def was_interrupted(self) -> bool:
        with self._lock, contextlib.suppress(BlockingIOError):
            signals = self._listener.recv(4096)
            self._is_closed = not signals
            if signal.SIGINT in signals and self._terminal is None:
                # From here on, libraries report the interrupt as an error of their own, with a stack trace.
                self._terminal = os.dup(_STDERR)
                os.dup2(os.open(os.devnull, os.O_WRONLY), _STDERR)
        return self._terminal is not None

    def end_process(self) -> NoReturn:
        """At once, since a thread may still be in a query with no end."""
        with self._lock, contextlib.suppress(OSError):
            os.write(self._terminal or _STDERR, b"Interrupted. Nothing is lost; repeat the command to finish it.\n")
        os._exit(EXIT_STATUS)
