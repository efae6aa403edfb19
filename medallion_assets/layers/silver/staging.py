"""Regrouping a run's rows from order of arrival into ranges of keys, through disk when they are many."""

import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from medallion_assets.layers.silver.spill import Spill, read_around, sample_of

BUCKET_ROWS = 250_000
BUCKET_BYTES = 96 << 20
_SAMPLE_EVERY = 200
_SORTABLE = (pl.Int32, pl.Int64, pl.String, pl.Date, pl.Datetime, pl.Decimal, pl.Binary)


class KeyRange(NamedTuple):
    """`low` is inside the range and `high` is not. None leaves a side open."""

    column: str
    low: Any
    high: Any

    @property
    def holds(self) -> pl.Expr:
        value, within = pl.col(self.column), pl.lit(True)
        if self.low is not None:
            within &= value >= self.low
        return within if self.high is None else within & (value < self.high)


class Staging:
    """Several threads may add to it."""

    def __init__(self, folder: Path, key: Sequence[str]) -> None:
        self.rows = 0
        self._bytes = 0.0
        self._folder = folder
        self._key = list(key)
        self._lead: str | None = None
        self._parts: dict[str, list[pl.DataFrame | Spill]] = {"changes": [], "keys": []}
        self._columns: dict[str, list[str]] = {}
        self._samples: list[pl.DataFrame] = []
        self._lock = threading.Lock()

    def add(self, rows: pl.DataFrame) -> None:
        self._add("changes", rows)

    def touch(self, keys: pl.DataFrame) -> None:
        """These keys are to be folded again, though they may have no new change."""
        self._add("keys", keys.select(self._key))

    def changes(self, within: KeyRange) -> pl.DataFrame | None:
        return self._read("changes", within)

    def touched(self, within: KeyRange) -> pl.DataFrame | None:
        return self._read("keys", within)

    def ranges(self) -> Iterator[KeyRange]:
        if self._lead is None:
            return
        count = max(-(-self.rows // BUCKET_ROWS), 1 + int(self._bytes) // BUCKET_BYTES)
        sample = pl.concat(self._samples)
        # The lead was chosen on the first rows; all of them may tell otherwise.
        lead = max([self._lead, *self._sortable(sample)], key=lambda name: min(sample[name].n_unique(), 4 * count))
        values = sample[lead].sort()
        cuts = (
            values[[len(values) * n // count for n in range(1, count)]].unique().sort().to_list() if count > 1 else []
        )
        for low, high in zip([None, *cuts], [*cuts, None], strict=True):
            yield KeyRange(lead, low, high)

    def _sortable(self, rows: pl.DataFrame) -> list[str]:
        return [name for name in self._key if rows.schema[name] in _SORTABLE] or self._key[:1]

    def _add(self, kind: str, rows: pl.DataFrame) -> None:
        if rows.is_empty():
            return
        sample = sample_of(rows.select(self._key), _SAMPLE_EVERY)
        with self._lock:
            if self._lead is None:
                self._lead = max(self._sortable(rows), key=lambda name: rows[name].n_unique())
            self.rows += rows.height
            self._bytes += rows.estimated_size()
            self._samples.append(sample)
            self._columns[kind] = rows.columns
            fits = self.rows <= BUCKET_ROWS and self._bytes < BUCKET_BYTES
            path = self._folder / f"{len(self._samples)}.arrow"
        part = rows if fits else Spill.write(rows, self._lead, path)
        with self._lock:
            self._parts[kind].append(part)

    def _read(self, kind: str, within: KeyRange) -> pl.DataFrame | None:
        if not (parts := self._parts[kind]):
            return None
        held = [part for part in parts if isinstance(part, pl.DataFrame)]
        spilled = read_around((part for part in parts if isinstance(part, Spill)), *within)
        return pl.concat(rows.select(self._columns[kind]).filter(within.holds) for rows in (*held, *spilled))
