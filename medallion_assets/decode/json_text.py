"""Reading JSON by the column, with no loss. A value is kept as its JSON text; null means that it is absent.

DuckDB does the parsing, since one bad line does not fail its neighbours there.
"""

import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache
from typing import TypeVar

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from medallion_resources import duck

MAX_RECORD_BYTES = 16 << 20
MAX_DEPTH = 128
VALID = "_valid"
_Text = TypeVar("_Text", pl.Expr, pl.Series)

_STRING = r'"(?:[^"\\]|\\.)*"'
_FRACTION = r"-?\d+(?:\.\d+(?:[eE][-+]?\d+)?|[eE][-+]?\d+)"
_HAS_FRACTION = r"(?s)^(?:-?\d+|[\[{].*\d)[.eE]"
_BEYOND_DOUBLE = "|".join([*(rf"\d{{{n}}}\.\d{{{16 - n}}}" for n in range(1, 16)), r"\d{16}[eE]", r"\d[eE][-+]?\d{3}"])
_NUMBER_MARK = r"\u0001number\u0001"
_UTF8 = (
    r"^(?:[\x00-\x7f]|[\xc2-\xdf][\x80-\xbf]|\xe0[\xa0-\xbf][\x80-\xbf]|[\xe1-\xec\xee\xef][\x80-\xbf]{2}"
    r"|\xed[\x80-\x9f][\x80-\xbf]|\xf0[\x90-\xbf][\x80-\xbf]{2}|[\xf1-\xf3][\x80-\xbf]{3}|\xf4[\x80-\x8f][\x80-\xbf]{2})*$"
)
_VALID_TEXT = "case when json_valid(text) then text end"
# Most bad rows are cut short, and can be left out without parsing the others twice.
_UNCUT_TEXT = f"case when suffix(text, '}}') then text else {_VALID_TEXT} end"


def pointer(*names: str) -> str:
    return "".join("/" + name.replace("~", "~0").replace("/", "~1") for name in names)


def path_names(path: str) -> tuple[str, ...]:
    """`lines[0].sku` as its steps."""
    return tuple(re.sub(r"\[(\d+)\]", r".\1", path).split("."))


def has_character(text: pl.Series, character: str) -> pl.Series:
    """Polars searches bytes for a single one twice as fast as it does text."""
    return text.cast(pl.Binary).bin.contains(character.encode())


def as_text(payloads: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Each payload as text, or null with the reason why it is none that can be read."""
    reasons = pl.repeat(None, len(payloads), dtype=pl.String, eager=True)
    payloads, reasons = _refused(payloads, reasons, (payloads.bin.size() > MAX_RECORD_BYTES).arg_true(), "too_large")
    try:
        return payloads.cast(pl.String), reasons
    except pl.exceptions.ComputeError:
        broken = pl.Series(pc.match_substring_regex(payloads.to_arrow(), _UTF8)).not_().arg_true()
        payloads, reasons = _refused(payloads, reasons, broken, "not_utf8")
        return payloads.cast(pl.String), reasons


def screen(payloads: pl.Series, *, within: int = 0) -> tuple[pl.Series, pl.Series]:
    """Each payload as text, or null with the reason why it is not fit to parse. It was `within` so many levels."""
    text, reasons = as_text(payloads)
    text, reasons = _refused(text, reasons, _too_deep(text, MAX_DEPTH - within), "too_deep")
    return _refused(text, reasons, _with_trailing_comma(text), "invalid_json")


def _refused(values: pl.Series, reasons: pl.Series, rows: pl.Series, reason: str) -> tuple[pl.Series, pl.Series]:
    return (values.clone().scatter(rows, None), reasons.scatter(rows, reason)) if len(rows) else (values, reasons)


def _with_trailing_comma(text: pl.Series) -> pl.Series:
    """DuckDB lets one pass, though it is no JSON and may be where a field went missing."""
    suspects = text.str.contains(r"[, \t\r\n][}\]]").arg_true()
    return suspects.filter(text[suspects].str.replace_all(_STRING, '""').str.contains(r",\s*[}\]]"))


def _too_deep(text: pl.Series, limit: int) -> pl.Series:
    # A level of objects takes five bytes at least. That, and counting brackets, clears nearly every record.
    suspects = ((text.str.len_bytes() > 5 * limit) | has_character(text, "[")).arg_true()
    opened = text[suspects].str.count_matches("{", literal=True) + text[suspects].str.count_matches("[", literal=True)
    suspects = suspects.filter(opened > limit)
    if suspects.is_empty():
        return suspects
    brackets = text[suspects].str.replace_all(rf'{_STRING}|[^\[\]{{}}"]+|"', "")
    brackets = brackets.str.replace_many(["{", "}"], ["[", "]"])
    deep = brackets.str.contains("[" * (limit + 1), literal=True)
    steps = brackets.set(deep, "").cast(pl.Binary).cast(pl.List(pl.UInt8))
    depth = steps.list.eval(((pl.element() == ord("[")).cast(pl.Int32) * 2 - 1).cum_sum()).list.max()
    return suspects.filter(deep | (depth > limit).fill_null(False))


def extract(
    text: pl.Series, pointers: Sequence[str], *, exact: Collection[str] = (), verbatim: Collection[str] = ()
) -> pl.DataFrame:
    """A column for each pointer, and `_valid`.

    DuckDB passes fractions through a double. Those under `exact` pointers keep their value; those under `verbatim`
    ones, their spelling too.
    """
    pointers = list(dict.fromkeys(pointers))
    return with_exact_fractions(_at_pointers(text, "json_extract", pointers), text, exact, verbatim)


def with_exact_fractions(
    found: pl.DataFrame, text: pl.Series, exact: Collection[str], verbatim: Collection[str]
) -> pl.DataFrame:
    """The second half of `extract`."""
    if not (exact or verbatim):
        return found
    redo, rounded = _has_fraction(found, verbatim), _has_fraction(found, exact)
    if rounded.any():
        redo = redo | (rounded & text.str.contains(_BEYOND_DOUBLE))
    rows = redo.arg_true()
    if rows.is_empty():
        return found
    pointers = list({*exact, *verbatim})
    again = _at_pointers(_with_fractions_quoted(text[rows]), "json_extract", pointers)
    return found.with_columns(found[name].clone().scatter(rows, _with_fractions_bare(again[name])) for name in pointers)


def elements(text: pl.Series) -> pl.Series:
    """Each array as a list of its elements' JSON text. The arrays must be valid JSON."""
    found = _query(_with_fractions_quoted(text), "json_extract(text, '$[*]')").to_series().cast(pl.List(pl.String))
    return found.list.eval(_with_fractions_bare(pl.element()))


def is_valid(text: pl.Series) -> pl.Series:
    return _query(text, "coalesce(json_valid(text), false)").to_series()


def kinds(text: pl.Series, pointers: Sequence[str]) -> pl.DataFrame:
    """DuckDB's name for the type at each pointer, such as OBJECT, VARCHAR or NULL."""
    return _at_pointers(text, "json_type", pointers)


def field_names(text: pl.Series, at: str) -> pl.Series:
    """The names of the object at a pointer, as a JSON array."""
    return _parsed(text, "json_keys", duck.literal(at or "$"), "to_json(found)").to_series().cast(pl.String)


def repeats_any(text: pl.Series, at: str, names: Collection[str]) -> pl.Series:
    """Whether the object at a pointer has one of these fields twice."""
    shapes = field_names(text, at)
    repeating = []
    for shape in shapes.drop_nulls().unique():
        found = [name for name in json.loads(shape) if name in names]
        if len(set(found)) < len(found):
            repeating.append(shape)
    return shapes.is_in(repeating).fill_null(False)


def encoded(values: pl.Expr) -> pl.Expr:
    """Each value as JSON text. Polars encodes only structs, so it is wrapped in one and cut out again."""
    return pl.struct(v=values).struct.json_encode().str.strip_prefix('{"v":').str.strip_suffix("}")


def unquote(values: pl.Series) -> pl.Series:
    """A JSON string's content, and any other value's JSON text. JSON's null becomes null."""
    return unquoted(values)[0]


def unquoted(values: pl.Series) -> tuple[pl.Series, pl.Series]:
    """`unquote`, and which of the values were strings."""
    # That takes too much only of a string with an escape, which is decoded anew.
    text, quoted, nulls = values.str.strip_chars('"'), values.str.starts_with('"'), values.eq_missing("null")
    if quoted.any() and len(escaped := (quoted & has_character(text, "\\")).arg_true()):
        text = text.scatter(escaped, values[escaped].str.json_decode(pl.String))
    return text.set(nulls, None) if nulls.any() else text, quoted


def _has_fraction(found: pl.DataFrame, pointers: Collection[str]) -> pl.Series:
    has_one = pl.repeat(False, found.height, eager=True)
    for name in set(pointers):
        values = found[name]
        # Most columns hold only strings or only integers, which is quick to tell.
        if str(values.first(ignore_nulls=True)).startswith('"'):
            others = ~values.str.starts_with('"')
        elif (integers := values.cast(pl.Int64, strict=False)).null_count() > values.null_count():
            others = integers.is_null()
        else:
            continue
        if others.any() and len(rows := (others & (values != "null")).arg_true()):
            fractions = values[rows].str.contains(_HAS_FRACTION)
            has_one |= has_one.clear(found.height).scatter(rows, fractions).fill_null(False)
    return has_one


def _with_fractions_quoted(text: pl.Series) -> pl.Series:
    # Strings are matched too, so that digits inside them are passed over. Valid JSON holds no raw control character.
    marked = text.str.replace_all(f"({_STRING})|({_FRACTION})", "${1}\x01${2}\x02")
    marked = marked.str.replace_all("\x01\x02", "", literal=True)
    return marked.str.replace_many(["\x01", "\x02"], [f'"{_NUMBER_MARK}', '"'])


def _with_fractions_bare(text: _Text) -> _Text:
    return text.str.replace_all(f'"{re.escape(_NUMBER_MARK)}({_FRACTION})"', "${1}")


def _at_pointers(text: pl.Series, function: str, pointers: Sequence[str]) -> pl.DataFrame:
    if text.null_count() == len(text):
        return text.is_not_null().to_frame(VALID).with_columns(pl.lit(None, pl.String).alias(at) for at in pointers)
    columns = ["found is not null", *(f"found[{place}]" for place in range(1, len(pointers) + 1))]
    found = _parsed(text, function, _list(pointers), ", ".join(columns))
    found.columns = [VALID, *pointers]
    return found


def _list(pointers: Sequence[str]) -> str:
    # DuckDB follows its own paths faster than pointers, which can spell any name.
    paths = [
        "$" + each.replace("/", ".") if re.fullmatch(r"(/[A-Za-z_]\w*)*", each, re.ASCII) else each for each in pointers
    ]
    return f"[{', '.join(map(duck.literal, paths))}]"


def _parsed(text: pl.Series, function: str, paths: str, columns: str) -> pl.DataFrame:
    """`found` is null for invalid text. DuckDB's `try` would take the 2,048 rows around a bad one singly."""
    # Its error quotes the text, and cannot be decoded if the quote ends within a character.
    with suppress(duckdb.InvalidInputException, UnicodeDecodeError):
        return _query(text, f"{function}({_UNCUT_TEXT}, {paths})", columns)
    return _query(text, f"{function}({_VALID_TEXT}, {paths})", columns)


def _query(text: pl.Series, expression: str, columns: str = "found") -> pl.DataFrame:
    """`columns` are worked out from `found`, the expression's value."""
    table = pa.table({"text": text.to_arrow(compat_level=pl.CompatLevel.newest())})
    with _database().cursor() as cursor:
        cursor.register("texts", table)
        found = cursor.sql(f"select {columns} from (select {expression} as found from texts)")
        return pl.DataFrame(found.to_arrow_table(max(1, len(text))))  # as one batch, which Polars need not join


@cache
def _database() -> duckdb.DuckDBPyConnection:
    """One for all threads, since it takes 20 ms to start. Each query runs in the thread that asks."""
    database = duck.connect(threads=1)
    # Polars takes string views as they are.
    database.execute("set global arrow_output_version = '1.4'; set global produce_arrow_string_view = true").fetchall()
    # These queries have nothing to optimise, and most are small.
    database.execute("set global enable_optimizer = false").fetchall()
    return database
