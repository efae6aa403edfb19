"""A set of a table's data files, read by field id under one schema and without their deleted rows."""

import datetime as dt
import functools
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import duckdb
import polars as pl
import pyarrow.parquet as pq
from cachetools import LRUCache, cached
from pyiceberg.conversions import from_bytes
from pyiceberg.io import FileIO
from pyiceberg.manifest import DataFile
from pyiceberg.schema import Schema
from pyiceberg.types import PrimitiveType

from medallion_assets.contract.days import Day, day_in, is_among
from medallion_assets.contract.spec import StoredColumn, TableSpec
from medallion_assets.lake.deletes import MarkedFile, deleted_in, live_rows, state_of, stored_files
from medallion_assets.lake.parquet import EPOCH
from medallion_assets.lake.scans import polars_scans, sql_sources
from medallion_resources import duck
from medallion_resources.iceberg import open_in, readable

_PRUNABLE = ("int", "long", "string", "decimal", "date", "timestamp", "timestamptz")
_FEW_VALUES = 10_000
_ROWS_IN_A_PAGE = 1000  # at least
_Shape = tuple[tuple[int, str, str], ...]  # each field's id, name and type


def day_of(file: DataFile) -> Day:
    place = file.partition
    size = len(place)
    return _day_at(place[0] if size else None, place[1] if size > 1 else None)


@functools.lru_cache(maxsize=100_000)
def _day_at(days_since_epoch: int | None, region: str | None) -> Day:
    return day_in(None if days_since_epoch is None else EPOCH + dt.timedelta(days_since_epoch), region)


@dataclass(frozen=True)
class View:
    """Immutable, so it serves as a snapshot, as part of one, and as a candidate that is audited before its commit."""

    spec: TableSpec
    schema: Schema
    io: FileIO
    files: tuple[DataFile, ...] = ()
    evolved: bool = False  # whether files may have other columns than the schema

    @property
    def rows(self) -> int:
        return sum(map(live_rows, self.files))

    @property
    def paths(self) -> set[str]:
        """Of the delete files too, so two views with the same paths have the same rows."""
        return {each.file_path for file in self.files for each in stored_files(file)}

    def rows_by_day(self) -> dict[Day, int]:
        rows: dict[Day, int] = {}
        for day, file in zip(self._days, self.files, strict=True):
            rows[day] = rows.get(day, 0) + live_rows(file)
        return rows

    def by_day(self) -> dict[Day, "View"]:
        days = defaultdict(list)
        for day, file in zip(self._days, self.files, strict=True):
            days[day].append(file)
        return {day: self.of(files) for day, files in days.items()}

    def of(self, files: Iterable[DataFile]) -> "View":
        return View(self.spec, self.schema, self.io, tuple(files), self.evolved)

    def where(self, keep: Callable[[DataFile], bool]) -> "View":
        return self.of(filter(keep, self.files))

    def on_days(self, days: Collection[Day]) -> "View":
        wanted = set(days) if self.spec.region else self.spec.own_days(days)
        return self.of(file for day, file in zip(self._days, self.files, strict=True) if is_among(day, wanted))

    def at_paths(self, paths: Iterable[str]) -> "View":
        """The files that a scan `with_path` named."""
        wanted = set(paths)
        return self.where(lambda file: readable(file.file_path) in wanted)

    def files_of(self, rows: pl.LazyFrame) -> "View":
        """The files that these rows, from a scan `with_path`, lie in."""
        return self.at_paths(rows.select(pl.col("_path").unique()).collect().to_series())

    def with_deletes(self) -> "View":
        return self.where(lambda file: isinstance(file, MarkedFile))

    def with_dropped_columns(self) -> "View":
        if not self.evolved:
            return self.of(())
        ids = {field.field_id for field in self.schema.fields}
        return self.where(lambda file: any(n not in ids for n, _, _ in _shape_of(file.file_path, self.io)))

    def with_hidden_values(self) -> "View":
        """The files whose bytes hold more than a reader sees."""
        marked = self.with_deletes()
        return marked.plus(self.without(marked).with_dropped_columns().files)

    def without(self, other: "View") -> "View":
        """The files that the other lacks. One that has other deletes there counts as another file."""
        gone = set(map(state_of, other.files))
        return self.where(lambda file: state_of(file) not in gone)

    def rows_beyond(self, other: "View") -> "View":
        """The stored rows that another state of the table lacks. It is for reading, and cannot be committed."""
        theirs = {file.file_path: file for file in other.files}
        files = []
        for file in self.files:
            if file.file_path not in theirs:
                files.append(file)
            elif (part := deleted_in(file, theirs[file.file_path], self.io)) is not None:
                files.append(part)
        return self.of(files)

    def plus(self, files: Iterable[DataFile]) -> "View":
        return self.of((*self.files, *files))

    def with_days_of(self, other: "View", days: Collection[Day]) -> "View":
        return self.without(self.on_days(days)).plus(other.on_days(days).files)

    def days_with_other_files(self, other: "View") -> set[Day]:
        return {*self.without(other).by_day(), *other.without(self).by_day()}

    def in_parts(self, rows: int, stored_bytes: int = 64 << 20) -> Iterator["View"]:
        """Runs of files, each a single file or within both limits."""
        part: list[DataFile] = []
        filled = 0.0
        for file in self.files:
            share = max(file.record_count / rows, file.file_size_in_bytes / stored_bytes)
            if part and filled + share > 1:
                yield self.of(part)
                part, filled = [], 0.0
            part.append(file)
            filled += share
        if part:
            yield self.of(part)

    def bounds(self, file: DataFile, column: str) -> tuple[Any, Any] | None:
        """A file's lowest and highest value, with dates and times as integers."""
        field = self.schema.find_field(column)
        low, high = ((limits or {}).get(field.field_id) for limits in (file.lower_bounds, file.upper_bounds))
        if low is None or high is None or self.spec.by_name[column].type.kind not in _PRUNABLE:
            return None
        kind = cast(PrimitiveType, field.field_type)
        return from_bytes(kind, low), from_bytes(kind, high)

    def count_values(self, column: str) -> int:
        """How many rows have a value there, by statistics where they tell. A file from before the column has none."""
        field_id = self.schema.find_field(column).field_id
        total, unknown = 0, []
        for file in self.files:
            values = file.record_count - (file.null_value_counts or {}).get(field_id, file.record_count)
            if values == file.record_count:
                total += live_rows(file)
            elif values and isinstance(file, MarkedFile):
                unknown.append(file)
            else:
                total += values
        if unknown:
            total += self.of(unknown).scan().select(pl.col(column).count()).collect().item()
        return total

    def between(self, column: str, low: Any, high: Any) -> "View":
        """The files that may hold a value in this range. None leaves a side open."""

        def may_hold(file: DataFile) -> bool:
            found = self.bounds(file, column)
            return found is None or ((low is None or found[1] >= low) and (high is None or found[0] <= high))

        return self.where(may_hold)

    def through_batch(self, batch: int) -> tuple["View", int]:
        """The files that hold the batches up to this one, and how many of their rows are of those."""
        files = self.between("_batch", None, batch)
        mixed = files.between("_batch", batch + 1, None)
        within = mixed.scan().filter(pl.col("_batch") <= batch).select(pl.len()).collect().item()
        return files, files.rows - mixed.rows + within

    def holding(self, wanted: pl.DataFrame) -> "View":
        """The files whose statistics allow one of these rows."""
        view = self if wanted.height else self.of(())
        for name in wanted.columns:
            known = [(file, found) for file in view.files if (found := view.bounds(file, name))]
            if not known:
                continue
            values = wanted[name].drop_nulls()
            values = values.to_physical() if values.dtype.is_temporal() else values
            # With one file left, sorting the values would cost more than it could save.
            if len(view.files) == 1 and len(values) > _FEW_VALUES:
                break
            values = values if values.is_sorted() else values.sort()
            lows = pl.Series([low for _, (low, _) in known], dtype=values.dtype, strict=False)
            highs = pl.Series([high for _, (_, high) in known], dtype=values.dtype, strict=False)
            # A bound too wide for the wanted type became null, and rules nothing out.
            is_usable = lows.is_not_null() & highs.is_not_null()
            empty = is_usable & (values.search_sorted(lows, "left") == values.search_sorted(highs, "right"))
            view = view.without(view.of(file for (file, _), ruled_out in zip(known, empty, strict=True) if ruled_out))
        return view

    def matching(self, wanted: pl.DataFrame, *, with_path: bool = False, with_place: bool = False) -> pl.LazyFrame:
        """The rows that equal one of these on its columns."""
        if not self.files:
            return self.scan(with_path=with_path, with_place=with_place)
        wanted = wanted.cast({name: self.spec.schema[name] for name in wanted.columns}, strict=False).drop_nulls()
        files = self.holding(wanted)
        rows = files.scan(with_path=with_path, with_place=with_place)
        if wanted.height and self.spec.by_name[first := wanted.columns[0]].type.kind in _PRUNABLE:
            # The range lets the reader skip row groups.
            rows = rows.filter(pl.col(first).is_between(pl.lit(wanted[first].min()), pl.lit(wanted[first].max())))
            if wanted.height <= min(_FEW_VALUES, files.rows // _ROWS_IN_A_PAGE):
                # A filter lets it skip the other columns' pages that have no match, which a join does not.
                rows = rows.filter(pl.col(first).is_in(wanted[first].implode()))
        return rows.join(wanted.lazy(), on=wanted.columns, how="semi")

    def with_keys(self, keys: pl.DataFrame) -> pl.LazyFrame:
        """As `matching`, but null equals null, as it does in a Gold table's key."""
        rows = self.matching(keys)
        if (with_null := keys.filter(pl.any_horizontal(pl.all().is_null()))).is_empty():
            return rows
        return pl.concat([rows, self.scan().join(with_null.lazy(), on=keys.columns, how="semi", nulls_equal=True)])

    def scan(self, *, with_path: bool = False, with_place: bool = False) -> pl.LazyFrame:
        """A row's place is its file, as `_path`, and its number there, as `_row`."""
        extra: dict[str, Any] = {"_path": pl.String} if with_path or with_place else {}
        if with_place:
            extra["_row"] = pl.get_index_type()
        parts = []
        for names, files in self._layouts():
            columns = [*map(_as_polars, self.spec.columns, names), *extra]
            rows = pl.concat(polars_scans(files, self.io, with_path=bool(extra), with_row=with_place))
            parts.append(rows.select(columns))
        return pl.concat(parts) if parts else pl.LazyFrame(schema={**self.spec.schema, **extra})

    def read(self, columns: Sequence[str] | None = None) -> pl.DataFrame:
        return self.scan().select(columns or pl.all()).collect()

    def open_in(self, connection: duckdb.DuckDBPyConnection) -> None:
        open_in(connection, self.io)

    def sql(self) -> str:
        """A DuckDB select of these rows, for a connection that was given to `open_in`. It needs no extension."""

        def select(names: Sequence[str | None]) -> str:
            return "select " + ", ".join(
                f"{f'data.{duck.identifier(stored)}' if stored else 'null'}::{column.type.duckdb} as "
                f"{duck.identifier(column.name)}"
                for column, stored in zip(self.spec.columns, names, strict=True)
            )

        parts = [f"{select(names)} from {source}" for names, files in self._layouts() for source in sql_sources(files)]
        return " union all ".join(parts) or f"{select([None] * len(self.spec.columns))} where false"

    @functools.cached_property
    def _days(self) -> list[Day]:
        """Each file's."""
        return list(map(day_of, self.files))

    def _layouts(self) -> list[tuple[Sequence[str | None], Sequence[DataFile]]]:
        """Files grouped by shape, each group with its name for every column of the schema."""
        if not self.evolved:
            return [(list(self.spec.by_name), self.files)] if self.files else []
        shapes = defaultdict(list)
        for file in self.files:
            shapes[_shape_of(file.file_path, self.io)].append(file)
        ids = [self.schema.find_field(name).field_id for name in self.spec.by_name]
        return [([{n: name for n, name, _ in shape}.get(n) for n in ids], files) for shape, files in shapes.items()]


@cached(LRUCache(100_000), key=lambda path, _: path, lock=threading.Lock())
def _shape_of(path: str, io: FileIO) -> _Shape:
    """A data file never changes, so a process reads its footer once."""
    with io.new_input(path).open() as stream:
        fields = pq.read_schema(stream)
    return _shared(tuple((int(field.metadata[b"PARQUET:field_id"]), field.name, str(field.type)) for field in fields))


@functools.cache
def _shared(shape: _Shape) -> _Shape:
    """One copy for all the files that have it."""
    return shape


@functools.lru_cache(maxsize=10_000)
def _as_polars(column: StoredColumn, stored: str | None) -> pl.Expr:
    if stored is None:
        return pl.repeat(None, pl.len(), dtype=column.type.polars).alias(column.name)
    if column.type.kind == "uuid":
        digits = pl.col(stored).ext.storage().bin.encode("hex")
        return digits.str.replace(r"(.{8})(.{4})(.{4})(.{4})", "${1}-${2}-${3}-${4}-").alias(column.name)
    return pl.col(stored).cast(column.type.polars).alias(column.name)
