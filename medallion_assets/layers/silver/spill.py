"""Rows set down on disk in the order of one column, so that a range of it is read back with little else."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

_MARK_EVERY = 256


@dataclass(frozen=True)
class Spill:
    path: Path
    marks: pl.Series  # every so many rows' value of the column that they are sorted by
    constants: tuple[tuple[str, str | None], ...]  # text that all rows share, which is not written

    @classmethod
    def write(cls, rows: pl.DataFrame, by: str, path: Path) -> "Spill":
        texts = [column for column in rows if column.dtype == pl.String and column.name != by]
        constants = {each.name: each[0] for each in texts if each[0] == each[-1] and each.eq_missing(each[0]).all()}
        rows = rows.drop(constants).sort(by)
        table = rows.rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())
        path.parent.mkdir(exist_ok=True)
        with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, table.schema) as writer:
            writer.write_table(table)
        return cls(path, sample_of(rows.select(by), _MARK_EVERY).to_series(), (*constants.items(),))

    def around(self, column: str, low: Any, high: Any) -> pa.Table:
        """At least the rows from `low` up to `high`. The file is mapped, so only they are read."""
        first, last = 0, len(self.marks)
        if column == self.marks.name:
            first = first if low is None else max(0, self._marks_below(low) - 1)
            last = last if high is None else self._marks_below(high)
        with pa.memory_map(str(self.path)) as file:
            return pa.ipc.open_file(file).read_all().slice(first * _MARK_EVERY, (last - first) * _MARK_EVERY)

    def _marks_below(self, value: Any) -> int:
        return int(pl.select((pl.lit(self.marks) < value).sum()).item())


def sample_of(rows: pl.DataFrame, every: int) -> pl.DataFrame:
    """By way of Arrow, which copies text; otherwise the sample would keep all of it alive."""
    return pl.DataFrame(rows.gather_every(every).to_arrow())


def read_around(spills: Iterable[Spill], column: str, low: Any, high: Any) -> Iterator[pl.DataFrame]:
    alike = defaultdict(list)
    for spill in spills:
        alike[spill.constants].append(spill.around(column, low, high))
    for constants, tables in alike.items():
        yield pl.DataFrame(pa.concat_tables(tables)).with_columns(
            pl.lit(text, pl.String).alias(name) for name, text in constants
        )
