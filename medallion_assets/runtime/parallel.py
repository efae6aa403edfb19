"""Keeping the cores busy with a bounded number of chunks in memory."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any, TypeVar

import polars as pl

from medallion_assets.runtime.allocator import release_freed_memory

# Polars counts only the cores that a container may use. One thread more fills in while another waits for the disk.
WORKERS = min(pl.thread_pool_size() + 1, 4)
_In = TypeVar("_In")
_Out = TypeVar("_Out")
_idle_pools: dict[int, list[ThreadPoolExecutor]] = defaultdict(list)  # by their number of threads


def ahead(items: Iterator[_Out], count: int = 1) -> Iterator[_Out]:
    """So many next items are made in another thread while this one is used. None may be None."""
    with _pool(1) as (pool, running):
        running.extend(pool.submit(next, items, None) for _ in range(count))
        while (item := _first_result(running)) is not None:
            running.append(pool.submit(next, items, None))
            yield item


@contextmanager
def meanwhile(work: Callable[[], _Out]) -> Iterator[Future[_Out]]:
    """It runs in another thread, and the block does not end before it has."""
    with _pool(1) as (pool, running):
        running.append(future := pool.submit(work))
        yield future


def map_ordered(work: Callable[[_In], _Out], items: Iterable[_In], workers: int = WORKERS) -> Iterator[_Out]:
    """Threads are enough: Polars, Arrow and DuckDB release the interpreter's lock."""
    is_large = False
    with _pool(workers) as (pool, running):
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > workers:
                is_large = True
                yield _first_result(running)
        while running:
            yield _first_result(running)
    if is_large:
        release_freed_memory()


def _first_result(running: deque[Future[_Out]]) -> _Out:
    wait([running[0]])  # before it is taken off, so that an interrupt still waits for it
    return running.popleft().result()


@contextmanager
def _pool(workers: int) -> Iterator[tuple[ThreadPoolExecutor, deque[Future[Any]]]]:
    """With a queue of its running work, which is waited for. Threads are kept, since each compiles Polars's regexes."""
    try:
        pool = _idle_pools[workers].pop()
    except IndexError:
        pool = ThreadPoolExecutor(workers)
    running: deque[Future[Any]] = deque()
    try:
        yield pool, running
    finally:
        wait(running)
        _idle_pools[workers].append(pool)
