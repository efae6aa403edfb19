"""A table's Iceberg schema, partition spec and properties."""

import itertools
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from typing import Any

from pyiceberg import types as iceberg
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.transforms import DayTransform, IdentityTransform, Transform

from medallion_assets.contract.spec import StoredColumn, TableSpec
from medallion_assets.contract.types import ColumnType

_METRICS = "write.metadata.metrics"


def to_iceberg(kind: ColumnType, ids: Iterator[int]) -> iceberg.IcebergType:
    if kind.kind == "list":
        return iceberg.ListType(next(ids), to_iceberg(kind.element, ids), element_required=False)
    if kind.kind == "struct":
        fields = [iceberg.NestedField(next(ids), name, to_iceberg(child, ids)) for name, child in kind.children]
        return iceberg.StructType(*fields)
    return _primitive(kind)


@cache
def _primitive(kind: ColumnType) -> iceberg.IcebergType:
    return iceberg.IcebergType.model_validate(str(kind))


def from_iceberg(kind: iceberg.IcebergType) -> ColumnType:
    if isinstance(kind, iceberg.DecimalType):
        return ColumnType("decimal", kind.precision, kind.scale)
    if isinstance(kind, iceberg.ListType):
        return ColumnType("list", children=(("element", from_iceberg(kind.element_type)),))
    if isinstance(kind, iceberg.StructType):
        children = tuple((field.name, from_iceberg(field.field_type)) for field in kind.fields)
        return ColumnType("struct", children=children)
    return ColumnType(str(kind))


def iceberg_schema(spec: TableSpec) -> Schema:
    return _schema_of(spec.columns)


@lru_cache(maxsize=1024)
def _schema_of(columns: tuple[StoredColumn, ...]) -> Schema:
    nested_ids = itertools.count(len(columns) + 1)
    fields = []
    for number, column in enumerate(columns, 1):
        kind = to_iceberg(column.type, nested_ids)
        fields.append(iceberg.NestedField(number, column.name, kind, column.required, column.description))
    return Schema(*fields)


def partition_spec(spec: TableSpec, schema: Schema, spec_id: int = 0, first_field_id: int = 1000) -> PartitionSpec:
    """By day; then by region and hour, where the table has them."""
    suffix = f"_{spec_id}" if spec_id else ""
    fields = []
    for place, column in enumerate(spec.partition_columns):
        name = ("_day", "_in_region", "_in_hour")[place] + suffix
        transform: Transform[Any, Any] = IdentityTransform() if place else DayTransform()
        fields.append(PartitionField(schema.find_field(column).field_id, first_field_id + place, transform, name))
    return PartitionSpec(*fields, spec_id=spec_id)


def has_bounds(properties: Mapping[str, str], column: str) -> bool:
    return properties.get(f"{_METRICS}.column.{column}") != "none"


def table_properties(spec: TableSpec) -> dict[str, str]:
    unbounded = {column.name for column in spec.columns if not column.bounds}
    leaves = [name for name in iceberg_schema(spec).column_names if name.partition(".")[0] in unbounded]
    return {
        "comment": spec.description,
        "write.parquet.compression-codec": spec.codec,
        "write.metadata.delete-after-commit.enabled": "true",
        "write.metadata.previous-versions-max": "5",
        # A retried stale commit would land the same input twice.
        "commit.retry.num-retries": "0",
        # Long enough to tell keys and log positions apart.
        f"{_METRICS}.default": "truncate(64)",
        **{f"{_METRICS}.column.{name}": "none" for name in sorted({*unbounded, *leaves})},
    }
