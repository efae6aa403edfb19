"""Version 1 of the pgoutput protocol, decoded a column at a time. Its messages are in the column `data`."""

import struct
from collections.abc import Collection
from typing import NamedTuple

import polars as pl

from medallion_resources.databases.base import COMMITTED_MS, LOG_POSITION

BEGIN, RELATION, INSERT, UPDATE, DELETE, TRUNCATE = b"BRIUDT"
ROW_KINDS = (INSERT, UPDATE, DELETE)
_NEW_ROW, _TEXT, _UNCHANGED = b"Ntu"
_MS_FROM_1970_TO_2000 = 946_684_800_000
_DATA = pl.col("data")


class Layout(NamedTuple):
    """A table's columns, as the messages that follow have them."""

    oid: int
    names: tuple[str, ...]
    types: tuple[int, ...]


def _number(offset: int | pl.Expr, kind: type[pl.DataType], size: int) -> pl.Expr:
    return _DATA.bin.slice(offset, size).bin.reinterpret(dtype=kind, endianness="big")


def _byte(offset: int | pl.Expr) -> pl.Expr:
    return _DATA.bin.get(offset, null_on_oob=True)


class Stream:
    """Gives each message what earlier ones said: its transaction's commit, and its table's layout."""

    def __init__(self) -> None:
        self.layouts: list[Layout] = []
        self._layout_by_oid: dict[int, int] = {}
        self._last_begin = pl.DataFrame({"data": [None]}, {"data": pl.Binary})

    def changes(self, messages: pl.DataFrame) -> pl.DataFrame:
        """The changes among them, with `kind`, `oid`, `layout`, `xid`, `commit_lsn` and the commit's time and place."""
        messages = messages.with_columns(kind=_byte(0)).with_row_index("order")
        # A transaction may have begun in the last frame.
        begins = pl.concat([self._last_begin, messages.filter(kind=BEGIN).select("data")])
        self._last_begin = begins.tail(1)
        messages = messages.with_columns(begin=(pl.col("kind") == BEGIN).cum_sum())
        rows = messages.filter(pl.col("kind").is_in([RELATION, *ROW_KINDS]))
        rows = self._with_layouts(rows.with_columns(oid=_number(1, pl.UInt32, 4)))
        truncates = messages.filter(kind=TRUNCATE)
        if truncates.height:
            rows = pl.concat([rows, _for_each_table(truncates)], how="diagonal").sort("order", maintain_order=True)
        return rows.drop("begin").hstack(begins.select(_commit_columns())[rows["begin"]])

    def _with_layouts(self, rows: pl.DataFrame) -> pl.DataFrame:
        earlier = pl.col("oid").replace_strict(self._layout_by_oid, default=None, return_dtype=pl.Int32)
        relations = rows.filter(kind=RELATION)
        if relations.is_empty():
            return rows.with_columns(layout=earlier)
        numbers = {}
        for message in relations["data"].unique():
            layout = _layout(message)
            if layout not in self.layouts:
                self.layouts.append(layout)
            numbers[message] = self.layouts.index(layout)
        announced = pl.Series([numbers[message] for message in relations["data"]], dtype=pl.Int32)
        marks = pl.repeat(None, rows.height, dtype=pl.Int32, eager=True)
        rows = rows.with_columns(layout=marks.scatter((rows["kind"] == RELATION).arg_true(), announced))
        rows = rows.with_columns(pl.col("layout").forward_fill().over("oid").fill_null(earlier))
        self._layout_by_oid.update(zip(relations["oid"], announced, strict=True))
        return rows.filter(pl.col("kind") != RELATION)


def _commit_columns() -> list[pl.Expr]:
    """From the message that begins a transaction."""
    halves = [_DATA.bin.slice(offset, 4).bin.encode("hex") for offset in (1, 5)]
    shortened = [half.str.head(7).str.strip_chars_start("0") + half.str.tail(1) for half in halves]
    return [
        _number(1, pl.Int64, 8).alias("commit_lsn"),
        (_number(9, pl.Int64, 8) // 1000 + _MS_FROM_1970_TO_2000).alias(COMMITTED_MS),
        _number(17, pl.UInt32, 4).alias("xid"),
        pl.concat_str(shortened, separator="/").str.to_uppercase().alias(LOG_POSITION),
    ]


def _for_each_table(truncates: pl.DataFrame) -> pl.DataFrame:
    starts = pl.int_ranges(6, _DATA.bin.size().cast(pl.Int64), 4)
    each = truncates.with_columns(start=starts).explode("start")
    return each.with_columns(oid=_number(pl.col("start"), pl.UInt32, 4)).drop("start")


def _layout(message: bytes) -> Layout:
    (oid,) = struct.unpack_from(">I", message, 1)
    _schema, _table, rest = message[5:].split(b"\0", 2)
    (count,) = struct.unpack_from(">H", rest, 1)
    names, types, at = [], [], 3
    for _ in range(count):
        end = rest.index(b"\0", at + 1)
        names.append(rest[at + 1 : end].decode())
        types.append(struct.unpack_from(">I", rest, end + 1)[0])
        at = end + 9
    return Layout(oid, tuple(names), tuple(types))


def with_values(changes: pl.DataFrame, width: int, wanted: Collection[int]) -> pl.DataFrame:
    """Inserts, updates and deletes of one layout, with three more columns for each wanted place N.

    `text_N` is the new value or a delete's old one, `before_N` the old one if the message has it, and `unchanged_N`
    whether the log left the value out.
    """
    # The first row follows the kind, the table, a letter for what the row is, and the number of its columns.
    first = _row(changes.select("data", at=pl.lit(8, pl.Int64)), width, wanted)
    has_two_rows = changes.select((pl.col("kind") == UPDATE) & (_byte(5) != _NEW_ROW)).to_series()
    columns = {}
    if not has_two_rows.any():
        for place in wanted:
            columns[f"text_{place}"] = pl.lit(first[f"text_{place}"])
            columns[f"unchanged_{place}"] = pl.lit(first[f"unchanged_{place}"])
            columns[f"before_{place}"] = pl.lit(None, pl.String)
        return changes.with_columns(**columns).drop("data")
    last = _row(first.select("data", at=pl.when(has_two_rows).then(pl.col("at") + 3).otherwise(8)), width, wanted)
    for place in wanted:
        before = pl.when(has_two_rows).then(first[f"text_{place}"])
        is_left_out = pl.lit(last[f"unchanged_{place}"])
        columns[f"text_{place}"] = pl.when(is_left_out).then(before).otherwise(last[f"text_{place}"])
        columns[f"unchanged_{place}"] = is_left_out & before.is_null()
        columns[f"before_{place}"] = before
    return changes.with_columns(**columns).drop("data")


def _row(rows: pl.DataFrame, width: int, wanted: Collection[int]) -> pl.DataFrame:
    """Walks `at` over one row. Each column is a letter, and if it is text, a length and that many bytes."""
    at, is_text = pl.col("at"), pl.col("letter") == _TEXT
    for place in range(width):
        rows = rows.with_columns(letter=_byte(at), size=_number(at + 1, pl.UInt32, 4))
        rows = rows.with_columns(size=pl.when(is_text).then("size"))
        columns = {"at": at + (pl.col("size").cast(pl.Int64) + 5).fill_null(1)}
        if place in wanted:
            value = _DATA.bin.slice(at + 5, pl.col("size").fill_null(0))
            columns[f"text_{place}"] = pl.when(is_text).then(value.cast(pl.String))
            columns[f"unchanged_{place}"] = pl.col("letter") == _UNCHANGED
        rows = rows.with_columns(**columns)
    return rows
