"""Writing one Parquet data file, with Iceberg's field ids and statistics."""

import datetime as dt
import uuid
from dataclasses import dataclass
from functools import cached_property

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import (
    StatisticsCollector,
    compute_statistics_plan,
    data_file_statistics_from_parquet_metadata,
    parquet_path_to_id_mapping,
    schema_to_pyarrow,
)
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.schema import Schema
from pyiceberg.typedef import Record

from medallion_assets.contract.iceberg_schema import table_properties
from medallion_assets.contract.spec import Day, TableSpec
from medallion_assets.lake.progress import day_text

EPOCH = dt.date(1970, 1, 1)
ROW_GROUP_ROWS = 65_536
_NEVER_REPEATS = {"payload", "_ordinal", "_line", "_offset", "_raw_sha256", "_position", "_source_ts"}


@dataclass(frozen=True)
class ParquetWriter:
    spec: TableSpec
    schema: Schema
    spec_id: int
    location: str
    io: FileIO

    def write(self, rows: pl.DataFrame, day: Day) -> DataFile:
        folder = f"day={day_text(day)}/" if self.spec.partition else ""
        path = f"{self.location}/data/{folder}{uuid.uuid4()}.parquet"
        footers: list[pq.FileMetaData] = []
        with self.io.new_output(path).create(overwrite=True) as stream:
            pq.write_table(
                self._to_arrow(rows),
                stream,
                row_group_size=ROW_GROUP_ROWS,
                compression="none" if self.spec.codec == "uncompressed" else self.spec.codec,
                use_dictionary=self._repeating_columns,
                write_statistics=self._bounded_columns,
                store_decimal_as_integer=True,
                store_schema=False,
                metadata_collector=footers,
            )
            size = stream.tell()
        statistics = data_file_statistics_from_parquet_metadata(footers[0], self._statistics_plan, self._field_ids)
        file = DataFile.from_args(
            content=DataFileContent.DATA,
            file_path=path,
            file_format=FileFormat.PARQUET,
            partition=Record(day and (day - EPOCH).days) if self.spec.partition else Record(),
            file_size_in_bytes=size,
            **statistics.to_serialized_dict(),
        )
        file.spec_id = self.spec_id
        return file

    def _to_arrow(self, rows: pl.DataFrame) -> pa.Table:
        stored = rows.select(
            pl.col(c.name).str.replace_all("-", "").str.decode("hex") if c.type.kind == "uuid" else pl.col(c.name)
            for c in self.spec.columns
        ).to_arrow()
        columns = [
            column.cast(pa.binary(16)).cast(field.type) if field.type == pa.uuid() else column.cast(field.type)
            for column, field in zip(stored.columns, self._arrow_schema, strict=True)
        ]
        return pa.Table.from_arrays(columns, schema=self._arrow_schema)

    @cached_property
    def _arrow_schema(self) -> pa.Schema:
        return schema_to_pyarrow(self.schema)

    @cached_property
    def _field_ids(self) -> dict[str, int]:
        return parquet_path_to_id_mapping(self.schema)

    @cached_property
    def _statistics_plan(self) -> dict[int, StatisticsCollector]:
        return compute_statistics_plan(self.schema, table_properties(self.spec))

    @cached_property
    def _bounded_columns(self) -> list[str]:
        return [path for path in self._field_ids if self.spec.by_name[path.partition(".")[0]].bounds]

    @cached_property
    def _repeating_columns(self) -> list[str]:
        return [path for path in self._field_ids if path not in _NEVER_REPEATS and (path,) != self.spec.key]
