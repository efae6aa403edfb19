"""The query that the catalogue offers to copy."""

import re
from collections.abc import Sequence
from functools import cache

from medallion_resources import duck


def sample_query(table: str, columns: Sequence[str], partition: str | None) -> str:
    lines = [f"select {', '.join(map(_spelled, columns))}", f"from {'.'.join(map(_spelled, table.split('.')))}"]
    if partition:
        lines.append(f"order by {_spelled(partition)} desc")
    lines.append("limit 100")
    return "\n".join(lines)


def _spelled(name: str) -> str:
    is_plain = re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) and name.lower() not in _keywords()
    return name if is_plain else duck.identifier(name)


@cache
def _keywords() -> frozenset[str]:
    with duck.connect(threads=1) as connection:
        found = connection.sql("select keyword_name from duckdb_keywords() where keyword_category <> 'unreserved'")
        return frozenset(word for (word,) in found.fetchall())
