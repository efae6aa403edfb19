"""Telling a message's value from the wrappers that tools put around it."""

import polars as pl

from medallion_assets.contract.source import SourceContract
from medallion_assets.layers import json_text
from medallion_assets.layers.lookalikes import telling_pointers, without_lookalikes

_NOT_A_WRAPPER = ""
_DECLARED: dict[str | None, str] = {"wrapper": "/value", "kcat": "/payload"}
_POINTERS = ["/topic", "/key", "/value", "/payload", "/offset", "/payload_error"]


def value_pointers(lines: pl.Series, contract: SourceContract) -> pl.Series:
    """Where each line holds its value: `/value` in a wrapper, `/payload` in kcat's output, or `` if it is bare."""
    if root := _DECLARED.get(contract.framing):
        return pl.repeat(root, len(lines), eager=True)
    return wrappers(lines, contract)["_root"]


def wrappers(lines: pl.Series, contract: SourceContract) -> pl.DataFrame:
    """`_root`, the value's pointer. If any line is wrapped, also `_valid` and the kinds of the wrappers' fields."""
    if root := _DECLARED.get(contract.framing):
        return json_text.kinds(lines, _POINTERS).with_columns(_root=pl.lit(root))
    bare = pl.repeat(_NOT_A_WRAPPER, len(lines), eager=True).to_frame("_root")
    if contract.framing == "value" or contract.format == "extract":
        return bare
    # A change event has none of these fields, so for Debezium fewer of them are proof enough.
    is_cdc = contract.format == "debezium"
    mentions = lines.str.contains('"topic"', literal=True)
    mentions = (mentions | lines.str.contains('"key"', literal=True) if is_cdc else mentions).fill_null(False)
    if not mentions.any():
        return bare
    lines = lines if mentions.all() else lines.set(~mentions, None)
    found = json_text.kinds(lines, list(dict.fromkeys([*_POINTERS, *([] if is_cdc else telling_pointers(contract))])))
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


def kafka_coordinates(payloads: pl.Series, contract: SourceContract) -> pl.DataFrame | None:
    """The origin that wrapped lines state, as Bronze's columns. None if no line is wrapped."""
    if not payloads.bin.contains(b'"topic"').any():
        return None
    lines, _ = json_text.screen(payloads)
    wrapped = lines.set(value_pointers(lines, contract) == _NOT_A_WRAPPER, None)
    found = json_text.extract(wrapped, ["/topic", "/partition", "/offset", "/ts"])
    milliseconds = pl.col("/ts").cast(pl.Int64, strict=False)
    return found.select(
        _topic=json_text.unquote(found["/topic"]).str.head(249),
        _partition=pl.col("/partition").cast(pl.Int32, strict=False),
        _offset=pl.col("/offset").cast(pl.Int64, strict=False),
        _timestamp=(pl.when(milliseconds.is_between(0, 10**14)).then(milliseconds) * 1000).cast(
            pl.Datetime("us", "UTC")
        ),
    )
