"""DuckDB connections that run in UTC and download nothing, and quoting that keeps users' text as text."""

import duckdb

OFFLINE = {"autoinstall_known_extensions": "false", "python_enable_replacements": "false"}


def connect(threads: int | None = None) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={**OFFLINE, **({"threads": str(threads)} if threads else {})})
    connection.execute("set global TimeZone = 'UTC'; set enable_progress_bar = false").fetchall()
    return connection


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def qualified(table: str) -> str:
    return ".".join(map(identifier, table.split(".")))


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def explain(error: duckdb.Error, *, quote_data: bool = False) -> str:
    """DuckDB's message on one line. An error met while running quotes a value, so it gives only its kind."""
    about_the_text = (
        duckdb.ParserException | duckdb.BinderException | duckdb.CatalogException | duckdb.PermissionException
    )
    if not (quote_data or isinstance(error, about_the_text)):
        return f"{str(error).partition(':')[0]} (the value is left out, as it may be personal)"
    return " ".join(str(error).split("\n\nLINE")[0].split())
