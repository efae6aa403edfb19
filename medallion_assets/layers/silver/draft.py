"""A source's Silver tables with one run's work on top, not yet audited or committed."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

import polars as pl
from pyiceberg.manifest import DataFile

from medallion_assets.contract.days import Day
from medallion_assets.contract.source_columns import IDENTITY
from medallion_assets.lake.lake import Lake
from medallion_assets.lake.table import FILE_ROWS, Table
from medallion_assets.lake.view import View
from medallion_assets.layers.silver.rewrite import Placed, planned, rewrite
from medallion_assets.runtime import tasks


@dataclass
class Merged:
    """What one range of keys comes to."""

    current: pl.DataFrame  # the new current rows
    replaces: pl.DataFrame | None = None  # the keys whose old rows go
    history: pl.DataFrame | None = None  # the rows to add to it
    refused: pl.DataFrame | None = None  # quarantine rows
    incomplete: pl.DataFrame | None = None  # rows with a value that history lacks
    counts: Counter[str] = field(default_factory=Counter)


Removed = Callable[[pl.DataFrame], None]


def _rewritten(lake: Lake, files: View, write: Callable[[View], list[DataFile]]) -> list[DataFile]:
    return list(chain.from_iterable(tasks.each(lake, write, files.in_parts(FILE_ROWS), threads=1)))


def _without_records(lake: Lake, table: Table, view: View, records: pl.DataFrame, removed: Removed) -> View:
    """The view without the rows that these Bronze records gave, which tasks show to `removed` a part at a time."""
    found = view.holding(records)
    found = found.at_paths(tasks.one(lake, _paths_with, found, records)) if found.files else found
    return view.without(found).plus(_rewritten(lake, found, partial(_withdraw, table, records, removed)))


def _paths_with(view: View, records: pl.DataFrame) -> list[str]:
    rows = view.scan(with_path=True).join(records.lazy(), on=IDENTITY, how="semi")
    return rows.select(pl.col("_path").unique()).collect().to_series().to_list()


def _withdraw(table: Table, records: pl.DataFrame, removed: Removed, part: View) -> list[DataFile]:
    rows = part.read()
    removed(rows.join(records, on=IDENTITY, how="semi"))
    return table.write(rows.join(records, on=IDENTITY, how="anti", maintain_order="left"))


def _up_to(table: Table, mark: int, part: View) -> list[DataFile]:
    return table.write(part.scan().filter(pl.col("_batch") <= mark).collect())


def _with_column(table: Table, column: pl.Expr, part: View) -> list[DataFile]:
    return table.write(part.scan().with_columns(column).collect())


def _with_rows(table: Table, rows: pl.DataFrame, on: list[str], part: View) -> list[DataFile]:
    return table.write(part.read().update(rows, on=on, include_nulls=True))


class Log:
    """An append-only table, history or quarantine, less whatever a stopped run left above the mark."""

    def __init__(self, lake: Lake, table: Table, mark: int) -> None:
        self._lake, self.table = lake, table
        above = table.view.between("_batch", mark + 1, None)
        kept = _rewritten(lake, above.between("_batch", None, mark), partial(_up_to, table, mark))
        self.base = self.view = table.view.without(above).plus(kept)

    def add(self, files: list[DataFile]) -> None:
        self.view = self.view.plus(files)

    def withdraw(self, records: pl.DataFrame, removed: Removed) -> None:
        self.base = self.view = _without_records(self._lake, self.table, self.view, records, removed)

    def update(self, old: View, column: pl.Expr) -> None:
        """Give a column new values, in these of the stored files."""
        new = _rewritten(self._lake, old, partial(_with_column, self.table, column))
        self.base, self.view = self.base.without(old).plus(new), self.view.without(old).plus(new)

    def correct(self, rows: pl.DataFrame, on: list[str]) -> None:
        """Put these values in place of those of the same records."""
        old = self.view.holding(rows.select(IDENTITY))
        new = _rewritten(self._lake, old, partial(_with_rows, self.table, rows, on))
        self.view = self.view.without(old).plus(new)

    @property
    def changed_days(self) -> set[Day]:
        return self.view.days_with_other_files(self.table.view)


class CurrentRows:
    """The current table. Only the files that hold a changed key are touched."""

    def __init__(self, lake: Lake, table: Table) -> None:
        self._lake, self.table = lake, table
        self.base = self.view = table.view
        self.changed_days: set[Day] = set()

    def withdraw(self, records: pl.DataFrame, removed: Removed) -> None:
        left = _without_records(self._lake, self.table, self.view, records, removed)
        self.changed_days |= self.view.without(left).by_day().keys()
        self.base = self.view = left

    def apply(self, ranges: Sequence[Placed]) -> None:
        plan = list(planned(self.table, self.view, self.base, ranges))
        old = self.view.of(file for task in plan for each in task for file in each.old)
        rewritten = tasks.each(self._lake, partial(rewrite, self.table, self.view.of(())), plan)
        new = self.view.of(chain(*(placed.written for placed in ranges), *rewritten))
        self.view = self.view.without(old).plus(new.files)
        self.changed_days |= {*old.by_day(), *new.by_day()}
