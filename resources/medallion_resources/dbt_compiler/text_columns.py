"""Columns of a type that Iceberg lacks. They are stored as text, and dbt's SQL reads them with their own type again."""

import re
from collections.abc import Mapping
from functools import cache

from medallion_resources import duck
from medallion_resources.dbt_compiler.messages import Columns

# The text of each gives the same value back.
_KEPT_AS_TEXT = re.compile(r"(?:INTERVAL|JSON|TIME WITH TIME ZONE|BIT|BIGNUM|ENUM\(.*\))((?:\[\d*\])*)", re.DOTALL)
_COMMENT = r"--[^\n]*|/\*.*?\*/"
_TABLE = r'(?<![\w."])(?:"?memory"?\.)?(?P<schema>"\w+"|\w+)\.(?P<name>"\w+"|\w+)'
# Texts and comments are matched too, so that a table's name within one is passed over.
_MENTION = re.compile(rf"""'[^']*'|{_COMMENT}|{_TABLE}|"[^"]*\"""", re.DOTALL)
_NEXT_WORD = re.compile(rf"(?:\s|{_COMMENT})*(\w+|.|)", re.DOTALL)


def is_kept_as_text(kind: str) -> bool:
    return bool(_KEPT_AS_TEXT.fullmatch(kind))


def as_stored(select: str, columns: Columns) -> str:
    """Its lines keep their numbers."""
    casts = {}
    for name, kind in columns.items():
        if found := _KEPT_AS_TEXT.fullmatch(kind):
            casts[name] = f"VARCHAR{found[1]}"
    return f"{_select_with(casts)} from ({select}\n)" if casts else select


def with_own_types(sql: str, tables: Mapping[str, Columns]) -> str:
    """Each of these tables that has such a column becomes a subquery that casts it back."""
    casts_of = {}
    for table, columns in tables.items():
        if casts := {name: kind for name, kind in columns.items() if is_kept_as_text(kind)}:
            casts_of[table.lower()] = casts

    def replaced(found: re.Match[str]) -> str:
        casts = casts_of.get(f"{found['schema']}.{found['name']}".replace('"', "").lower())
        if not casts:
            return found[0]
        name, following = found["name"], _NEXT_WORD.match(sql, found.end())
        assert following
        if following[1] == ".":
            return name  # before one of its columns
        subquery = f"({_select_with(casts)} from {found['schema']}.{name})"
        return subquery if _starts_an_alias(following[1].lower()) else f"{subquery} as {name}"

    return _MENTION.sub(replaced, sql) if casts_of else sql


def _select_with(casts: Columns) -> str:
    replaced = (f"{duck.identifier(name)}::{kind} as {duck.identifier(name)}" for name, kind in casts.items())
    return f"select * replace ({', '.join(replaced)})"


def _starts_an_alias(word: str) -> bool:
    return word in ("as", '"') or (word.isidentifier() and word not in _no_aliases())


@cache
def _no_aliases() -> frozenset[str]:
    with duck.connect(threads=1) as connection:
        query = "select keyword_name from duckdb_keywords() where keyword_category in ('reserved', 'type_function')"
        return frozenset(word for (word,) in connection.sql(query).fetchall())
