"""Telling a message's value from the wrappers that tools put around it."""

import polars as pl

from medallion_assets.contract.source import SourceContract
from medallion_assets.decode import json_text
from medallion_assets.decode.envelopes.lookalikes import telling_pointers, without_lookalikes

_NOT_A_WRAPPER = ""
_DECLARED: dict[str | None, str] = {"wrapper": "/value", "kcat": "/payload"}
_POINTERS = ["/topic", "/key", "/value", "/payload", "/offset", "/payload_error"]
_SCALAR = r'(?:"[^"\\]*"|[-.0-9a-z]+)'
_COORDINATES = rf'(?:, ?"(?:partition|offset|key|timestamp|ts|tstype|broker)": ?{_SCALAR})*'
_USUAL_START = rf'^\{{"topic": ?"[^"\\]*"{_COORDINATES}, ?"(?:offset|key)": ?{_SCALAR}{_COORDINATES}, ?"value": ?\{{'
_USUAL_ORIGIN = (
    r'^\{"topic": ?"(?<topic>[^"\\\x00-\x1f]*)", ?"partition": ?(?<partition>0|[1-9][0-9]*), '
    r'?"offset": ?(?<offset>0|[1-9][0-9]*),'
    # No two branches start alike, which lets the groups be found in one pass.
    r'(?: ?"ts(?:": ?(?<ts>0|[1-9][0-9]*),|type": ?"[a-z]*",(?: ?"ts": ?(?<typed_ts>0|[1-9][0-9]*),)?))?'
)
_USUAL_KINDS = {"/topic": "VARCHAR", "/offset": "UBIGINT", "/value": "OBJECT"}  # a key says as much as an offset


def wrappers(lines: pl.Series, contract: SourceContract) -> pl.DataFrame:
    """`_root`, the value's pointer. If any line is wrapped, also `_valid` and the kinds of the wrappers' fields."""
    if root := _DECLARED.get(contract.framing):
        return _kinds(lines, []).with_columns(_root=pl.lit(root))
    bare = pl.repeat(_NOT_A_WRAPPER, len(lines), eager=True).to_frame("_root")
    if contract.framing == "value" or contract.kind.is_extract:
        return bare
    # A change event has none of these fields, so for Debezium fewer of them are proof enough.
    is_cdc = contract.kind.is_log
    mentions = lines.str.contains('"topic"', literal=True)
    mentions = (mentions | lines.str.contains('"key"', literal=True) if is_cdc else mentions).fill_null(False)
    if not mentions.any():
        return bare
    lines = lines if mentions.all() else lines.set(~mentions, None)
    found = _kinds(lines, [] if is_cdc else telling_pointers(contract))
    topic, key, offset = pl.col("/topic") == "VARCHAR", pl.col("/key").is_not_null(), pl.col("/offset").is_not_null()
    wrapped = (topic.fill_null(False) | key) if is_cdc else topic & (key | offset)
    where = (
        pl.when(wrapped & pl.col("/value").is_not_null())
        .then(pl.lit("/value"))
        .when(topic & offset & pl.col("/payload").is_not_null())
        .then(pl.lit("/payload"))
        .otherwise(pl.lit(_NOT_A_WRAPPER))
    )
    pointers = found.select(where).to_series()
    roots = pointers if is_cdc else without_lookalikes(lines, pointers, found, contract)
    return found.select(json_text.VALID, *_POINTERS, _root=roots)


def _kinds(lines: pl.Series, others: list[str]) -> pl.DataFrame:
    """The usual wrapper is told by its looks. If such a line is no JSON after all, reading its value finds that."""
    pointers = [*_POINTERS, *(each for each in others if each not in _POINTERS)]
    # With no brace before the value's own, no field can follow the value.
    is_usual = (lines.str.find("}", literal=True) == lines.str.len_bytes() - 2).fill_null(False)
    if not is_usual.any():
        return json_text.kinds(lines, pointers)
    is_usual &= lines.str.contains(_USUAL_START)
    usual = [pl.lit(_USUAL_KINDS.get(each), pl.String).alias(each) for each in pointers]
    found = is_usual.to_frame(json_text.VALID).with_columns(usual)
    if len(rows := (~is_usual).arg_true()):
        parsed = json_text.kinds(lines[rows], pointers)
        found = pl.DataFrame([column.scatter(rows, parsed[column.name]) for column in found])
    return found


def kafka_coordinates(payloads: pl.Series, contract: SourceContract) -> pl.DataFrame | None:
    """The origin that wrapped lines state, as Bronze's columns. None if no line is wrapped.

    Where it comes first, as it mostly does, the rest is not parsed; so a line that is damaged further on has it too.
    """
    are_bare = contract.kind.is_log and payloads.bin.starts_with(b'{"before":').all()
    if are_bare or not payloads.bin.contains(b'"topic"').any():
        return None
    lines = json_text.as_text(payloads)[0]
    # An event may have such fields of its own, so only the rest of it tells.
    if contract.framing not in _DECLARED and (not contract.kind.is_log or contract.framing == "value"):
        lines = _only_wrapped(lines, contract)
    found = lines.str.extract_groups(_USUAL_ORIGIN).struct.unnest()
    found = found.with_columns(ts=pl.coalesce("ts", "typed_ts")).drop("typed_ts")
    unusual = found["topic"].is_null() | (found["ts"].is_null() & lines.str.contains('"ts"', literal=True))
    if len(rows := (unusual & lines.is_not_null()).arg_true()):
        parsed = json_text.extract(_only_wrapped(lines[rows], contract), [f"/{name}" for name in found.columns])
        parsed = parsed.with_columns(json_text.unquote(parsed["/topic"]).alias("/topic"))
        found = pl.DataFrame([column.scatter(rows, parsed[f"/{column.name}"]) for column in found])
    milliseconds = pl.col("ts").cast(pl.Int64, strict=False)
    microseconds = pl.when(milliseconds.is_between(0, 10**14)).then(milliseconds) * 1000
    return found.select(
        _topic=pl.col("topic").str.head(249),
        _kafka_partition=pl.col("partition").cast(pl.Int32, strict=False),
        _offset=pl.col("offset").cast(pl.Int64, strict=False),
        _timestamp=microseconds.cast(pl.Datetime("us", "UTC")),
    )


def _only_wrapped(lines: pl.Series, contract: SourceContract) -> pl.Series:
    lines, _ = json_text.screen(lines.cast(pl.Binary))
    if contract.framing in _DECLARED:
        return lines
    return lines.set(wrappers(lines, contract)["_root"] == _NOT_A_WRAPPER, None)
