"""Giving freed memory back to the system."""

import ctypes


def release_freed_memory() -> None:
    """The C library keeps what Python and the drivers have freed, and Polars, with its own allocator, cannot use it."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
