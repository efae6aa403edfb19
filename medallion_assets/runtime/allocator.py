"""Giving freed memory back to the system."""

import ctypes

import pyarrow as pa


def release_freed_memory() -> None:
    """Arrow and the C library keep what was freed, and Polars, with its own allocator, cannot use it."""
    pa.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
