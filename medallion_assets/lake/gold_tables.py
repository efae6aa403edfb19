"""Writing one table of gold.duckdb: whole, or only the rows by which two of its releases differ."""

from collections.abc import Iterable
from typing import NamedTuple

import duckdb
import polars as pl

from medallion_assets.contract.spec import TableSpec
from medallion_assets.lake.deletes import live_rows, only_of
from medallion_assets.lake.diff import fingerprint
from medallion_assets.lake.view import View
from medallion_resources import duck

# Both sides of a comparison are held in memory.
_MAX_COMPARED_ROWS, _MAX_COMPARED_BYTES = 1_000_000, 64 << 20


class Patch(NamedTuple):
    """Each distinct row once, with how often it goes or comes in `_count`."""

    removed: pl.DataFrame
    added: pl.DataFrame

    @property
    def removed_rows(self) -> int:
        return int(self.removed["_count"].sum())


def patch_between(old: View, new: View) -> Patch | None:
    """It reads only the stored rows that the other state lacks. None if those are too many."""
    leaving, coming, spec = old.rows_beyond(new), new.rows_beyond(old), new.spec
    if not (_fits_in_memory(leaving) and _fits_in_memory(coming)):
        return None
    # A file that was written again has most of its rows on both sides. Of a row marked deleted, the key is enough.
    marked = leaving.where(lambda file: bool(spec.key) and only_of(file) is not None)
    whole_row = fingerprint(spec.schema.names())
    sides = [
        leaving.without(marked).scan().with_columns(whole_row, _count=-1),
        coming.scan().with_columns(whole_row, _count=1),
    ]
    rows = pl.concat(sides).collect()
    counts = rows.group_by("_fingerprint").agg(pl.col("_count").sum()).filter(pl.col("_count") != 0)
    differing = rows.drop("_count").join(counts, on="_fingerprint", maintain_order="left")
    differing = differing.unique("_fingerprint", maintain_order=True).drop("_fingerprint")
    removed = [
        differing.filter(pl.col("_count") < 0).select(*_identifying(spec), -pl.col("_count")),
        marked.read(_identifying(spec)).with_columns(_count=1),
    ]
    return Patch(pl.concat(removed, how="vertical_relaxed"), differing.filter(pl.col("_count") > 0))


def write_whole(connection: duckdb.DuckDBPyConnection, view: View) -> None:
    view.open_in(connection)
    table = duck.qualified(view.spec.name)
    connection.execute(f"create schema if not exists {duck.identifier(view.spec.namespace)}").fetchall()
    connection.execute(f"create or replace table {table} as {view.sql()}").fetchall()
    statements = [f"comment on table {table} is {duck.literal(view.spec.description)}"]
    for column in view.spec.columns:
        if about := column.description:
            statements.append(f"comment on column {table}.{duck.identifier(column.name)} is {duck.literal(about)}")
    for statement in statements:
        connection.execute(statement).fetchall()


def apply_patch(connection: duckdb.DuckDBPyConnection, view: View, patch: Patch) -> bool:
    """`view` is the table as it is to be. False if the rows to remove were not all found."""
    table = duck.qualified(view.spec.name)
    if patch.removed.height:
        columns = _typed(view.spec, _identifying(view.spec))
        connection.register("_removed", patch.removed.with_row_index("_number").to_arrow())
        [(deleted,)] = connection.execute(
            f"""delete from {table} where rowid in (
                select stored.rowid
                from {table} as stored join (select {columns}, _number, _count from _removed) as removed
                on {_is_same_row(view.spec, patch.removed)}
                qualify row_number() over (partition by removed._number) <= removed._count)"""
        ).fetchall()
        if deleted != patch.removed_rows:
            return False
    if patch.added.height:
        repeated = patch.added.select(pl.int_range(pl.len()).repeat_by("_count").explode()).to_series()
        connection.register("_added", patch.added[repeated].to_arrow())
        connection.execute(f"insert into {table} select {_typed(view.spec, view.spec.by_name)} from _added").fetchall()
    return True


def can_patch(view: View) -> bool:
    """A column of that name would hide DuckDB's own."""
    return "rowid" not in map(str.lower, view.spec.by_name)


def _fits_in_memory(view: View) -> bool:
    size = sum(file.file_size_in_bytes * live_rows(file) / file.record_count for file in view.files)
    return view.rows <= _MAX_COMPARED_ROWS and size <= _MAX_COMPARED_BYTES


def _identifying(spec: TableSpec) -> list[str]:
    return list(dict.fromkeys([*spec.partition_columns, *(spec.key or spec.by_name)]))


def _typed(spec: TableSpec, names: Iterable[str]) -> str:
    casts = (f"{duck.identifier(name)}::{spec.by_name[name].type.duckdb} as {duck.identifier(name)}" for name in names)
    return ", ".join(casts)


def _is_same_row(spec: TableSpec, removed: pl.DataFrame) -> str:
    """With a plain `=` and the partition, DuckDB skips the row groups whose ranges rule these rows out."""
    conditions = []
    for name in _identifying(spec):
        equals = "is not distinct from" if removed[name].has_nulls() else "="
        conditions.append(f"stored.{duck.identifier(name)} {equals} removed.{duck.identifier(name)}")
    return " and ".join(conditions)
