"""Kafka Connect repeats a long schema in every record. It is read once, and cut out before the records are parsed."""

import json
import re
import uuid
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import polars as pl

from medallion_assets.decode import json_text
from medallion_assets.decode.envelopes.lookalikes import WRAPPER_FIELDS

_SAMPLE_ROWS = 16
_SLICE_ROWS = 4000
_WORTH_BYTES = 200
_LEAD_BYTES = 20
_OPENING, _IN_WRAPPER = '{"schema":', ',"value":'
_SCHEMA = re.compile(r'"schema"\s*:\s*(?=\{)')
# Wrappers are told from events partly by their text, so a schema with such a member must stay in it.
_TELLING = re.compile(rf'"(?:{"|".join(sorted(WRAPPER_FIELDS))}|schema)"\s*:')


class Schema(NamedTuple):
    spelling: str  # as the records have it, which for kcat is within a string
    is_escaped: bool
    canonical: str


class Shortened(NamedTuple):
    payloads: pl.Series
    changed: pl.Series
    schemas: dict[str, str]  # by stand-in


def schemas_in(payloads: pl.Series) -> list[Schema]:
    """Those that a sample holds."""
    spellings: dict[str, str] = {}
    for payload in _sample(payloads):
        if b"payload" in payload and not any(known.encode() in payload for known in spellings):
            spellings.update(_spellings(payload))
    found = []
    for spelling, schema in spellings.items():
        if canonical := _canonical(schema):
            found.append(Schema(spelling, spelling != schema, canonical))
    return found


def values_of(payloads: pl.Series, schema: Schema) -> pl.DataFrame:
    """The records that end with an envelope just as Connect writes it, around an object that is valid JSON.

    _row      the record's number
    _value    that object
    _wrapper  null if the envelope is the whole record. Otherwise it is a wrapper's `value`, and this is the rest
    """
    text = json_text.as_text(payloads)[0]
    is_bare = text.str.starts_with(_OPENING)
    before = _before(text.set(is_bare, None), _IN_WRAPPER + _OPENING)
    rest = f'{schema.spelling},"payload":'
    # A slice at a time, since stripping copies each record's schema.
    slices = pl.DataFrame({"text": text, "before": before}).iter_slices(_SLICE_ROWS)
    tails = (each["text"].str.strip_prefix(each["before"]) for each in slices)
    values = [_between(tail, _IN_WRAPPER + _OPENING + rest, "}}") for tail in tails]
    value = pl.concat([text.clear(), *values], rechunk=True)
    if is_bare.any():
        value = value.fill_null(_between(text, _OPENING + rest, "}"))
    value = json_text.screen(value.cast(pl.Binary), within=2)[0]
    # No record has this of its own, so where it is found is where the envelope was.
    stand_in = f'"{uuid.uuid4()}"'
    wrapper = json_text.screen((before + f"{_IN_WRAPPER}{stand_in}}}").cast(pl.Binary))[0]
    found = json_text.extract(wrapper, ["/value", "/payload_error"])
    is_wrapper = (found["/value"] == stand_in) & found["/payload_error"].is_null()
    is_wrapper &= wrapper.str.starts_with('{"topic":"')
    is_usual = value.str.ends_with("}") & json_text.is_valid(value) & (is_bare | is_wrapper)
    parts = pl.DataFrame({"_value": value.cast(pl.Binary), "_wrapper": wrapper})
    return parts.with_row_index("_row").filter(is_usual)


def _before(text: pl.Series, wanted: str) -> pl.Series:
    """Null where that is not found. Polars gives its place in characters, which is no place in the bytes."""
    return text.str.head(text.str.find(wanted, literal=True).cast(pl.Int64))


def _between(text: pl.Series, start: str, end: str) -> pl.Series:
    """Null where the text does not start and end so."""
    inner = text.str.strip_prefix(start).str.strip_suffix(end)
    has_both = text.str.len_bytes() - inner.str.len_bytes() == len(start.encode()) + len(end)
    return inner if has_both.all() else inner.set(~has_both, None)


def shortened(payloads: pl.Series, schemas: Sequence[Schema]) -> Shortened:
    """Each payload with a short stand-in for at most one of these.

    No payload has a stand-in of its own. So where one turns out to be the envelope's schema, the payload differs
    from its original in nothing else. Any other changed payload must be read as it came.
    """
    changed, by_stand_in = pl.repeat(False, len(payloads), eager=True), {}
    for schema in schemas:
        stand_in = f'{{"type":"{uuid.uuid4()}"}}'
        by_stand_in[stand_in] = schema.canonical
        # Several times quicker than `replace`, for a pattern this long.
        start = _places(payloads.set(changed, None) if changed.any() else payloads, schema.spelling)
        whole, short = pl.lit(payloads), _escaped(stand_in) if schema.is_escaped else stand_in
        end = pl.lit(start) + len(schema.spelling.encode())
        cut = whole.bin.slice(0, pl.lit(start)) + pl.lit(short.encode()) + whole.bin.slice(end)
        payloads = pl.select(pl.when(start.is_not_null()).then(cut).otherwise(whole)).to_series()
        changed |= start.is_not_null()
    return Shortened(payloads, changed, by_stand_in)


def _places(payloads: pl.Series, spelling: str) -> pl.Series:
    """Searching for so long a text is slow, so it is first looked for after what leads it in a sample."""
    text, wanted = json_text.as_text(payloads)[0], spelling.encode()
    before = next((each.partition(wanted)[0] for each in _sample(payloads) if wanted in each), b"")
    lead = before[-_LEAD_BYTES:].decode(errors="ignore")
    start = _before(text, lead).str.len_bytes().cast(pl.Int64) + len(lead.encode())
    is_there = pl.lit(payloads).bin.slice(pl.lit(start), len(wanted)) == wanted
    others = (~pl.select(is_there.fill_null(False)).to_series()).arg_true()
    return start.scatter(others, _before(text[others], spelling).str.len_bytes().cast(pl.Int64))


def _sample(payloads: pl.Series) -> list[bytes]:
    return payloads.gather_every(max(1, len(payloads) // _SAMPLE_ROWS)).drop_nulls().to_list()


@lru_cache(maxsize=64)
def _canonical(schema: str) -> str | None:
    # Nested as deep as in any wrapper, so that a schema that is too deep there is left alone.
    text = json_text.screen(pl.Series([schema.encode()]), within=3)[0]
    canonical: str | None = json_text.extract(text, [""])[""][0]
    return canonical


def _spellings(payload: bytes) -> Iterator[tuple[str, str]]:
    """The value's schema, which is taken to be the longest: as the payload spells it, and as JSON."""
    try:
        text = payload.decode()
        outer = json.loads(text)
        held = [outer.get(name) for name in ("value", "payload")] if isinstance(outer, dict) else []
        # kcat holds the value as a string.
        inner = next((each for each in held if isinstance(each, str)), None)
        text = inner or text
        found = [(match.end(), *json.JSONDecoder().raw_decode(text, match.end())) for match in _SCHEMA.finditer(text)]
        schema = max((text[start:end] for start, parsed, end in found if "type" in parsed), key=len, default="")
        if len(schema.encode()) >= _WORTH_BYTES and not _TELLING.search(schema):
            yield _escaped(schema) if inner else schema, schema
    except (ValueError, RecursionError):
        return


def _escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]
