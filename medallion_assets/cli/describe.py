"""DuckDB's `describe`, with a column of descriptions."""

import json
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import duckdb

from medallion_resources import duck

if TYPE_CHECKING:
    from medallion_assets.contract.spec import TableSpec

# A column's, by namespace.table.column, and a table's, by namespace.table; in lower case.
Descriptions = dict[str, str]
_ALL_TABLES = "__show_tables_expanded"
_SHOW_TABLES = re.compile(r"\s*show\s+tables[\s;]*", re.IGNORECASE)
_COMMENTS = """
select lower(concat_ws('.', schema_name, table_name, column_name)), comment from duckdb_columns() where comment <> ''
union all
select lower(concat_ws('.', schema_name, table_name)), comment from duckdb_tables() where comment <> ''
"""


def with_described_name(connection: duckdb.DuckDBPyConnection, query: str) -> tuple[str, str | None]:
    """The query to run, and SQL for the full name of what each of its rows describes, if it is of that kind."""
    if _SHOW_TABLES.fullmatch(query):
        # DuckDB would list only the current schema, which has no table.
        return "select schema || '.' || name as name from (show all tables) order by all", "name"
    return query, _described_name(connection, query)


def _described_name(connection: duckdb.DuckDBPyConnection, query: str) -> str | None:
    if not any(word in query.lower() for word in ("desc", "show")):
        return None
    [(tree,)] = connection.execute("select json_serialize_sql(?)", [query]).fetchall()
    statements = json.loads(tree).get("statements")
    shown = _read_whole(statements[0]["node"]) if statements else {}
    if shown.get("type") != "SHOW_REF" or shown["show_type"] == "SUMMARY":
        return None
    if shown["table_name"] == _ALL_TABLES:
        return "schema || '.' || name"
    table = _read_whole(shown["query"]) if shown["query"] else {}
    if table.get("type") != "BASE_TABLE" or table["column_name_alias"]:
        return None
    prefix = f"{table['schema_name']}.{table['table_name']}."
    return f"{duck.literal(prefix)} || column_name"


def _read_whole(node: dict[str, Any]) -> dict[str, Any]:
    """What a plain `select *` reads, or else nothing."""
    if node["type"] != "SELECT_NODE" or len(node["select_list"]) != 1:
        return {}
    [item] = node["select_list"]
    changes = ("replace_list", "rename_list", "exclude_list", "columns")
    if item["class"] != "STAR" or any(item.get(change) for change in changes):
        return {}
    return dict(node["from_table"])


def from_comments(connection: duckdb.DuckDBPyConnection) -> Descriptions:
    return dict(connection.execute(_COMMENTS).fetchall())


def from_specs(specs: Iterable["TableSpec"]) -> Descriptions:
    found = {}
    for spec in specs:
        found[spec.name.lower()] = spec.description
        for column in spec.columns:
            if column.description:
                found[f"{spec.name}.{column.name}".lower()] = column.description
    return found


def with_descriptions(result: duckdb.DuckDBPyRelation, name: str, known: Descriptions) -> duckdb.DuckDBPyRelation:
    names = [found for (found,) in result.select(f"lower({name})").fetchall() if found in known]
    entries = ", ".join(f"{duck.literal(each)}: {duck.literal(known[each].replace(chr(0), ''))}" for each in names)
    return result.select(f"*, (map {{{entries}}}::map(varchar, varchar))[lower({name})] as description")


def with_required(result: duckdb.DuckDBPyRelation, name: str, specs: Iterable["TableSpec"]) -> duckdb.DuckDBPyRelation:
    """Neither a view nor a table of gold.duckdb has constraints, so DuckDB says that any column may be null."""
    required = []
    for spec in specs:
        required += [duck.literal(f"{spec.name}.{column.name}".lower()) for column in spec.columns if column.required]
    is_required = f"list_contains([{', '.join(required)}]::varchar[], lower({name}))"
    return result.select(f"""* replace (if({is_required}, 'NO', "null") as "null")""")
