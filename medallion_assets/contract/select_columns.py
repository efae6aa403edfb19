"""The columns of a table whose contract leaves them to its select. DuckDB binds the select, and runs nothing."""

from collections.abc import Mapping
from dataclasses import replace

import duckdb
from duckdb.sqltypes import DuckDBPyType

from medallion_assets.contract.fields import is_reserved, model_column_name
from medallion_assets.contract.model_tables import ModelTable
from medallion_assets.contract.plan.sql_tables import full_names
from medallion_assets.contract.plan.terms import database
from medallion_assets.contract.product import ModelColumn
from medallion_assets.contract.restricted import why_withheld
from medallion_assets.contract.select_notes import select_notes
from medallion_assets.contract.spec import StoredColumn, TableSpec
from medallion_assets.contract.types import ColumnType, parse_type
from medallion_resources import duck

Relations = dict[str, dict[str, StoredColumn]]  # by the names that the select may use
_TYPES = {
    "boolean": "boolean", "tinyint": "int", "smallint": "int", "integer": "int", "utinyint": "int", "usmallint": "int",
    "uinteger": "long", "bigint": "long", "ubigint": "decimal(20,0)", "uhugeint": "decimal(38,0)",
    "hugeint": "long",  # as every sum of integers is; a value that does not fit fails the table's `schema` check
    "float": "float", "double": "double", "date": "date", "time": "time", "timestamp": "timestamp",
    "timestamp_s": "timestamp", "timestamp_ms": "timestamp", "timestamp_ns": "timestamp",
    "timestamp with time zone": "timestamptz", "varchar": "string", "enum": "string", "uuid": "uuid", "blob": "binary",
    "null": "int",  # a bare null, as in DuckDB's own tables
}  # fmt: skip


def select_columns(model: ModelTable, tables: Mapping[str, TableSpec]) -> tuple[dict[str, ModelColumn], str | None]:
    """The columns, and the select's opening comment. Raises ValueError, with the cause and the fix."""
    reference, text = model.code.reference, model.code.text
    if problem := duck.not_one_select(database(), text):
        raise ValueError(f"{reference} {problem.rstrip('.')}")
    given = _given(model, tables)
    try:
        made = _bound(model, given)
    except duckdb.Error as error:
        where = f" at line {line}" if (line := duck.line_of(error)) else ""
        cause = duck.explain(error, quote_data=True).rstrip(".!?")  # it has seen no row
        raise ValueError(
            _withheld(model, given, tables) or f"{reference} failed{where}: {cause}. Fix the model"
        ) from None
    notes = select_notes(text, _by_every_name(model, given))
    reserved = {name for columns in given.values() for name in columns if is_reserved(name)}
    columns: dict[str, ModelColumn] = {}
    for name, kind in made:
        if name in reserved:
            continue  # `select *` brings along the engine's own
        if name.lower() in map(str.lower, columns):
            raise ValueError(f"{reference} gives two columns named {name}. Rename one with `as`")
        if is_reserved(name):
            raise ValueError(f"{reference} gives a column named {name!r}, which is reserved. Rename it with `as`")
        try:
            model_column_name(name)
        except ValueError:
            raise ValueError(
                f"{reference} gives a column named {name!r}. Name it with `as`, starting with a letter"
            ) from None
        try:
            stored = _stored_type(kind)
        except (KeyError, ValueError):
            raise ValueError(
                f"{reference} gives {name} as {kind}, which no table can store. "
                "Cast it; `epoch(x)` gives an interval's seconds"
            ) from None
        columns[name] = inherited(stored, notes.columns.get(name.lower()))
    return columns, notes.opening


def with_notes(model: ModelTable, tables: Mapping[str, TableSpec]) -> ModelTable:
    """With the select's descriptions, where the contract has none."""
    if "\0" in model.code.text:
        return model  # it is refused when it is tried
    notes = select_notes(model.code.text, _by_every_name(model, _given(model, tables)))
    columns = dict(model.contract.columns)
    for name, column in columns.items():
        if not column.description and (origin := notes.columns.get(name.lower())):
            columns[name] = column.model_copy(update={"description": origin.description})
    described = {"columns": columns, "description": model.contract.description or notes.opening}
    return replace(model, contract=model.contract.model_copy(update=described))


def inherited(kind: ColumnType, origin: StoredColumn | None) -> ModelColumn:
    """A copy of a person's id or token is one too, so that it stays out of logs and statistics."""
    if origin is None:
        return ModelColumn(type=str(kind))
    pii = "token" if origin.is_token else None
    return ModelColumn.model_validate(
        {"type": str(kind), "description": origin.description, "subject": origin.subject, "pii": pii}
    )


def _given(model: ModelTable, tables: Mapping[str, TableSpec]) -> Relations:
    given: Relations = {}
    for name, table in model.short_names.items():
        spec = tables[table]
        given[name] = {column: spec.by_name[column] for column in model.visible_columns(spec, name)}
    for name, source in model.sources.items():
        given[name] = {each: StoredColumn(each, c.parsed_type, c.description) for each, c in source.columns.items()}
    for name, frame in model.constants.items():
        given[name] = {each: StoredColumn(each, ColumnType("string")) for each in frame.columns}
    return given


def _by_every_name(model: ModelTable, given: Relations) -> Relations:
    return given | {full: given[short] for full, short in full_names(model.code.text, model.short_names).items()}


def _bound(model: ModelTable, given: Relations) -> list[tuple[str, DuckDBPyType]]:
    statements = []
    for name, columns in _by_every_name(model, given).items():
        if "." in name:
            statements.append(f"create schema if not exists {duck.identifier(name.partition('.')[0])}")
        # A model sees a uuid as text.
        types = {each: "VARCHAR" if c.type.kind == "uuid" else c.type.duckdb for each, c in columns.items()}
        listed = ", ".join(f"{duck.identifier(each)} {kind}" for each, kind in types.items())
        statements.append(f"create table {duck.qualified(name)} ({listed})")
    with database().cursor() as connection:
        connection.execute(";".join(["begin", *statements])).fetchall()  # never committed
        result = duck.bound(connection, model.code.text)
        return list(zip(result.columns, result.types, strict=True))


def _withheld(model: ModelTable, given: Relations, tables: Mapping[str, TableSpec]) -> str | None:
    """If the select binds with the restricted columns, what to say of one that it cannot do without."""
    whole, withheld = dict(given), []
    for name, table in model.short_names.items():
        restricted = {c.name: c for c in tables[table].columns if c.restricted and c.name not in given[name]}
        whole[name] = given[name] | restricted
        withheld += [(name, column) for column in restricted]
    if model.is_enriched or not _binds(model, whole):
        return None
    for name, column in withheld:
        del whole[name][column]
        if not _binds(model, whole):
            return why_withheld(model, name, column, tables)
    return None


def _binds(model: ModelTable, given: Relations) -> bool:
    try:
        _bound(model, given)
    except duckdb.Error:
        return False
    return True


def _stored_type(kind: DuckDBPyType, *, is_inner: bool = False) -> ColumnType:
    if kind.id == "decimal":
        return parse_type(str(kind).lower())
    if kind.id not in ("list", "array", "struct"):
        return parse_type("string" if kind.id == "uuid" and is_inner else _TYPES[kind.id])
    children = {
        name: _stored_type(child, is_inner=True) for name, child in kind.children if isinstance(child, DuckDBPyType)
    }
    if kind.id == "struct":
        return parse_type(str(ColumnType("struct", children=tuple(children.items()))))
    return parse_type(f"list<{children['child']}>")
