"""A microbatch model as one select.

dbt runs its select once for each batch, on just that batch's events, and keeps the rows that are dated within it. A
window, a total or a join of events therefore never sees another batch.
"""

import datetime as dt
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import sqlglot
from sqlglot import exp

_UNITS = ("second", "minute", "hour", "day", "month", "year")  # each lies within one of the next
_EVENTS = "__events_"
_BY_BATCH = """select __rows.* from (
    select {first} as __start
    union select {start_of_row} from ({of_no_events}
    ) as __rows{starts_of_events}
) as __batch, lateral ({of_one_batch}
) as __rows
where __batch.__start >= {first} and (
    {start_of_row} = __batch.__start or (__batch.__start = {first} and coalesce({start_of_row} < {first}, true))
)"""


@dataclass(frozen=True)
class Batches:
    """How the select was compiled: for one batch from `start` to `end`."""

    start: dt.datetime
    end: dt.datetime
    size: str
    event_time: str

    def replace_events(self, sql: str, by: Callable[[str, str], str]) -> str:
        """Each input that dbt has filtered, given its table and its event time."""
        start, end = (re.escape(f"'{time}'") for time in (self.start, self.end))
        filtered = rf"\(select \* from (\S+) where ([^\n]+?) >= {start} and \2 < {end}\)"
        return re.sub(filtered, lambda found: by(found[1], found[2]), sql)


def microbatch_select(sql: str, batches: Batches) -> str:
    """The select as it is, if batches make no difference to it: only then can the engine find its increments."""
    events: list[tuple[str, str]] = []

    def marked(table: str, time: str) -> str:
        events.append((table, time))
        return f"(select * from {_EVENTS}{len(events) - 1})"

    with_marks = batches.replace_events(sql, marked)
    if not events or _Proof([time for _, time in events], batches.size).holds(with_marks, batches.event_time):
        return sql

    def start_of(time: str) -> str:
        return f"date_trunc('{batches.size}', ({time})::timestamp)"

    def of_the_batch(table: str, time: str) -> str:
        return f"(select * from {table} where {start_of(time)} = __batch.__start)"

    # A batch with no event may have rows too, as from a calendar. dbt keeps the first batch's rows with no date.
    return _BY_BATCH.format(
        first=f"timestamp '{batches.start:%Y-%m-%d %H:%M:%S}'",
        start_of_row=start_of(batches.event_time),
        of_no_events=batches.replace_events(sql, lambda table, _: f"(select * from {table} where false)"),
        starts_of_events="".join(f"\n    union select {start_of(time)} from {table}" for table, time in events),
        of_one_batch=batches.replace_events(sql, of_the_batch),
    )


class _UnprovenError(Exception):
    pass


class _Proof:
    """That each row comes from the events of one batch, and is dated within it."""

    def __init__(self, event_times: list[str], size: str) -> None:
        self._times_of = {f"{_EVENTS}{number}": {_plain(time)} for number, time in enumerate(event_times)}
        self._units = _UNITS[: _UNITS.index(size) + 1]

    def holds(self, sql: str, event_time: str) -> bool:
        try:
            times = self._times(sqlglot.parse_one(sql, dialect="duckdb"), self._times_of)
        except (_UnprovenError, sqlglot.errors.SqlglotError):
            return False
        return _plain(event_time) in times

    def _times(self, query: exp.Expr, known: Mapping[str, set[str]]) -> set[str]:
        """Its columns that tell a row's batch; none if it reads no event. `known` has those of each name in scope."""
        if not _reads_events(query, known):
            return set()
        if query.args.get("pivots") or query.args.get("sample") or query.alias_column_names:
            raise _UnprovenError
        if isinstance(query, exp.Table) and not query.args.get("joins"):
            return known[query.name.lower()]
        if isinstance(query, exp.Subquery) and not query.args.get("limit"):
            return self._times(query.this, known)
        if not isinstance(query, exp.Select):
            raise _UnprovenError
        known = dict(known)
        for cte in query.ctes:
            if cte.alias_column_names or (cte.parent and cte.parent.args.get("recursive")):
                raise _UnprovenError
            known[cte.alias.lower()] = self._times(cte.this, known)
        return self._times_of_select(query, known)

    def _times_of_select(self, select: exp.Select, known: Mapping[str, set[str]]) -> set[str]:
        """A group or a distinct row that has such a column cannot span batches."""
        clauses = [each for each in select.iter_expressions() if not isinstance(each, exp.With)]
        reading = [each for each in clauses if _reads_events(each, known)]
        if not reading:
            return set()
        if len(reading) > 1 or not isinstance(reading[0], exp.From) or _spans_rows(select):
            raise _UnprovenError
        source = reading[0].this
        given, tables = self._times(source, known), ("", source.alias_or_name.lower())

        def is_time(value: exp.Expr) -> bool:
            if isinstance(value, exp.Column):
                return value.name.lower() in given and value.table.lower() in tables
            if isinstance(value, exp.Cast) and value.is_type("date"):
                return "day" in self._units and is_time(value.this)
            if isinstance(value, exp.DateTrunc | exp.TimestampTrunc):
                return value.text("unit").lower() in self._units and is_time(value.this)
            return False

        for window in (each for clause in clauses for each in clause.find_all(exp.Window)):
            if not any(map(is_time, window.args.get("partition_by") or ())):
                raise _UnprovenError
        times, others = set[str](), set[str]()
        for item in select.selects:
            star = item.this if isinstance(item, exp.Column) else item
            if not isinstance(star, exp.Star):
                (times if is_time(item.unalias()) else others).add(item.alias_or_name.lower())
            elif item.text("table").lower() in tables and not any(star.args.values()):
                times |= given
        if times <= others:
            raise _UnprovenError
        return times - others


def _spans_rows(select: exp.Select) -> bool:
    """Or has rows that no event gives."""
    distinct, group = select.args.get("distinct"), select.args.get("group")
    if (distinct and distinct.args.get("on")) or (group and group.find(exp.Rollup, exp.Cube, exp.GroupingSets)):
        return True
    for join in select.args.get("joins") or ():
        if join.side in ("RIGHT", "FULL") or join.method == "POSITIONAL":
            return True
    return bool(select.args.get("limit") or select.args.get("offset"))


def _reads_events(node: exp.Expr, known: Mapping[str, set[str]]) -> bool:
    return any(not table.db and known.get(table.name.lower()) for table in node.find_all(exp.Table))


def _plain(name: str) -> str:
    return name.strip('" ').lower()
