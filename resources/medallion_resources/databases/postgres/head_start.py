"""Having the server decode a long log while this process is still starting.

The server gives no row of a slot until it has decoded them all, at about two seconds for a million changes. So a
thread takes the run's snapshot first of all, and asks for the log up to it. The round goes on from there if it can.
Moving the slot takes the server another pass over that log, which it makes while the run goes on to Silver.
"""

import datetime as dt
import queue
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress

from medallion_resources.databases.postgres.connection import Connection
from medallion_resources.databases.postgres.slot import Slot
from medallion_resources.databases.postgres.snapshot import PostgresSnapshot
from medallion_resources.databases.postgres.wanted_columns import WantedColumns
from medallion_resources.errors import MedallionError

# A server that is slow to answer holds up neither the start of a run nor its end for longer.
_WAIT_SECONDS = 0.5
# An open snapshot keeps the server from vacuuming, so one that waits behind other steps is given up.
_KEPT_SECONDS = 30


class _HeadStart(threading.Thread):
    def __init__(self, url: str, slot_name: str, wanted: WantedColumns) -> None:
        super().__init__(name="head-start", daemon=True)
        self._url, self._slot_name, self._wanted = url, slot_name, wanted
        self._has_asked, self._is_decoded, self._is_over = threading.Event(), threading.Event(), threading.Event()
        self._decoding: Connection | None = None
        self._decoding_lock = threading.Lock()
        self._offered: queue.SimpleQueue[PostgresSnapshot] = queue.SimpleQueue()
        self.advancing: Future[None] | None = None

    def begin(self) -> None:
        self.start()
        self._has_asked.wait(_WAIT_SECONDS)

    def run(self) -> None:
        try:
            # The round meets the same error, and reports it.
            with suppress(MedallionError):
                self._decode()
        finally:
            self._has_asked.set()
            self._is_decoded.set()
        self._is_over.wait(_KEPT_SECONDS)
        with suppress(queue.Empty):
            self._offered.get_nowait().close()

    def take(self) -> PostgresSnapshot | None:
        if self._has_asked.is_set():
            self._is_decoded.wait()
        try:
            return None if self._is_over.is_set() else self._offered.get_nowait()
        except queue.Empty:
            return None
        finally:
            self._is_over.set()  # one that comes later would be out of date

    def end(self) -> None:
        self._is_over.set()
        with self._decoding_lock:
            if self._decoding:
                self._decoding.cancel()
        self.join(_WAIT_SECONDS)

    def _decode(self) -> None:
        with ExitStack() as stack:
            slot = Slot(stack.enter_context(closing(Connection(self._url))), self._slot_name, lambda _: None)
            if not slot.has_backlog():
                return
            now = dt.datetime.now(dt.UTC)
            snapshot = stack.enter_context(closing(PostgresSnapshot(self._url, slot)))
            snapshot.began_at = now
            with self._decoding_lock:
                if self._is_over.is_set():
                    return  # the round has its own snapshot, and would have to wait for the slot
                self._decoding = slot.connection
                self._has_asked.set()
            try:
                snapshot.begin_log(self._wanted)
            finally:
                with self._decoding_lock:
                    self._decoding = None
            stack.pop_all()
        snapshot.also_close(slot.connection)
        self._offered.put(snapshot)


_head_starts: dict[tuple[str, str], _HeadStart] = {}


@contextmanager
def head_start(url: str, name: str, wanted: WantedColumns) -> Iterator[None]:
    start = _head_starts[url, name] = _HeadStart(url, name, wanted)
    start.begin()
    try:
        yield
    finally:
        del _head_starts[url, name]
        start.end()
    if start.advancing:
        start.advancing.result()


def take(url: str, name: str) -> PostgresSnapshot | None:
    """Waits until the server has decoded the log. Only the first call gets the snapshot, and has to close it."""
    start = _head_starts.get((url, name))
    return start.take() if start else None


def advance_meanwhile(url: str, name: str, lsn: int) -> None:
    """After a round on the snapshot that was taken. The run waits for it at its end, and reports its error."""

    def advance() -> None:
        with closing(Connection(url)) as connection:
            Slot(connection, name, lambda _: None).advance(lsn)

    pool = ThreadPoolExecutor(1)
    _head_starts[url, name].advancing = pool.submit(advance)
    pool.shutdown(wait=False)
