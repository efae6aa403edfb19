"""Rows as an Excel workbook. A column with a value that Excel would change is written as text, all of it."""

import math
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
from duckdb.sqltypes import DuckDBPyType

from medallion_assets.cli import rows
from medallion_resources import duck
from medallion_resources.errors import UsageError

MAX_ROWS = 1_048_575  # below the header
MAX_COLUMNS = 16_384
MAX_CHARACTERS = 32_767
_OTHER_FORMATS = "or write a .parquet or .csv file"
_NARROWEST, _WIDEST = 8, 60

# SQL on a value's text, which is `{0}`.
_FEW_DIGITS = "length(trim(replace(replace({0}, '-', ''), '.', ''), '0')) <= 15"
_CLOCK = r"([01]\d|2[0-3]):\d\d:\d\d(\.\d\d?\d?)?"
# Excel takes 1900 for a leap year.
_PLAIN_DATE = r"regexp_full_match({0}, '\d\d\d\d-\d\d-\d\d( " + _CLOCK + r"(\+00)?)?') and {0} >= '1900-03-01'"
_DAYS_SINCE_1900 = "epoch_ms({0}::timestamptz) / 86400000 + 25569"
_UTF16_LENGTH = r"length(regexp_replace({0}, '[^\x00-\x{{FFFF}}]', '..', 'g'))"


@dataclass(frozen=True)
class _Cells:
    """How the values of one type are written."""

    value: str = "{0}"
    number_format: str = "@"
    fits: str = "true"
    limit: str = ""  # what Excel keeps of such values


_TEXT = _Cells()
_DATES = "dates from March 1900 to 9999"
_TIMES = "times from March 1900 to 9999, to the millisecond"
_TIMESTAMP = _Cells(_DAYS_SINCE_1900, "yyyy-mm-dd hh:mm:ss", _PLAIN_DATE, _TIMES)
_INTEGER = _Cells("{0}::double", "0", _FEW_DIGITS, "15 digits")
_FLOAT = _Cells("{0}::double", "General")
_BY_TYPE = {
    "boolean": _Cells("{0}::boolean", "General"),
    "float": _FLOAT,
    "double": _FLOAT,
    "date": _Cells(_DAYS_SINCE_1900, "yyyy-mm-dd", _PLAIN_DATE, _DATES),
    "time": _Cells(
        "epoch_ms(date '1970-01-01' + {0}::time) / 86400000",
        "hh:mm:ss",
        f"regexp_full_match({{0}}, '{_CLOCK}')",
        "times before 24:00, to the millisecond",
    ),
    "timestamp with time zone": _Cells(_DAYS_SINCE_1900, 'yyyy-mm-dd hh:mm:ss "UTC"', _PLAIN_DATE, _TIMES),
    **dict.fromkeys(["timestamp", "timestamp_s", "timestamp_ms", "timestamp_ns"], _TIMESTAMP),
    **dict.fromkeys(["tinyint", "smallint", "integer", "bigint", "hugeint"], _INTEGER),
    **dict.fromkeys(["utinyint", "usmallint", "uinteger", "ubigint", "uhugeint"], _INTEGER),
}


class _Unrounded(float):
    """XlsxWriter formats a number to 16 digits, and a double may need 17."""

    def __format__(self, _: str) -> str:
        return repr(self).removesuffix(".0")


@dataclass(frozen=True)
class _Column:
    name: str
    cells: _Cells
    width: int


def write_excel(relation: duckdb.DuckDBPyRelation, file: Path) -> list[str]:
    if len(relation.columns) > MAX_COLUMNS:
        raise UsageError(
            f"The result has {len(relation.columns):,} columns, and an Excel sheet holds {MAX_COLUMNS:,}. "
            f"Select fewer, {_OTHER_FORMATS}."
        )
    with tempfile.TemporaryDirectory() as folder, duck.connect() as connection:
        # The query runs once, and its result is judged whole before the slow part begins.
        staged = str(Path(folder, "texts.parquet"))
        as_text = ", ".join(f"{cell}::varchar as c{n}" for n, cell in enumerate(rows.cells_of(relation)))
        relation.select(as_text).limit(MAX_ROWS + 1).write_parquet(staged)
        texts = connection.read_parquet(staged)
        if len(texts) > MAX_ROWS:
            raise UsageError(
                f"The result has more than the {MAX_ROWS:,} rows that an Excel sheet holds. "
                f"Select fewer, {_OTHER_FORMATS}."
            )
        columns, notes = _plan_columns(relation, texts)
        _write_workbook(texts, columns, file, folder)
    return notes


def _cells_for(kind: DuckDBPyType) -> _Cells:
    if kind.id != "decimal":
        return _BY_TYPE.get(kind.id, _TEXT)
    scale = int(str(dict(kind.children)["scale"]))
    decimals = "0" * min(scale, 30)  # the most that a format may have
    return _Cells(_INTEGER.value, f"0.{decimals}".rstrip("."), _INTEGER.fits, _INTEGER.limit)


def _plan_columns(relation: duckdb.DuckDBPyRelation, texts: duckdb.DuckDBPyRelation) -> tuple[list[_Column], list[str]]:
    wanted = [_cells_for(kind) for kind in relation.types]
    measures = [
        f"(bool_and({cells.fits.format(text)}), max({_UTF16_LENGTH.format(text)}))"
        for text, cells in zip(texts.columns, wanted, strict=True)
    ]
    [measured] = texts.aggregate(", ".join(measures)).fetchall()
    columns, notes = [], []
    for name, cells, (fits, length) in zip(relation.columns, wanted, measured, strict=True):
        longest = max(length or 0, len(name))
        if longest > MAX_CHARACTERS:
            raise UsageError(
                f"{name[:100]} has a text of {longest:,} characters, and an Excel cell holds {MAX_CHARACTERS:,}. "
                f"Shorten it with left(), {_OTHER_FORMATS}."
            )
        if fits is False:
            notes.append(f"{name} is written as text, since Excel keeps only {cells.limit}.")
        width = min(max(longest + 4, _NARROWEST), _WIDEST)
        columns.append(_Column(name, _TEXT if fits is False else cells, width))
    return columns, notes


def _write_workbook(texts: duckdb.DuckDBPyRelation, columns: list[_Column], file: Path, scratch: str) -> None:
    import xlsxwriter  # type: ignore[import-untyped]

    book = xlsxwriter.Workbook(file, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True})
    sheet = book.add_worksheet("Result")
    formats = [book.add_format({"num_format": column.cells.number_format}) for column in columns]
    heading = book.add_format({"bold": True, "num_format": "@"})
    for place, column in enumerate(columns):
        sheet.set_column(place, place, column.width)
        _write_cell(sheet, 0, place, column.name, heading)
    values = [column.cells.value.format(text) for text, column in zip(texts.columns, columns, strict=True)]
    line = 0
    for batch in rows.batches_of(texts.select(", ".join(values))):
        for row in zip(*(column.to_pylist() for column in batch.columns), strict=True):
            line += 1
            for place, value in enumerate(row):
                _write_cell(sheet, line, place, value, formats[place])
    sheet.freeze_panes(1, 0)
    sheet.autofilter(0, 0, line, len(columns) - 1)
    try:
        book.close()
    except xlsxwriter.exceptions.FileCreateError as error:
        raise error.args[0] from None  # the OSError, such as a full disk


def _write_cell(sheet: Any, line: int, place: int, value: str | float | bool | None, style: Any) -> None:
    """Never by `sheet.write`, which makes formulas and links of texts."""
    if value is None:
        return
    if isinstance(value, bool):
        sheet.write_boolean(line, place, value, style)
    elif isinstance(value, float) and math.isfinite(value):
        sheet.write_number(line, place, _Unrounded(value), style)
    else:
        sheet.write_string(line, place, str(value), style)
