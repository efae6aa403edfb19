"""Cutting values out of JSON objects that have the same fields in the same order, which is quicker than parsing them.

The text must be compact: valid JSON, with no white space between its parts.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

from medallion_assets.decode import json_text

_SAMPLE_ROWS = 16
_SAMPLE_BYTES = 1 << 16
# A string can have this only at its end. The piece that follows then starts as no usual name does.
_SEPARATOR = ',"'
_USUAL_NAME = re.compile(r"\w[\w -]*")


class _Piece(NamedTuple):
    """What lies between two separators: a name, those of any objects that start here, a scalar, and closing braces."""

    pointer: str  # of the scalar
    prefix: str
    suffix: str


@dataclass(frozen=True)
class Layout:
    pieces: tuple[_Piece, ...]

    def extract(self, text: pl.Series, pointers: Sequence[str]) -> pl.DataFrame:
        """As `json_text.extract`, to which it leaves the rows that have another layout."""
        if self._has_object_at(pointers):
            return json_text.extract(text, pointers)
        *parts, rest = text.str.splitn(_SEPARATOR, len(self.pieces) + 1).struct.unnest()
        fits, scalars = rest.is_null(), {}
        for part, piece in zip(parts, self.pieces, strict=True):
            value = part.str.strip_prefix(piece.prefix)
            if piece.suffix:
                value = value.str.strip_suffix(piece.suffix)
            fits &= part.str.len_bytes() - value.str.len_bytes() == len((piece.prefix + piece.suffix).encode())
            fits &= _is_scalar(value)
            scalars[piece.pointer] = value
        absent = text.clear(len(text))
        found = pl.DataFrame({json_text.VALID: text.is_not_null()} | {at: scalars.get(at, absent) for at in pointers})
        others = (text.is_not_null() & ~fits.fill_null(False)).arg_true()
        if others.is_empty():
            return found
        parsed = json_text.extract(text[others], pointers)
        return pl.DataFrame([column.scatter(others, parsed[column.name]) for column in found])

    def _has_object_at(self, pointers: Sequence[str]) -> bool:
        return any(piece.pointer.startswith(f"{at}/") for piece in self.pieces for at in pointers)


def sample_of(text: pl.Series) -> pl.Series:
    return text.gather_every(max(1, len(text) // _SAMPLE_ROWS))


def usual_layout(sample: pl.Series) -> Layout | None:
    """The one that most of these texts have. Rows with another are read twice, so they must be few."""
    texts = sample.drop_nulls().to_list()
    found = Counter(_layout_of(text) for text in texts if text != "null")
    for layout, count in found.most_common(1):
        if count >= 0.75 * found.total():
            return layout
    return None


def _layout_of(text: str) -> Layout | None:
    if len(text) > _SAMPLE_BYTES or not text.startswith("{"):
        return None
    try:
        return Layout(tuple(_pieces(json.loads(text), "", '{"', "")))
    except ValueError:
        return None


def _pieces(members: dict[str, Any], at: str, opening: str, closing: str) -> Iterator[_Piece]:
    if not members:
        raise ValueError("an empty object has no piece")
    for number, (name, value) in enumerate(members.items(), 1):
        if isinstance(value, list) or not _USUAL_NAME.fullmatch(name):
            raise ValueError("a list or an unusual name")
        prefix = f'{opening if number == 1 else ""}{name}":'
        suffix = "}" + closing if number == len(members) else ""
        if isinstance(value, dict):
            yield from _pieces(value, at + json_text.pointer(name), prefix + '{"', suffix)
        else:
            yield _Piece(at + json_text.pointer(name), prefix, suffix)


def _is_scalar(value: pl.Series) -> pl.Series:
    """Strings and numbers sort before an array, and false, null and true between it and an object."""
    is_before = value < "["
    return is_before if is_before.all() else is_before | ((value >= "f") & (value < "{"))
