"""Regrouping a run's rows from order of arrival into ranges of keys."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from medallion_assets.lake.collector import Collected
from medallion_assets.runtime.spill import (
    LocalSpiller,
    Scratch,
    Slice,
    Spiller,
    detached,
    read_together,
    size_in_memory,
)

BUCKET_ROWS = 300_000
BUCKET_BYTES = 96 << 20
_SAMPLE_EVERY = 200
_SORTABLE = (pl.Int32, pl.Int64, pl.String, pl.Date, pl.Datetime, pl.Decimal, pl.Binary)


@dataclass(frozen=True)
class KeyRange:
    """`low` is inside the range and `high` is not. None leaves a side open."""

    column: str
    low: Any
    high: Any
    changes: list[Slice]  # at least the rows of the range
    touched: list[Slice]

    @property
    def holds(self) -> pl.Expr:
        value, within = pl.col(self.column), pl.lit(True)
        if self.low is not None:
            within &= value >= self.low
        if self.high is not None:
            within &= value < self.high
        return within

    def read(self, slices: Sequence[Slice]) -> pl.DataFrame | None:
        if not slices:
            return None
        return read_together(slices, self.holds)


@dataclass(frozen=True)
class _Part:
    """Rows in the order of one column, so that a range of it is read back with little else."""

    whole: Slice
    lead: str
    sample: pl.DataFrame  # every so many rows' key
    every: int
    last: Any

    def around(self, column: str, low: Any, high: Any) -> Slice | None:
        if column != self.lead or (low is None and high is None):
            return self.whole
        if (low is not None and self.last < low) or (high is not None and self.sample[self.lead][0] >= high):
            return None
        start = 0 if low is None else max(0, self._marks_below(low) - 1) * self.every
        end = self.whole.rows if high is None else min(self.whole.rows, self._marks_below(high) * self.every)
        share = (end - start) / self.whole.rows
        return Slice(self.whole.spill, start, end - start, share * self.whole.size) if end > start else None

    def _marks_below(self, value: Any) -> int:
        return int(self.sample.select((pl.col(self.lead) < value).sum()).item())


def spiller_in(scratch: Scratch) -> Spiller:
    """One range's worth of rows stays in memory, so that a small run writes none of them twice."""
    return scratch.spiller(BUCKET_ROWS, BUCKET_BYTES)


class Staging:
    """Tasks may add to it."""

    def __init__(self, place: Scratch | Path, key: Sequence[str]) -> None:
        self._spiller = LocalSpiller(place, BUCKET_ROWS, BUCKET_BYTES) if isinstance(place, Path) else spiller_in(place)
        self._key = list(key)
        self._changes, self._touched = Collected[_Part](), Collected[_Part]()

    def add(self, rows: pl.DataFrame) -> None:
        if rows.height:
            self._changes.append(self._part(rows))

    def touch(self, keys: pl.DataFrame) -> None:
        """These keys are to be folded again, though they may have no new change."""
        if keys.height:
            self._touched.append(self._part(keys.select(self._key)))

    def ranges(self, *, meet_stored: bool = False) -> Iterator[KeyRange]:
        """Rows that `meet_stored` ones are merged with about as many of those, so their ranges are half as large."""
        if not (parts := [*self._changes, *self._touched]):
            return
        rows, size = sum(part.whole.rows for part in parts), sum(part.whole.size for part in parts)
        if meet_stored:
            rows, size = 2 * rows, 2 * size
        count = max(-(-rows // BUCKET_ROWS), 1 + int(size) // BUCKET_BYTES)
        sample = pl.concat(part.sample for part in parts)
        # Each part has chosen on its own rows; all of them may tell otherwise.
        ((usual, _),) = Counter(part.lead for part in parts).most_common(1)
        lead = max([usual, *self._sortable(sample)], key=lambda name: min(sample[name].n_unique(), 4 * count))
        values = sample[lead].sort()
        cuts = []
        if count > 1:
            cuts = values[[len(values) * n // count for n in range(1, count)]].unique().sort().to_list()
        for low, high in zip([None, *cuts], [*cuts, None], strict=True):
            changes = [found for part in self._changes if (found := part.around(lead, low, high))]
            touched = [found for part in self._touched if (found := part.around(lead, low, high))]
            yield KeyRange(lead, low, high, changes, touched)

    def discard_through(self, done: KeyRange) -> None:
        """What no later range needs, so that the files that a merge writes take its place on the disk."""
        for part in self._changes:
            if done.high is None or (part.lead == done.column and part.last < done.high):
                part.whole.spill.discard()

    def _sortable(self, rows: pl.DataFrame) -> list[str]:
        return [name for name in self._key if rows.schema[name] in _SORTABLE] or self._key[:1]

    def _part(self, rows: pl.DataFrame) -> _Part:
        lead, *others = names = self._sortable(rows)
        if others:
            # Not simply the most varied, lest parts differ by chance.
            counts = {name: rows[name].gather_every(_SAMPLE_EVERY).n_unique() for name in names}
            lead = next(name for name in names if 2 * counts[name] >= max(counts.values()))
        rows = rows.sort(lead)
        sample = detached(rows.select(self._key).gather_every(_SAMPLE_EVERY))
        whole = Slice(self._spiller.put(rows), 0, rows.height, size_in_memory(rows))
        return _Part(whole, lead, sample, _SAMPLE_EVERY, rows[lead][-1])
