"""DuckDB connections that run in UTC and download nothing, and quoting that keeps users' text as text."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa

OFFLINE = {"autoinstall_known_extensions": "false", "python_enable_replacements": "false"}
FAULTS_OF_THE_TEXT = (
    duckdb.ParserException | duckdb.BinderException | duckdb.CatalogException | duckdb.PermissionException
)
_ERRORS = {
    "Out of Memory": duckdb.OutOfMemoryException,
    "IO": duckdb.IOException,
    "INTERRUPT": duckdb.InterruptException,
}


def connect(threads: int | None = None) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={**OFFLINE, **({"threads": str(threads)} if threads else {})})
    connection.execute("set global TimeZone = 'UTC'; set enable_progress_bar = false").fetchall()
    return connection


def seal(connection: duckdb.DuckDBPyConnection) -> None:
    """From now on it reads and writes no file but those that it spills."""
    connection.execute("set enable_external_access = false").fetchall()


def limit_memory(connection: duckdb.DuckDBPyConnection, size: int, spill_to: Path | None, spill_size: int) -> None:
    """Both sizes are bytes."""
    settings = {
        "memory_limit": f"{size}B",
        "temp_directory": str(spill_to or ""),
        "max_temp_directory_size": f"{spill_size}B",
    }
    for name, value in settings.items():
        connection.execute(f"set {name} = {literal(value)}").fetchall()


def not_one_select(connection: duckdb.DuckDBPyConnection, text: str) -> str | None:
    """What keeps this text from being a single select, if anything does."""
    try:
        statements = connection.extract_statements(text)
    except duckdb.Error as error:
        where = f" at line {line}" if (line := line_of(error)) else ""
        return f"is not valid SQL{where}: {explain(error)}. Fix it."
    if len(statements) != 1 or statements[0].type != duckdb.StatementType.SELECT:
        pivots = re.search(r"(?i)\bpivot\b", text)
        hint = " A PIVOT must list its values, as in `on status in ('paid', 'placed')`." if pivots else ""
        return f"must be a single select. Remove any other statement.{hint}"
    return None


def bound(connection: duckdb.DuckDBPyConnection, select: str) -> duckdb.DuckDBPyRelation:
    try:
        with whole_errors():
            return connection.sql(select)
    except (duckdb.BinderException, duckdb.CatalogException):
        connection.execute(f"explain {select}").fetchall()  # fails the same way, and names the line
        raise


@contextmanager
def whole_errors() -> Iterator[None]:
    """DuckDB may cut the value that an error quotes within a character, and then fails to decode its own message."""
    try:
        yield
    except UnicodeDecodeError as error:
        if not re.match(rb"[\w ]+ Error: ", error.object):
            raise
        raise duckdb.Error(error.object.decode(errors="replace")) from None


def streamed(connection: duckdb.DuckDBPyConnection, select: str, rows: int) -> Iterator[pa.Table]:
    """A select's result in parts, the first of which is empty."""
    try:
        with whole_errors():
            reader = bound(connection, select).to_arrow_reader(rows)
        yield reader.schema.empty_table()
        for batch in reader:
            yield pa.Table.from_batches([batch])
    except (OSError, pa.ArrowException) as error:
        # Arrow passes on only the text of DuckDB's error, which may quote a row.
        kind = str(error).partition(" Error")[0]
        raise _ERRORS.get(kind, duckdb.Error)(str(error)) from None


def line_of(error: duckdb.Error) -> int | None:
    found = re.search(r"\n\nLINE (\d+):", str(error))
    return int(found[1]) if found else None


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def qualified(table: str) -> str:
    return ".".join(map(identifier, table.split(".")))


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def explain(error: duckdb.Error, *, quote_data: bool = False) -> str:
    """DuckDB's message on one line. An error met while running quotes a value, so it gives only its kind."""
    if not (quote_data or isinstance(error, FAULTS_OF_THE_TEXT)):
        return f"{str(error).partition(':')[0]} (the value is left out, as it may be personal)"
    return " ".join(str(error).split("\n\nLINE")[0].split())
