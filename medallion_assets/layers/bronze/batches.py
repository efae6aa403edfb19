"""Turning input into Bronze data files, a whole batch or none of it."""

import datetime as dt
import itertools
from collections.abc import Callable, Iterable, Iterator

import polars as pl
from pyiceberg.manifest import DataFile

from medallion_assets.lake.table import Table
from medallion_assets.layers.parallel import map_ordered

# Silver decodes one Bronze file at a time, so this bounds its memory too.
# From 32 MiB on, the C library would map fresh pages for every block.
CHUNK_BYTES = 30 << 20


class BatchWriter:
    def __init__(
        self, table: Table, last_batch: int, placed: Callable[[pl.DataFrame], pl.DataFrame] = lambda rows: rows
    ) -> None:
        """`placed` fills in the columns that partition the table, where those come from the payload."""
        self._placed = placed
        self.last_batch = last_batch
        self.records = 0
        self.ingested_at = dt.datetime.now(dt.UTC)
        self._table = table
        self._files: list[DataFile] = []
        self._small: list[pl.DataFrame] = []
        self._small_bytes = 0.0

    def add(self, chunks: Iterable[pl.DataFrame], batch_day: dt.date | None = None) -> int:
        """One batch, as frames of Bronze's columns; those left out are null. If the input raises, nothing is added."""
        numbered = self._numbered(chunks, batch_day or self.ingested_at.date())
        first = list(itertools.islice(numbered, 2))
        if len(first) == 2:
            files = list(itertools.chain(*map_ordered(self._write, itertools.chain(first, numbered))))
            self._files += files
        elif first:
            # Many small batches share a file.
            self._small += first
            self._small_bytes += first[0].estimated_size()
            if self._small_bytes >= CHUNK_BYTES:
                self._flush()
        count = self._batch_records
        self.records += count
        self.last_batch += bool(count)
        return count

    def finish(self) -> list[DataFile]:
        self._flush()
        return self._files

    def _write(self, rows: pl.DataFrame) -> list[DataFile]:
        return self._table.write(self._placed(rows))

    def _flush(self) -> None:
        if self._small:
            self._files += self._write(pl.concat(self._small))
        self._small, self._small_bytes = [], 0

    def _numbered(self, chunks: Iterable[pl.DataFrame], batch_day: dt.date) -> Iterator[pl.DataFrame]:
        schema = self._table.spec.schema
        self._batch_records = 0
        for chunk in chunks:
            if chunk.height:
                rows = chunk.with_columns(
                    _batch=self.last_batch + 1,
                    _ordinal=pl.int_range(pl.len(), dtype=pl.Int64) + self._batch_records,
                    _ingested_at=self.ingested_at,
                    _batch_day=batch_day,
                )
                self._batch_records += chunk.height
                yield rows.select(
                    (pl.col(name) if name in rows else pl.lit(None)).cast(kind).alias(name)
                    for name, kind in schema.items()
                )
