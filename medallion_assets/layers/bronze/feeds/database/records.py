"""Rows and changes as Bronze records, in the shape of Debezium's change events.

Each is read exactly once and in order, so its `lsn` is simply its place in Bronze. That order holds across a new
snapshot, a failover or a restore. The server's own position is beside it, for people.
"""

import datetime as dt
import json
from collections.abc import Iterable, Iterator, Mapping

import polars as pl

from medallion_assets.contract.source import ROW_KEY
from medallion_assets.layers.bronze.feeds.database.plans import Plan
from medallion_resources.databases.base import (
    COMMITTED_MS,
    LOG_POSITION,
    OP,
    UNCHANGED_JSON,
    old_key_column,
    value_column,
)

BEFORE, AFTER = "before", "after"
_PLACES_IN_A_BATCH = 10**10
_PLACE = "place"
_NULL = pl.lit(None, pl.String)
_Part = str | pl.Expr  # of a record: a fixed text, or one for each row


class Records:
    """Numbers the records of one batch. A change is a frame with OP, BEFORE and AFTER, and perhaps its commit."""

    def __init__(self, plan: Plan, batch: int, now: dt.datetime) -> None:
        self._plan = plan
        self._now_ms = int(now.timestamp() * 1000)
        self._next = batch * _PLACES_IN_A_BATCH

    def of_rows(self, rows: pl.DataFrame, op: str) -> pl.DataFrame:
        fields = self._fields()
        if not self._plan.key:
            # Nothing else tells the equal rows of a bag apart.
            fields = {ROW_KEY: pl.col(_PLACE)} | fields
        rows = self._numbered(rows).with_columns(pl.lit(op).alias(OP))
        return _as_records(rows.select(self._line(rows, None, _parts(fields))).to_series())

    def of_log(self, changes: pl.DataFrame) -> pl.DataFrame:
        op, fields = pl.col(OP), self._fields()
        # Until the contract says what became of a column, it keeps its values.
        row = fields | dict.fromkeys(self._plan.gone, pl.lit(UNCHANGED_JSON))
        key = {name: fields[name] for name in self._plan.key}
        old_key = {name: pl.coalesce(old_key_column(list(fields).index(name)), fields[name]) for name in key}
        has_moved = (op == "u") & pl.any_horizontal(old_key[name] != key[name] for name in key)
        before = pl.when(op == "d").then(json_object(key)).when(has_moved).then(json_object(old_key))
        has_row = op.is_in(["c", "u"])
        # Most changes are just a row. Their text is joined in one go, and that of the few others again.
        changes = self._numbered(changes)
        lines = changes.select(self._line(changes, None, _parts(row))).to_series()
        others = changes.select((has_moved | ~has_row).fill_null(False)).to_series().arg_true()
        if len(others):
            after = pl.when(has_row).then(json_object(row)).otherwise(pl.lit("null"))
            lines.scatter(others, changes[others].select(self._line(changes, before, [after])).to_series())
        return _as_records(lines)

    def truncate(self) -> pl.DataFrame:
        return self.of_changes(pl.select(pl.lit("t").alias(OP), _NULL.alias(BEFORE), _NULL.alias(AFTER)))

    def heartbeat(self) -> pl.DataFrame:
        return _as_records(pl.Series([f'{{"ts_ms":{self._now_ms}}}']))

    def of_changes(self, changes: pl.DataFrame) -> pl.DataFrame:
        changes = self._numbered(changes)
        line = self._line(changes, pl.col(BEFORE), [pl.col(AFTER).fill_null("null")])
        return _as_records(changes.select(line).to_series())

    def _numbered(self, changes: pl.DataFrame) -> pl.DataFrame:
        first = self._next
        self._next += changes.height
        return changes.with_columns(pl.int_range(first, self._next, dtype=pl.Int64).alias(_PLACE))

    def _line(self, changes: pl.DataFrame, before: pl.Expr | None, after: Iterable[_Part]) -> pl.Expr:
        commit: list[_Part] = [str(self._now_ms)]
        if COMMITTED_MS in changes:
            commit = [pl.col(COMMITTED_MS), ',"position":"', pl.col(LOG_POSITION), '"']
        rows = ['{"before":', "null" if before is None else before.fill_null("null"), ',"after":', *after]
        return _joined([*rows, ',"op":"', pl.col(OP), '","source":{"lsn":', pl.col(_PLACE), ',"ts_ms":', *commit, "}}"])

    def _fields(self) -> dict[str, pl.Expr]:
        fields = {}
        for number, name in enumerate(self._plan.columns):
            value = pl.col(value_column(number))
            if name in self._plan.embedded:
                embedded = value.str.json_decode(pl.String).str.strip_chars()
                value = pl.when(value == UNCHANGED_JSON).then(value).otherwise(embedded)
            fields[name] = value
        return fields


def json_object(fields: Mapping[str, pl.Expr]) -> pl.Expr:
    """From each field's JSON."""
    return _joined(_parts(fields))


def _parts(fields: Mapping[str, pl.Expr]) -> Iterator[_Part]:
    for number, (name, value) in enumerate(fields.items()):
        yield f"{',' if number else '{'}{json.dumps(name, ensure_ascii=False)}:"
        yield value.cast(pl.String).fill_null("null")
    yield "}"


def _joined(parts: Iterable[_Part]) -> pl.Expr:
    """Each part costs time for every row, so fixed texts that are neighbours become one."""
    merged: list[_Part] = []
    for part in parts:
        if isinstance(part, str) and merged and isinstance(merged[-1], str):
            merged[-1] += part
        else:
            merged.append(part)
    return pl.concat_str(pl.lit(part) if isinstance(part, str) else part for part in merged)


def _as_records(lines: pl.Series) -> pl.DataFrame:
    return pl.DataFrame({"payload": lines.cast(pl.Binary)}).with_columns(_encoding=pl.lit("line"))
