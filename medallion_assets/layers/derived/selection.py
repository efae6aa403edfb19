"""Finding the rows of a table in which some steps make a wanted value of a column."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from medallion_assets.contract.days import date_of, in_order, is_one_of
from medallion_assets.contract.plan.terms import DATE_OF, SLICE_DATE, Step, database
from medallion_assets.contract.spec import TableSpec
from medallion_assets.lake.view import View

_MICROSECONDS = 86_400 * 10**6  # in a day
_SMALL_FILES_SHARE = 0.02  # of the rows; looking there first then costs next to nothing


@dataclass(frozen=True)
class Selection:
    view: View
    where: pl.Expr | None = None

    def scan(self) -> pl.LazyFrame:
        """In the order of days, so that a model that takes a first row takes the same from any selection."""
        days = self.view.by_day()
        rows = self.view.of(file for day in in_order(days) for file in days[day].files).scan()
        return rows if self.where is None else rows.filter(self.where)


def united(view: View, selections: Sequence[Selection]) -> Selection:
    """Each row once."""
    paths = {path for each in selections for path in each.view.paths}
    view = view.where(lambda file: file.file_path in paths)
    if all(each.where is None for each in selections):
        return Selection(view)
    if len(selections) == 1:
        return selections[0]
    conditions = []
    for each in selections:
        on_its_days = view.spec.on_days(each.view.by_day())
        conditions.append(on_its_days if each.where is None else on_its_days & each.where)
    return Selection(view, pl.any_horizontal(conditions))


def applied(steps: Sequence[Step], values: pl.Series) -> pl.DataFrame:
    """Each value as `given`, with what the steps make of it as `v`."""
    pairs = pl.DataFrame({"given": values, "v": values})
    if all(step in (DATE_OF, SLICE_DATE) for step in steps):
        return pairs.with_columns(pl.col("v").cast(pl.Date)) if steps else pairs
    query = "from pairs"
    for step in steps:
        # A value that makes a step fail may be one that the model's filter keeps from it.
        query = f"select given, {step.sql if step.gives_several else f'try({step.sql})'} as v from ({query})"
    with database().cursor() as connection:
        connection.register("pairs", pairs.to_arrow())
        made = pl.DataFrame(connection.sql(query).to_arrow_table())
    if steps[-1] == SLICE_DATE:
        # No table holds a day beyond the calendar. With the rows that have no day, such a row is built, and refused.
        made = made.with_columns(pl.when(pl.col("v").is_between(dt.date.min, dt.date.max)).then("v"))
    return made.with_columns(pl.col("given").cast(values.dtype))


def values_in(rows: Selection | pl.DataFrame, column: str, steps: Sequence[Step]) -> pl.Series:
    """What the steps make of a column of these rows."""
    return applied(steps, _distinct(rows, column, steps))["v"].unique()


def selected(view: View, column: str, steps: Sequence[Step], wanted: pl.Series) -> Selection:
    kind = view.spec.schema[column]
    if steps:
        pairs = applied(steps, _distinct(Selection(view), column, steps))
        wanted = pairs.filter(is_one_of(pl.col("v"), wanted.cast(pairs.schema["v"], strict=False)))["given"].unique()
    else:
        wanted = wanted.cast(kind, strict=False)
    if _goes_by_day(kind, steps) and column == view.spec.partition:
        return Selection(view.on_days(set(wanted.cast(pl.Date))))
    if _goes_by_day(kind, steps) and kind != pl.Date:
        days = wanted.cast(pl.Date)
        if len(days) and not days.has_nulls():
            first, last = days.to_physical().sort().gather([0, -1])
            view = view.between(column, first * _MICROSECONDS, (last + 1) * _MICROSECONDS)
        return Selection(view, is_one_of(pl.col(column).cast(pl.Date), days))
    return having(view, wanted.alias(column))


def having(view: View, wanted: pl.Series) -> Selection:
    """The rows that have one of these values in the column of that name."""
    files = view if wanted.has_nulls() else view.holding(wanted.to_frame())
    if is_unique(view.spec, wanted.name) and not (view.spec.key_may_repeat or wanted.has_nulls()):
        files = _small_files_first(files, wanted)
    return Selection(files, is_one_of(pl.col(wanted.name), wanted))


def is_unique(spec: TableSpec, column: str) -> bool:
    return list(spec.key) == [column] and any(check.name == "unique_key" for check in spec.checks)


def _small_files_first(view: View, keys: pl.Series) -> View:
    """Rows that changed lately lie in small files, and a key that is found there is in no other."""
    most = _SMALL_FILES_SHARE * view.rows
    small = view.where(lambda file: file.record_count <= most)
    if not small.files or small.rows > most:
        return view
    wanted = keys.to_frame()
    elsewhere = wanted.join(small.read([keys.name]), on=keys.name, how="anti")
    return small.plus(view.without(small).holding(elsewhere).files)


def _goes_by_day(kind: pl.DataType, steps: Sequence[Step]) -> bool:
    return kind == pl.Date or (isinstance(kind, pl.Datetime) and bool(steps) and steps[0].by_day)


def _distinct(rows: Selection | pl.DataFrame, column: str, steps: Sequence[Step]) -> pl.Series:
    """Where only the date matters, midnight stands for its day, and no file is read for a partition's."""
    kind = (rows.view.spec.schema if isinstance(rows, Selection) else rows.schema)[column]
    by_day = _goes_by_day(kind, steps)
    if isinstance(rows, Selection) and by_day and rows.where is None and column == rows.view.spec.partition:
        return pl.Series(list({date_of(day) for day in rows.view.by_day()}), dtype=pl.Date).cast(kind)
    value = pl.col(column).cast(pl.Date).cast(kind) if by_day else pl.col(column)
    scan = rows.scan() if isinstance(rows, Selection) else rows.lazy()
    return scan.select(value.unique()).collect().to_series()
