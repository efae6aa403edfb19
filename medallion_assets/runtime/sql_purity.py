"""Reading SQL for impurity, by DuckDB's own parser and what it says of its functions."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import polars as pl

from medallion_assets.contract.code import Code
from medallion_assets.contract.plan.sql_tables import nodes_of, tree_of
from medallion_assets.contract.plan.terms import database
from medallion_assets.contract.purity.refusal import ImpureCodeError, Impurity
from medallion_assets.runtime import sql
from medallion_resources import duck
from medallion_resources.errors import ContractError

_Node = dict[str, Any]
_PURE_TABLE_FUNCTIONS = {"range", "generate_series", "unnest", "json_each", "json_tree", "repeat", "repeat_row"}
# These parse as columns, and are functions only where no column has the name.
_KEYWORDS = {
    **dict.fromkeys(
        ("current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"), Impurity.CLOCK
    ),
    **dict.fromkeys(("current_catalog", "current_schema"), Impurity.ENVIRONMENT),
}
# DuckDB gives these no stability that tells them from pure functions.
_ALSO_IMPURE = {"getenv", "getvariable", "current_setting", "current_schemas", "version", "reservoir_quantile"}
_FILE_ENDINGS = {"csv", "tsv", "json", "jsonl", "ndjson", "parquet", "gz", "zst", "xlsx", "db", "duckdb"}


class _Catalog(NamedTuple):
    impure: set[str]
    macros: dict[str, list[str]]
    system_views: set[str]


def check_sql(connection: duckdb.DuckDBPyConnection, code: Code, inputs: Mapping[str, pl.DataFrame]) -> None:
    """For a text that is one select. `inputs` are under each name that it may use."""
    tree = tree_of(connection, code.text)
    if tree["error"]:
        raise ContractError(f"{code.reference} is no plain select: {tree['error_message']}. Write it as one.")
    nodes = list(nodes_of(tree))
    ctes = [entry["key"] for node in nodes for entry in node.get("cte_map", {}).get("map", [])]
    own_tables = {name.lower() for name in (*inputs, *ctes)}
    for node in nodes:
        if keyword := _keyword(node):
            found = None if _is_column(code.text, keyword, inputs) else (_KEYWORDS[keyword], keyword)
        else:
            found = _impure_table(node, own_tables) or _impure_function(connection, node)
        if found:
            place = node.get("query_location", len(code.text.encode()))
            line = code.text.encode()[:place].count(b"\n") + 1
            where = f", line {line}" if place < len(code.text.encode()) else ""
            raise ImpureCodeError(code.reference, found[0], found[1] + where)


def is_pure(select: str, inputs: Mapping[str, pl.DataFrame]) -> bool:
    """Whether it gives the same rows whenever its inputs have the same."""
    try:
        with database().cursor() as connection:
            check_sql(connection, Code("", select, Path(), Path()), inputs)
    except ContractError:
        return False
    return True


def _keyword(node: _Node) -> str | None:
    name = ".".join(node["column_names"]).lower() if node.get("class") == "COLUMN_REF" else None
    return name if name in _KEYWORDS else None


def _is_column(text: str, keyword: str, inputs: Mapping[str, pl.DataFrame]) -> bool:
    """Under another name, a column still binds, and the function does not."""
    other = f"{keyword}_renamed"

    def renamed(words: str) -> str:
        return re.sub(rf"(?i)\b{keyword}\b", other, words)

    with duck.connect(threads=1) as trial:
        duck.seal(trial)
        for name, frame in inputs.items():
            sql.add_frame(trial, renamed(name), frame.clear().rename(renamed))
        try:
            trial.sql(renamed(text))
        except duckdb.Error as error:
            return other not in str(error).partition("\n")[0]
    return True


def _impure_table(node: _Node, own_tables: set[str]) -> tuple[Impurity, str] | None:
    if node.get("sample"):
        return Impurity.RANDOMNESS, "a sample"
    if node.get("type") == "TABLE_FUNCTION":
        name = node["function"].get("function_name", "").lower()
        if name in _PURE_TABLE_FUNCTIONS:
            return None
        if re.search(r"read|scan|parquet|csv|glob", name):
            return Impurity.FILE, f"{name}()"
        return Impurity.ENVIRONMENT if re.match("duckdb_|pragma_|pg_", name) else Impurity.UNCHECKABLE, f"{name}()"
    if node.get("type") == "BASE_TABLE":
        schema, name = node.get("schema_name"), node["table_name"].lower()
        if (f"{schema}.{name}".lower() if schema else name) in own_tables:
            return None
        if "://" in name:
            return Impurity.NETWORK, "an address as a table"
        if re.search(r"[./]", name) or (schema and name in _FILE_ENDINGS):
            return Impurity.FILE, ".".join(filter(None, [schema, node["table_name"]]))
        if {f"{schema or 'main'}.{name}".lower(), f"pg_catalog.{name}"} & _catalog().system_views:
            return Impurity.ENVIRONMENT, name
    return None


def _impure_function(
    connection: duckdb.DuckDBPyConnection, node: _Node, within: tuple[str, ...] = ()
) -> tuple[Impurity, str] | None:
    if node.get("class") not in ("FUNCTION", "WINDOW") or (name := node["function_name"].lower()) in within:
        return None
    # `born.age()` is `age(born)`, which counts up to today.
    arguments = len(node.get("arguments", [])) + (node.get("schema", "") not in ("", "main"))
    if name in _catalog().impure or (name == "age" and arguments == 1):
        if re.search(r"time|date|now|today|^age$", name):
            return Impurity.CLOCK, f"{name}()"
        is_random = re.search("random|uuid|seed|reservoir", name)
        return Impurity.RANDOMNESS if is_random else Impurity.ENVIRONMENT, f"{name}()"
    for definition in _catalog().macros.get(name, []):
        for inner in nodes_of(tree_of(connection, f"select {definition}")):
            if keyword := _keyword(inner):
                return _KEYWORDS[keyword], f"{name}()"
            if found := _impure_function(connection, inner, (*within, name)):
                return found[0], f"{name}()"
    return None


@cache
def _catalog() -> _Catalog:
    with database().cursor() as connection:
        # With arguments, "consistent within a query" means "depends on the time zone", and that is always UTC.
        functions = connection.sql(
            """
            select function_name, macro_definition,
                stability = 'VOLATILE' or (stability = 'CONSISTENT_WITHIN_QUERY' and len(parameters) = 0) as impure
            from duckdb_functions() where impure or function_type = 'macro'
            """
        ).fetchall()
        views = connection.sql("select schema_name || '.' || view_name from duckdb_views() where internal").fetchall()
    macros: dict[str, list[str]] = {}
    for name, definition, _ in functions:
        if definition:
            macros.setdefault(name, []).append(definition)
    # `error` is volatile only so that it is not evaluated early.
    impure = {name for name, _, is_impure in functions if is_impure} - {"error"}
    return _Catalog(impure | _ALSO_IMPURE, macros, {name for (name,) in views})
