"""The database that macros ask while they compile: the lake's columns, the seeds' rows, and no other rows."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from medallion_resources.dbt_compiler.messages import Columns
from medallion_resources.duck import identifier, literal, qualified

ROWS_WERE_READ = "the lake has no rows while dbt compiles"


class Scratch:
    def __init__(self, cursor: Any, seed_files: Iterable[Path]) -> None:
        self._cursor = cursor
        self._run("set global TimeZone = 'UTC'")
        self._run(f"set allowed_paths = [{', '.join(literal(str(path)) for path in seed_files)}]")
        self._run("set enable_external_access = false")

    def _run(self, sql: str) -> list[tuple[Any, ...]]:
        return list(self._cursor.execute(sql).fetchall())

    def add_schema(self, name: str) -> None:
        self._run(f"create schema if not exists {identifier(name)}")

    def add_view(self, table: str, select: str) -> None:
        self.add_schema(table.partition(".")[0])
        self._run(f"create view {qualified(table)} as {select}")

    def add_columns_only(self, table: str, columns: Columns) -> None:
        """Reading its rows is an error. An empty table would give a macro a wrong answer, and nobody would know."""
        failure = f"error({literal(ROWS_WERE_READ)})"
        values = ", ".join(f"{failure}::{kind} as {identifier(name)}" for name, kind in columns.items())
        self.add_view(table, f"select {values} from range(1) where {failure}::boolean")

    def columns_of(self, select: str) -> Columns:
        return {row[0]: row[1] for row in self._run(f"describe select * from (\n{select}\n)")}

    def repeats_a_name(self, select: str) -> bool:
        names = [row[0].lower() for row in self._run(f"describe (\n{select}\n)")]
        return len(set(names)) < len(names)

    def as_select(self, table: str) -> str:
        """The table's rows as a select. One literal for each column is far quicker to parse than a list of rows."""
        selected = []
        for name, kind in self.columns_of(f"from {qualified(table)}").items():
            values = f"coalesce(to_json(list({identifier(name)}::varchar order by rowid)), '[]')"
            [(text,)] = self._run(f"select {values} from {qualified(table)}")
            selected.append(f"""unnest(from_json({literal(text)}, '["VARCHAR"]'))::{kind} as {identifier(name)}""")
        return "select\n" + ",\n".join(selected)
