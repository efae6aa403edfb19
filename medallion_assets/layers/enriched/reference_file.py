"""Reading a reference file, which is a small CSV."""

import csv
import io
import re
from collections.abc import Mapping
from pathlib import Path

import polars as pl

from medallion_assets.contract.columns import SourceColumn
from medallion_assets.layers.bronze.streams import as_utf8, unzipped
from medallion_assets.layers.silver.coercion import coerce
from medallion_assets.layers.silver.hints import NO_HINT
from medallion_assets.layers.silver.reasons import REASONS
from medallion_resources.errors import RefusedFileError


def read_cells(path: Path) -> pl.DataFrame:
    """Trimmed text, with null for an empty cell. Empty rows and nameless columns are left out."""
    with unzipped(path.open("rb")) as stream:
        content = as_utf8(stream, None).read()
    try:
        text = content.decode()
    except UnicodeDecodeError:
        text = content.decode("windows-1252", errors="replace")
    text = re.sub(r"^([\s,;]*\n)+", "", text.replace("\r\n", "\n"))
    first_line = text.partition("\n")[0]
    separator = max(",;\t", key=first_line.count)
    header = [name.strip() for name in next(csv.reader([first_line.replace("\r", " ")], delimiter=separator), [])]
    named = [name for name in header if name]
    if not named or len(set(named)) < len(named):
        raise RefusedFileError("does not start with a header that names each column once. Add one")
    # One more column takes a trailing separator, and shows up a row that is too long.
    columns = [name or f"_{number}" for number, name in enumerate([*header, ""])]
    try:
        rows = pl.DataFrame(
            _padded(text, separator, len(columns)), schema=dict.fromkeys(columns, pl.String), orient="row"
        )
    except csv.Error:
        raise RefusedFileError("is not well-formed CSV. Mend its quotes") from None
    rows = rows.select(pl.all().str.strip_chars().replace("", None))
    if rows[columns[-1]].is_not_null().any():
        raise RefusedFileError("has a row with more cells than the header. Mend its quotes or separators")
    return rows.select(named).filter(pl.any_horizontal(pl.all().is_not_null()))


def _padded(text: str, separator: str, width: int) -> list[list[str]]:
    _, *rows = csv.reader(io.StringIO(text), delimiter=separator, strict=True)
    return [[*(row + [""] * width)[: width - 1], "".join(row[width - 1 :])] for row in rows]


def typed_cells(cells: pl.DataFrame, columns: Mapping[str, SourceColumn]) -> pl.DataFrame:
    """Text is coerced as Silver coerces it. A column that a reader has typed is left as it is."""
    by_spelling = {_spelling(name): name for name in cells.columns}
    typed = []
    for name, column in columns.items():
        found = next(
            (by_spelling[s] for each in (name, *column.aliases) if (s := _spelling(each)) in by_spelling), None
        )
        if found is None:
            raise RefusedFileError(f"has no column {name}. Add it, or name it with `aliases`")
        values = cells[found]
        if values.dtype == pl.String:
            as_json = (
                values.to_frame("v").to_struct().struct.json_encode().str.strip_prefix('{"v":').str.strip_suffix("}")
            )
            coerced = coerce(as_json, column.parsed_type, column, NO_HINT)
            if coerced.reasons is not None and len(rows := coerced.reasons.is_not_null().arg_true()):
                reason = REASONS[coerced.reasons[rows[0]]].removesuffix(".")
                raise RefusedFileError(f"has a bad {name} in row {rows[0] + 1}. {reason}")
            values = coerced.values
        typed.append(values.alias(name))
    return pl.DataFrame(typed)


def _spelling(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).lower()
