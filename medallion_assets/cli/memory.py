"""Allocator settings for the command line, whose loads free and take the same large buffers over and over."""

import atexit
import contextlib
import ctypes
import gc
import os
import sys
from collections.abc import Iterator

_M_TOP_PAD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -2, -3, -8


def keep_freed_memory() -> None:
    """Before Polars and Arrow are imported. Memory that goes back to the system costs page faults when it returns."""
    # Imports make a million objects that never die.
    gc.set_threshold(50_000, 20, 20)
    atexit.register(gc.freeze)
    # An arena's free memory is of no use to another, so there are few.
    arenas = 1 + (os.cpu_count() or 1) // 4
    polars_settings = f"dirty_decay_ms:2000,muzzy_decay_ms:0,narenas:{arenas},oversize_threshold:0"
    os.environ.setdefault("_RJEM_MALLOC_CONF", polars_settings)
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        # Arrow then shares the C library's memory with Python and DuckDB.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        mallopt(_M_TOP_PAD, 64 << 20)
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_ARENA_MAX, arenas)


@contextlib.contextmanager
def starting_up() -> Iterator[None]:
    """What is made meanwhile lives to the end, so the garbage collector never looks at it."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
