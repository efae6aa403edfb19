"""Rows as Parquet, with no value rounded."""

from pathlib import Path

import duckdb
from duckdb.sqltypes import DuckDBPyType

from medallion_assets.cli import rows
from medallion_resources import duck

# DuckDB would write wide integers as doubles, cut an interval to milliseconds, and drop a time's offset.
_EXACT = {
    "hugeint": "DECIMAL(38,0)",
    "uhugeint": "DECIMAL(38,0)",
    "interval": "VARCHAR",
    "time with time zone": "VARCHAR",
}


def write_parquet(relation: duckdb.DuckDBPyRelation, file: Path) -> list[str]:
    columns = []
    for name, cell, kind in zip(relation.columns, rows.cells_of(relation), relation.types, strict=True):
        exact = _exact_type(kind)
        value = f"{cell}::{exact}" if exact else cell
        columns.append(f"{value} as {duck.identifier(name)}")
    relation.select(", ".join(columns)).write_parquet(str(file), compression="zstd", use_tmp_file=False)
    return []


def _exact_type(kind: DuckDBPyType) -> str | None:
    """The type to write it as. None if Parquet holds it as it is."""
    if kind.id not in ("list", "array", "map", "struct", "tuple", "union"):
        return _EXACT.get(kind.id)
    children = [(name, child) for name, child in kind.children if isinstance(child, DuckDBPyType)]
    if kind.id == "union":
        children = children[1:]  # the first is its tag
    exact = [_exact_type(child) for _, child in children]
    if not any(exact):
        return None
    types = [changed or str(child) for changed, (_, child) in zip(exact, children, strict=True)]
    if kind.id in ("list", "array"):
        return f"{types[0]}[]"
    if kind.id in ("struct", "union"):
        types = [f"{duck.identifier(name)} {each}" for (name, _), each in zip(children, types, strict=True)]
    return f"{kind.id}({', '.join(types)})"
