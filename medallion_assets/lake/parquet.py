"""Writing Parquet data files, with Iceberg's field ids and statistics."""

import datetime as dt
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple
from urllib.parse import quote

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import parquet_path_to_id_mapping, schema_to_pyarrow
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.schema import Schema
from pyiceberg.typedef import Record

from medallion_assets.contract.days import day_text
from medallion_assets.contract.iceberg_schema import table_properties
from medallion_assets.contract.spec import TableSpec
from medallion_assets.lake.statistics import FileStatistics

EPOCH = dt.date(1970, 1, 1)
ROW_GROUP_ROWS = 65_536
_NARROW_ROW_BYTES = 400
_SAMPLE_ROWS, _SAMPLE_RUNS = 1000, 8
_FEW_ROWS = 10 * _SAMPLE_ROWS
_DICTIONARY_ROWS = 100  # with fewer, a dictionary's own page takes more than it saves
_NEVER_REPEATING = ("payload", "_raw_sha256")


class _Partition(NamedTuple):
    date: dt.date | None = None
    region: str | None = None
    hour: int | None = None


class _Pages(NamedTuple):
    size: int
    least_rows: int


_BRONZE_PAGES = _Pages(256 << 10, 1024)  # a page is compressed while it is still in the processor's cache
_WIDE_PAGES = _Pages(32 << 10, 1024)  # a search by key unpacks a whole page of each column for one row
_NARROW_PAGES = _Pages(32 << 10, 4096)  # but zstd is slower on small pages of hashes


@dataclass(frozen=True)
class ParquetWriter:
    spec: TableSpec
    schema: Schema
    spec_id: int
    location: str
    io: FileIO

    def write(self, rows: pl.DataFrame, file_rows: int, file_bytes: int) -> Iterator[DataFile]:
        """Files within both limits, each of one partition. Rows go by `sort_by`, or else keep their order."""
        if rows.is_empty():
            return
        if self.spec.sort_by:
            rows = rows.sort(self.spec.sort_by, maintain_order=True)
        rows, sizes = self._by_partition(rows)
        start, all_rows = 0, None
        for partition, size in sizes.items():
            of_partition = rows.slice(start, size)
            held_bytes = int(of_partition.estimated_size())
            count, pages = max(-(-size // file_rows), 1 + held_bytes // file_bytes), self._pages(held_bytes // size)
            for part in of_partition.iter_slices(-(-size // count)):
                if part.height >= _FEW_ROWS:
                    table = self._to_arrow(part)
                else:
                    # Converting costs more for each call than for each row, so small files share one.
                    all_rows = self._to_arrow(rows) if all_rows is None else all_rows
                    table = all_rows.slice(start, part.height)
                yield self._write_file(table, partition, self._repeating_columns(part), pages)
                start += part.height

    def _by_partition(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, dict[_Partition, int]]:
        """The rows, one partition after another, and how many each has."""
        spec = self.spec
        if not spec.partition:
            return rows, {_Partition(): rows.height}
        places = rows.select(spec.day, *spec.partition_columns[1:])
        if len(constant_columns(places)) == places.width:
            return rows, {_Partition(*places.row(0)): rows.height}
        groups = places.with_row_index("_number").group_by(places.columns, maintain_order=True).agg("_number")
        sizes = groups.with_columns(pl.col("_number").list.len())
        return rows[groups["_number"].explode()], {_Partition(*place): size for *place, size in sizes.iter_rows()}

    def _pages(self, row_bytes: int) -> _Pages:
        if self.spec.layer == "bronze":
            return _BRONZE_PAGES
        return _NARROW_PAGES if row_bytes <= _NARROW_ROW_BYTES else _WIDE_PAGES

    def _write_file(self, table: pa.Table, partition: _Partition, repeating: list[str], pages: _Pages) -> DataFile:
        spec, (date, region, hour) = self.spec, partition
        place = (date and (date - EPOCH).days, region, hour)
        folder = f"region={quote(str(region), safe='')}/" if spec.region else ""
        folder += f"day={day_text(date)}/" if spec.partition else ""
        folder += f"hour={hour:02}/" if hour is not None else ""
        path = f"{self.location}/data/{folder}{uuid.uuid4()}.parquet"
        with self.io.new_output(path).create(overwrite=True) as stream:
            writer = pq.ParquetWriter(
                stream,
                table.schema,
                compression="none" if self.spec.codec == "uncompressed" else self.spec.codec,
                use_dictionary=repeating,
                write_statistics=self._bounded_columns,
                data_page_size=pages.size,
                write_batch_size=pages.least_rows,
                max_rows_per_page=ROW_GROUP_ROWS,
                store_decimal_as_integer=True,
                store_schema=False,
            )
            # With `metadata_collector`, a failed write would raise another error than its own.
            with writer:
                writer.write_table(table, row_group_size=ROW_GROUP_ROWS)
            size = stream.tell()
        file = DataFile.from_args(
            content=DataFileContent.DATA,
            file_path=path,
            file_format=FileFormat.PARQUET,
            partition=Record(*place[: len(spec.partition_columns)]),
            file_size_in_bytes=size,
            **self._statistics.of(writer.writer.metadata),
        )
        file.spec_id = self.spec_id
        return file

    def _to_arrow(self, rows: pl.DataFrame) -> pa.Table:
        texts = rows.select(c.name for c in self.spec.columns if c.type.polars == pl.String and c.type.kind != "uuid")
        constants = constant_columns(texts) if rows.height >= _FEW_ROWS else []
        columns = []
        for column, field in zip(self.spec.columns, self._arrow_schema, strict=True):
            if column.name in constants and (value := texts.head(1)[column.name]).count():
                # As a dictionary, its one value is not hashed and compared for each row.
                indices = pa.repeat(pa.scalar(0, pa.int32()), rows.height)
                columns.append(pa.DictionaryArray.from_arrays(indices, pa.array(value.to_list())))
            else:
                columns.append(_as_arrow(rows[column.name], field.type))
        fields = [field.with_type(column.type) for column, field in zip(columns, self._arrow_schema, strict=True)]
        return pa.Table.from_arrays(columns, schema=pa.schema(fields))

    def _repeating_columns(self, rows: pl.DataFrame) -> list[str]:
        """A dictionary of values that hardly repeat costs time and space."""
        if rows.height < _DICTIONARY_ROWS:
            return []
        if rows.height < _FEW_ROWS:
            return [path for path in self._field_ids if path not in _NEVER_REPEATING]
        flat = [c.name for c in self.spec.columns if not c.type.is_nested and c.name not in _NEVER_REPEATING]
        # A few runs of rows cost no copy. Values that repeat mostly do so nearby too.
        starts = range(0, rows.height, rows.height // _SAMPLE_RUNS)[:_SAMPLE_RUNS]
        sample = pl.concat(rows.slice(start, _SAMPLE_ROWS // _SAMPLE_RUNS) for start in starts)
        shares = {name: 0.9 if sample[name].dtype == pl.String else 0.3 for name in flat}
        distinct = {name for name, share in shares.items() if sample[name].n_unique() > _SAMPLE_ROWS * share}
        return [path for path in self._field_ids if path not in {*_NEVER_REPEATING, *distinct}]

    @cached_property
    def _arrow_schema(self) -> pa.Schema:
        return schema_to_pyarrow(self.schema)

    @cached_property
    def _field_ids(self) -> dict[str, int]:
        return parquet_path_to_id_mapping(self.schema)

    @cached_property
    def _statistics(self) -> FileStatistics:
        return FileStatistics(self.schema, table_properties(self.spec))

    @cached_property
    def _bounded_columns(self) -> list[str]:
        return [path for path in self._field_ids if self.spec.by_name[path.partition(".")[0]].bounds]


def constant_columns(rows: pl.DataFrame) -> list[str]:
    """Those with one value throughout. Not floats, among which 0.0 equals -0.0."""
    if rows.is_empty():
        return []
    first, last = rows.head(1), rows.tail(1)
    plain = [name for name, kind in rows.schema.items() if not (kind.is_nested() or kind.is_float())]
    likely = [name for name in plain if first[name].equals(last[name])]
    # As an expression, which takes no time on a literal.
    found = rows.select(pl.col(name).eq_missing(pl.col(name).first()).all() for name in likely)
    return [name for name in likely if found[name][0]]


def _as_arrow(column: pl.Series, kind: pa.DataType) -> pa.Array:
    if kind == pa.uuid():
        return column.str.replace_all("-", "").str.decode("hex").to_arrow().cast(pa.binary(16)).cast(kind)
    if column.dtype in (pl.String, pl.Binary):
        # As views, which need no copy and give the same Parquet.
        return column.to_arrow(compat_level=pl.CompatLevel.newest())
    # Also where the types are equal, since nested fields get their ids this way.
    return column.to_arrow().cast(kind)
