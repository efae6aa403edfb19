"""Turning input into Bronze data files, a whole batch or none of it."""

import copy
import datetime as dt
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import polars as pl
from pyiceberg.manifest import DataFile

from medallion_assets.decode.files.lines import Span
from medallion_assets.decode.files.streams import CHUNK_BYTES
from medallion_assets.decode.records import with_all_columns
from medallion_assets.lake.table import Table
from medallion_assets.runtime.chunks import CHUNK_ROWS
from medallion_assets.runtime.parallel import map_ordered

_CHUNKS_BY_HOUR = 4


class Reserved(NamedTuple):
    """A span, and the identities that its records are to have."""

    span: Span
    batch: int
    first_ordinal: int
    batch_day: dt.date


def _as_they_are(rows: pl.DataFrame) -> pl.DataFrame:
    return rows


def _in_groups(chunks: Iterator[pl.DataFrame], size: int) -> Iterator[list[pl.DataFrame]]:
    while group := list(itertools.islice(chunks, size)):
        yield group


def in_chunks(records: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Small frames, joined up to the size of a Bronze file."""
    chunk: list[pl.DataFrame] = []
    size = 0.0
    for part in records:
        if chunk and size + part.estimated_size() > CHUNK_BYTES:
            yield pl.concat(chunk)
            chunk, size = [], 0
        chunk.append(part)
        size += part.estimated_size()
    if chunk:
        yield pl.concat(chunk)


class BatchWriter:
    def __init__(
        self, table: Table, last_batch: int, placed: Callable[[pl.DataFrame], pl.DataFrame] = _as_they_are
    ) -> None:
        """`placed` fills in the columns that partition the table, where those come from the payload."""
        self._placed = placed
        self.last_batch = last_batch
        self.records = 0
        self.ingested_at = dt.datetime.now(dt.UTC)
        self._table = table
        # A chunk of events may touch every hour of a day, and each gets a file.
        self._chunks_at_once = _CHUNKS_BY_HOUR if table.spec.hour else 1
        self.reserved: list[Reserved] = []
        self._files: list[DataFile] = []
        self._small: list[pl.DataFrame] = []
        self._small_rows, self._small_bytes = 0, 0.0

    def after(self, last_batch: int) -> "BatchWriter":
        """An empty one for a task, whose batches `take_in` then adds to these."""
        other = copy.copy(self)
        other.last_batch, other.records = last_batch, 0
        other._small_rows, other._small_bytes = 0, 0
        other.reserved, other._files, other._small = [], [], []
        return other

    def take_in(self, files: list[DataFile], records: int, last_batch: int) -> None:
        self._files += files
        self.records += records
        self.last_batch = last_batch

    def write_reserved(self, place: Reserved, chunk: pl.DataFrame) -> list[DataFile]:
        return self._write([self._identified(chunk, place.batch, place.first_ordinal, place.batch_day)])

    def add(
        self, chunks: Iterable[pl.DataFrame | Span], batch_day: dt.date | None = None, first_ordinal: int = 0
    ) -> int:
        """One batch, as frames of Bronze's columns; those left out are null. If the input raises, nothing is added."""
        reserved: list[Reserved] = []
        numbered = self._numbered(chunks, batch_day or self.ingested_at.date(), first_ordinal, reserved)
        first = list(itertools.islice(numbered, 2))
        if len(first) == 2:
            parts = itertools.chain(first, numbered)
            files = list(itertools.chain(*map_ordered(self._write, _in_groups(parts, self._chunks_at_once))))
            self._files += files
        elif first:
            # Many small batches share a file, which Silver takes as one chunk.
            if self._small_rows + first[0].height > CHUNK_ROWS:
                self._flush()
            self._small += first
            self._small_rows += first[0].height
            self._small_bytes += first[0].estimated_size()
            if self._small_bytes >= CHUNK_BYTES:
                self._flush()
        self.reserved += reserved
        count = self._batch_records
        self.records += count
        self.last_batch += bool(count)
        return count

    def finish(self) -> list[DataFile]:
        self._flush()
        return self._files

    def _write(self, chunks: list[pl.DataFrame]) -> list[DataFile]:
        placed = list(map(self._placed, chunks))
        # Where all are of one hour, a file still holds about one chunk.
        limit = int(1.25 * max(rows.estimated_size() for rows in placed)) if len(placed) > 1 else None
        return self._table.write(pl.concat(placed), limit)

    def _flush(self) -> None:
        if self._small:
            self._files += self._write([pl.concat(self._small)])
        self._small, self._small_rows, self._small_bytes = [], 0, 0

    def _numbered(
        self, chunks: Iterable[pl.DataFrame | Span], batch_day: dt.date, first_ordinal: int, reserved: list[Reserved]
    ) -> Iterator[pl.DataFrame]:
        self._batch_records = 0
        for chunk in chunks:
            first = first_ordinal + self._batch_records
            self._batch_records += chunk.height
            if chunk.height and isinstance(chunk, Span):
                reserved.append(Reserved(chunk, self.last_batch + 1, first, batch_day))
            elif chunk.height and isinstance(chunk, pl.DataFrame):
                yield self._identified(chunk, self.last_batch + 1, first, batch_day)

    def _identified(self, chunk: pl.DataFrame, batch: int, first_ordinal: int, batch_day: dt.date) -> pl.DataFrame:
        rows = chunk.with_columns(
            _batch=batch,
            _ordinal=pl.int_range(pl.len(), dtype=pl.Int64) + first_ordinal,
            _ingested_at=self.ingested_at,
            _batch_day=batch_day,
        )
        return with_all_columns(rows, self._table.spec.schema)
