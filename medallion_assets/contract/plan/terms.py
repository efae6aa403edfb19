"""Values that are made from one column alone, such as the month of a day."""

import threading
from dataclasses import dataclass
from functools import cache

import duckdb

from medallion_resources import duck

DATE = "DATE"
TIMES = (DATE, "TIMESTAMP", "TIMESTAMP WITH TIME ZONE")
INTEGERS = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT")
# Equal floats can differ (0.0 and -0.0), and equal intervals too.
_COMPARED_EXACTLY = (*TIMES, *INTEGERS, "VARCHAR", "BOOLEAN", "BLOB", "TIME")
_local = threading.local()


@dataclass(frozen=True)
class Step:
    """A SQL expression of the column `v`."""

    sql: str
    type: str  # of its result, as DuckDB names it
    by_day: bool = False  # whether only the date of `v` matters
    gives_several: bool = False


DATE_OF = Step("CAST(v AS DATE)", DATE, by_day=True)
SLICE_DATE = Step("v", DATE, by_day=True)  # the last step to a day of the model's table


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    type: str | None  # None where it is not known


@dataclass(frozen=True)
class Term:
    column: Column
    steps: tuple[Step, ...] = ()

    @property
    def type(self) -> str | None:
        return self.steps[-1].type if self.steps else self.column.type

    def then(self, *steps: Step) -> "Term":
        return Term(self.column, (*self.steps, *steps))

    def steps_after(self, other: "Term") -> tuple[Step, ...] | None:
        """What makes this value from the other, if it is made from it."""
        length = len(other.steps)
        if self.column is other.column and self.steps[:length] == other.steps:
            return self.steps[length:]
        return None


def is_key_type(kind: str | None) -> bool:
    """Whether values of this type are equal only where they are the same."""
    return kind in _COMPARED_EXACTLY or (kind is not None and kind.startswith("DECIMAL") and kind.endswith(")"))


def are_comparable(one: str | None, other: str | None) -> bool:
    if one == other:
        return is_key_type(one)
    return any(one in family and other in family for family in (TIMES, INTEGERS))


def common_type(types: set[str]) -> str | None:
    """That of a union of these, where it is plain."""
    for family in (TIMES, INTEGERS):
        if types and types <= set(family):
            return max(types, key=family.index)
    return min(types) if len(types) == 1 else None


def converted(term: Term, kind: str | None) -> Term:
    """As a comparable type."""
    if kind is None or term.type == kind:
        return term
    return term.then(Step(f"CAST(v AS {kind})", kind, by_day=kind == DATE))


def days_around(kind: str, first: int, last: int) -> Step:
    """Each day from `first` to `last` days after a value's own."""
    sql = f"unnest(list_transform(range({first}, {last + 1}), lambda n: try((v::date + n::int)::{kind})))"
    return Step(sql, kind, by_day=True, gives_several=True)


@cache
def type_of(sql: str, given: str) -> str | None:
    """None unless this is an expression of one row's `v`: DuckDB takes no aggregate, window or unnest in `where`."""
    query = f"select {sql} from (select null::{given} as v) where try({sql}) is null"
    try:
        (kind,) = database().sql(query).types
    except (duckdb.Error, ValueError):
        return None
    return str(kind)


def database() -> duckdb.DuckDBPyConnection:
    """This thread's, for expressions. It reads no file."""
    if not hasattr(_local, "database"):
        _local.database = duck.connect(threads=1)
        duck.seal(_local.database)
    connection: duckdb.DuckDBPyConnection = _local.database
    return connection
