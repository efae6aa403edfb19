"""Which of a step's tables an error is about."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def blaming(table: str | None) -> Iterator[None]:
    """An error from within keeps its type, and is about this table unless it already names one."""
    try:
        yield
    except Exception as error:
        if table:
            vars(error).setdefault("table", table)
        raise


def blamed_table(error: Exception) -> str | None:
    return vars(error).get("table")
