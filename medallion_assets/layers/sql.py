"""Users' SQL over the lake's tables."""

from collections.abc import Mapping

import duckdb
import polars as pl
import pyarrow as pa

from medallion_assets.lake.view import View
from medallion_resources import duck


def not_one_select(connection: duckdb.DuckDBPyConnection, text: str) -> str | None:
    """What keeps this text from being a single select, if anything does."""
    try:
        statements = connection.extract_statements(text)
    except duckdb.Error as error:
        return f"is not valid SQL: {duck.explain(error)}. Mend it."
    if len(statements) != 1 or statements[0].type != duckdb.StatementType.SELECT:
        return "must be a single select. Remove any other statement."
    return None


def add_views(connection: duckdb.DuckDBPyConnection, views: Mapping[str, View], short_names: Mapping[str, str]) -> None:
    for name, view in views.items():
        view.open_in(connection)
        connection.execute(f"create schema if not exists {duck.identifier(view.spec.namespace)}").fetchall()
        connection.execute(f"create view {duck.qualified(name)} as {view.sql()}").fetchall()
    for short, name in short_names.items():
        connection.execute(f"create or replace view {duck.identifier(short)} as from {duck.qualified(name)}").fetchall()


def to_frame(relation: duckdb.DuckDBPyRelation) -> pl.DataFrame:
    table: pa.Table = relation.to_arrow_table()
    # SQL allows one name twice, and Polars does not.
    names = [name if name not in table.column_names[:n] else f"{name}_{n}" for n, name in enumerate(table.column_names)]
    return pl.DataFrame(table.rename_columns(names))
