"""One writer at a time, across processes. The operating system frees the lock of a process that dies."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from medallion_resources.errors import MedallionError

WAIT_SECONDS = 3600


@contextmanager
def exclusive(folder: Path, name: str, on_wait: Callable[[str], None] = lambda _: None) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / f"{name}.lock")
    try:
        lock.acquire(timeout=0.5)
    except Timeout:
        on_wait(f"waiting for another run that is writing {name}")
        try:
            lock.acquire(timeout=WAIT_SECONDS)
        except Timeout:
            raise MedallionError(
                f"Another run has been writing {name} for over an hour. Let it finish or stop it, then run again."
            ) from None
    try:
        yield
    finally:
        lock.release()
