"""Allocator settings for the command line, whose loads free and take the same large buffers over and over."""

import atexit
import contextlib
import ctypes
import gc
import os
import sys
from collections.abc import Iterator

_M_TOP_PAD, _M_MMAP_THRESHOLD = -2, -3


def keep_freed_memory() -> None:
    """Before Polars and Arrow are imported. Memory that goes back to the system costs page faults when it returns."""
    # Imports make a million objects that never die.
    gc.set_threshold(50_000, 20, 20)
    atexit.register(gc.freeze)
    arenas = 1 + (os.cpu_count() or 1) // 4
    os.environ.setdefault("_RJEM_MALLOC_CONF", f"dirty_decay_ms:5000,narenas:{arenas},oversize_threshold:0")  # Polars
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "5000")  # Arrow
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):  # Python's own blocks
        mallopt(_M_TOP_PAD, 64 << 20)
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)


@contextlib.contextmanager
def starting_up() -> Iterator[None]:
    """What is made meanwhile lives to the end, so the garbage collector never looks at it."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
