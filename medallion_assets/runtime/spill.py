"""Rows that one task keeps for later ones: in memory while they are few, else on disk, or in the store."""

import contextlib
import io
import shutil
import threading
import uuid
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, islice
from pathlib import Path
from typing import NamedTuple

import polars as pl
import pyarrow as pa

from medallion_assets.lake.lake import Lake
from medallion_assets.lake.parquet import constant_columns
from medallion_resources.errors import MedallionError
from medallion_resources.iceberg import Warehouse, readable, scan_options

_ROW_GROUP_BYTES = 1 << 20  # the least that is fetched for a slice
_VIEW_BYTES = 16
_HELD_FILES = 128  # well within any limit on open files


class Spill(ABC):
    constants = pl.DataFrame()  # the values that all rows are known to share

    @abstractmethod
    def scan(self, start: int, rows: int) -> pl.LazyFrame:
        """Little but those rows is read."""

    def discard(self) -> None:
        """Nothing will read it again. What is left goes with its `Scratch`."""
        return


class Slice(NamedTuple):
    spill: Spill
    start: int
    rows: int
    size: float  # in memory

    def scan(self) -> pl.LazyFrame:
        return self.spill.scan(self.start, self.rows)


class Spiller(ABC):
    """Several threads may give it rows."""

    @abstractmethod
    def put(self, rows: pl.DataFrame) -> Spill: ...

    def put_all(self, frames: Sequence[pl.DataFrame]) -> list[Slice]:
        """As one file."""
        if not frames:
            return []
        spill, starts = self.put(pl.concat(frames)), accumulate(map(len, frames), initial=0)
        return [Slice(spill, at, each.height, size_in_memory(each)) for at, each in zip(starts, frames, strict=False)]


class LocalSpiller(Spiller):
    """The first rows stay in memory, up to both limits."""

    def __init__(self, folder: Path, rows: int = 0, size: float = 0) -> None:
        self._folder, self._rows_left, self._bytes_left = folder, rows, size
        self._lock = threading.Lock()

    def put(self, rows: pl.DataFrame) -> Spill:
        with self._lock:
            self._rows_left -= rows.height
            self._bytes_left -= size_in_memory(rows)
            if self._rows_left >= 0 and self._bytes_left > 0:
                return _Held(detached(rows))
        # The first column stays, since a frame with none has no rows.
        constants = constant_columns(rows.drop(rows.columns[0]))
        table = pa.table({column.name: _compact(column) for column in rows.drop(constants).rechunk()})
        path = self._folder / f"{uuid.uuid4()}.arrow"
        with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, table.schema) as writer:
            writer.write_table(table)
        return _OnDisk(path, rows.columns, detached(rows.head(1).select(constants)))


@dataclass(frozen=True)
class StoreSpiller(Spiller):
    warehouse: Warehouse
    folder: str

    def put(self, rows: pl.DataFrame) -> Spill:
        content, name = io.BytesIO(), f"{self.folder}/{uuid.uuid4()}.parquet"
        group = 1 + rows.height * _ROW_GROUP_BYTES // (1 + int(rows.estimated_size()))
        rows.write_parquet(content, compression="lz4", statistics=False, row_group_size=group)
        self.warehouse.store.write(name, content.getvalue())
        return _InStore(self.warehouse, name)


@dataclass(frozen=True)
class Scratch:
    """A step's own place for such rows, which its tasks can reach."""

    lake: Lake
    folder: Path

    @classmethod
    @contextlib.contextmanager
    def of(cls, lake: Lake, name: str) -> Iterator["Scratch"]:
        """For the holder of that lock, so whatever is there was left by a run that stopped."""
        scratch = cls(lake, lake.scratch(name))
        scratch._clear()
        scratch.folder.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
        finally:
            with contextlib.suppress(MedallionError, OSError):
                scratch._clear()

    def spiller(self, rows: int, size: float) -> Spiller:
        """So much may stay in memory, if the tasks share it."""
        if self.lake.cluster:
            return StoreSpiller(self.lake.warehouse, self._in_store)
        return LocalSpiller(self.folder, rows, size)

    @property
    def _in_store(self) -> str:
        return f"scratch/{self.folder.name}"

    def _clear(self) -> None:
        # Freeing a file's blocks waits for the disk. Of one that is open only the name goes now, so the run need not.
        held = contextlib.ExitStack()
        with contextlib.suppress(OSError):
            for file in islice(self.folder.glob("*.arrow"), _HELD_FILES):
                held.enter_context(file.open("rb"))
        shutil.rmtree(self.folder, ignore_errors=True)
        threading.Thread(target=held.close).start()
        if self.lake.cluster:
            self.lake.store.clear(self._in_store)


def _compact(column: pl.Series) -> pa.Array:
    """Text has no views then, which would point all over the file, and narrow offsets where those reach."""
    if column.dtype == pl.String and column.estimated_size() < 1 << 31:
        return column.to_arrow(compat_level=pl.CompatLevel.newest()).cast(pa.string())
    return column.to_arrow(compat_level=pl.CompatLevel.oldest())


def size_in_memory(rows: pl.DataFrame) -> float:
    """Polars leaves out the view that each text has, null or not, which is most of a table of many short ones."""
    texts = [column for column in rows if column.dtype in (pl.String, pl.Binary) and column.count()]
    return rows.estimated_size() + _VIEW_BYTES * rows.height * len(texts)


def detached(rows: pl.DataFrame) -> pl.DataFrame:
    """A copy by way of Arrow. A few rows that are picked from a chunk would otherwise keep all of its text alive."""
    return pl.DataFrame(rows.to_arrow(compat_level=pl.CompatLevel.oldest()))


def read_together(slices: Sequence[Slice], where: pl.Expr) -> pl.DataFrame:
    """A column that has one value in all of them is a literal, which takes no memory and costs nothing to sort."""
    first, *others = (each.spill.constants for each in slices)
    shared = [value for value in first if all(value.name in each and each[value.name].equals(value) for each in others)]
    rows = pl.concat(each.scan() for each in slices).filter(where)
    return rows.with_columns(pl.lit(value).first() for value in shared).collect()


def read_each(slices: Iterable[Slice]) -> dict[Slice, pl.DataFrame]:
    """Neighbours in a file are read together."""
    by_spill: dict[Spill, list[list[Slice]]] = defaultdict(list)
    for each in sorted(slices, key=lambda each: each.start):
        runs = by_spill[each.spill]
        if runs and runs[-1][-1].start + runs[-1][-1].rows == each.start:
            runs[-1].append(each)
        else:
            runs.append([each])
    runs = [run for of_spill in by_spill.values() for run in of_spill]
    frames = pl.collect_all(run[0].spill.scan(run[0].start, sum(each.rows for each in run)) for run in runs)
    found: dict[Slice, pl.DataFrame] = {}
    for run, rows in zip(runs, frames, strict=True):
        found |= {each: rows.slice(each.start - run[0].start, each.rows) for each in run}
    return found


@dataclass(frozen=True, eq=False)
class _Held(Spill):
    held: pl.DataFrame

    def scan(self, start: int, rows: int) -> pl.LazyFrame:
        return self.held.slice(start, rows).lazy()


@dataclass(frozen=True, eq=False)
class _OnDisk(Spill):
    path: Path
    columns: list[str]
    constants: pl.DataFrame = field()  # these are not written

    def scan(self, start: int, rows: int) -> pl.LazyFrame:
        with pa.memory_map(str(self.path)) as file:
            whole = pa.ipc.open_file(file).read_all()
            wanted = whole.slice(start, rows)
            # The system maps far more than a small slice, and that counts as memory for as long as the rows are used.
            is_small = 0 < rows < whole.num_rows / 4
            part = pl.DataFrame(pa.concat_batches(wanted.to_batches()) if is_small else wanted)
        shared = [pl.lit(each).first() for each in self.constants]
        return part.with_columns(shared).select(self.columns).lazy()

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            self.path.unlink()


@dataclass(frozen=True)
class _InStore(Spill):
    warehouse: Warehouse
    name: str

    def scan(self, start: int, rows: int) -> pl.LazyFrame:
        path = readable(f"{self.warehouse.location}/{self.name}")
        options = scan_options(self.warehouse.io, path)
        return pl.scan_parquet(path, glob=False, hive_partitioning=False, **options).slice(start, rows)
