"""From Bronze records to the JSON of each message's value, out of its wrappers."""

from typing import Any, Literal

import polars as pl

from medallion_assets.contract.source import SourceContract
from medallion_assets.decode import json_text
from medallion_assets.decode.envelopes.documents import with_plain_documents
from medallion_assets.decode.envelopes.folder_fields import with_folder_fields
from medallion_assets.decode.envelopes.framing import wrappers
from medallion_assets.decode.envelopes.lookalikes import has_envelope_fields
from medallion_assets.decode.envelopes.repeated_schemas import Schema, schemas_in, shortened, values_of
from medallion_assets.decode.envelopes.unwrapped import rewrapped

Keys = Literal["all", "of deletes", "none"]
TOTAL = "total"  # the `_encoding` of a totals row, which is a control message
_START_OF_INSERT, _START_OF_OTHERS = b'{"before":null,"after":{', b'{"before":{'


def groups(rows: pl.DataFrame, *names: str) -> dict[tuple[Any, ...], pl.DataFrame]:
    """`partition_by`, with no copy in the usual case of one group."""
    if rows.select(pl.all_horizontal(pl.col(name).eq_missing(pl.col(name).first()).all() for name in names)).item():
        return {rows.select(names).row(0): rows}
    return rows.partition_by(names, as_dict=True)


def open_messages(records: pl.DataFrame, contract: SourceContract, *, keys: Keys = "all") -> pl.DataFrame:
    """Bronze's rows with these in place of `payload` and `key`:

    _text    JSON that holds the value; `null` for a tombstone
    _root    where in it the value is
    _key     the message key's JSON, if there is one; `keys` says in which wrappers it must be looked for
    _schema  the schema that came with the value
    _reason  why the record cannot be read

    If the records have their `_landing_file`, a value also has the columns that only its folders give.
    """
    messages = with_folder_fields(_with_schemas(records, contract, keys), contract)
    return _in_usual_envelopes(messages, contract) if contract.kind.is_log else messages


def _in_usual_envelopes(messages: pl.DataFrame, contract: SourceContract) -> pl.DataFrame:
    """So that all that reads a change, an erasure too, knows just one layout."""
    is_usual, messages = messages["_is_bare"], messages.drop("_is_bare").with_columns(_hides_deletes=False)
    if is_usual.all():
        return messages
    parts = [messages.filter(is_usual)]
    for group in groups(messages.filter(~is_usual), "_root").values():
        parts += [rewrapped(each, contract) for each in groups(with_plain_documents(group), "_root").values()]
    return pl.concat(parts)


def _with_schemas(records: pl.DataFrame, contract: SourceContract, keys: Keys) -> pl.DataFrame:
    may_have_schemas = not contract.kind.is_extract and records["_schema"].null_count() == records.height
    if not (may_have_schemas and (schemas := schemas_in(records["payload"]))):
        return _opened(records, contract, keys)
    parts = []
    if contract.kind.is_log:
        for schema in schemas:
            messages, records = _usual_changes(records, schema, contract, keys)
            parts.append(messages)
    if records.height:
        parts.append(_with_stand_ins(records, schemas, contract, keys))
    return pl.concat(part for part in parts if part.height)


def _usual_changes(
    records: pl.DataFrame, schema: Schema, contract: SourceContract, keys: Keys
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The messages of the records whose change can be cut out, and so parsed by itself; and the other records."""
    found = values_of(records["payload"], schema)
    may_be_wrapped = (records["_encoding"][found["_row"]] == "line") & (contract.framing in ("auto", "wrapper"))
    may_be_bare = contract.framing in ("auto", "value")
    found = found.filter(pl.when(pl.col("_wrapper").is_null()).then(may_be_bare).otherwise(may_be_wrapped))
    if found.is_empty():
        return pl.DataFrame(), records
    is_usual = pl.repeat(False, records.height, eager=True).scatter(found["_row"], True)
    usual = records.drop("payload").filter(is_usual)
    usual = usual.with_columns(payload=found["_value"], _schema=pl.lit(schema.canonical))
    changes = _opened(usual.with_columns(found["_wrapper"]), contract.model_copy(update={"framing": "value"}), keys)
    wrapper_keys = _keys_in(changes["_wrapper"], _may_delete(changes["_text"]), keys)
    changes = changes.with_columns(_key=pl.when(pl.col("_wrapper").is_null()).then("_key").otherwise(wrapper_keys))
    return changes.drop("_wrapper"), records.filter(~is_usual)


def _with_stand_ins(records: pl.DataFrame, schemas: list[Schema], contract: SourceContract, keys: Keys) -> pl.DataFrame:
    short = shortened(records["payload"], schemas)
    numbered = records.with_row_index("_record")
    messages = _opened(numbered.with_columns(payload=short.payloads), contract, keys)
    missed = short.changed[messages["_record"]] & ~messages["_schema"].is_in(list(short.schemas)).fill_null(False)
    messages = messages.with_columns(pl.col("_schema").replace(short.schemas))
    if missed.any():
        as_they_came = _opened(numbered[messages["_record"].filter(missed)], contract, keys)
        messages = pl.concat([messages.filter(~missed), as_they_came])
    return messages.drop("_record")


def _opened(records: pl.DataFrame, contract: SourceContract, keys: Keys) -> pl.DataFrame:
    records, undecoded = _without_framing(records)
    text, reasons = json_text.screen(records["payload"])
    has_key = records["key"].null_count() < records.height
    is_empty = (records["payload"].is_null() & ~undecoded) | (records["_encoding"] == TOTAL)
    messages = records.drop("payload", "key").with_columns(
        _text=pl.when(is_empty).then(pl.lit("null")).otherwise(text),
        _root=pl.lit(""),
        _key=json_text.screen(records["key"])[0] if has_key else pl.lit(None, pl.String),
        _reason=reasons.set(undecoded, "invalid_avro"),
    )
    if not contract.kind.is_log:
        return _out_of_wrappers(messages, contract, keys)
    # What starts as Debezium's own envelope does need not be searched for a wrapper or another layout.
    start = text.cast(pl.Binary).bin.head(len(_START_OF_INSERT))
    is_bare = (start.bin.starts_with(_START_OF_INSERT) | start.bin.starts_with(_START_OF_OTHERS)).fill_null(False)
    is_bare &= contract.framing not in ("wrapper", "kcat")
    messages = messages.with_columns(_is_bare=is_bare)
    if is_bare.all():
        return messages
    return pl.concat([messages.filter(is_bare), _out_of_wrappers(messages.filter(~is_bare), contract, keys)])


def _out_of_wrappers(messages: pl.DataFrame, contract: SourceContract, keys: Keys) -> pl.DataFrame:
    is_line = messages["_encoding"] == "line"
    lines = messages["_text"] if is_line.all() else messages["_text"].set(~is_line, None)
    shapes = wrappers(lines, contract)
    roots = shapes["_root"].set(lines.is_null(), "") if lines.has_nulls() else shapes["_root"]
    if (roots != "").any():
        by_root = groups(messages.with_columns(_root=roots, _shape=shapes.to_struct()), "_root")
        messages = pl.concat(
            (_unwrapped(group, root, keys) if root else group).drop("_shape") for (root,), group in by_root.items()
        )
    return messages if contract.kind.is_extract else _without_connect_envelopes(messages, contract)


def _without_framing(records: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
    """The records with JSON in place of Confluent-framed keys and values, and which values could not be decoded."""
    is_message = records["_encoding"] == "message"
    if not is_message.any():
        return records, is_message
    # Imported here, since most sources have no topic.
    from medallion_assets.decode.envelopes.framed import unframed

    payload, undecoded = unframed(records["payload"], records["_schema"], is_message)
    key, _ = unframed(records["key"], records["_key_schema"], is_message)
    return records.with_columns(payload=payload, key=key), undecoded


def _unwrapped(wrapped: pl.DataFrame, root: str, keys: Keys) -> pl.DataFrame:
    """kcat and some dumps hold the key and the value as strings of JSON."""
    text = wrapped["_text"]
    shape = wrapped["_shape"].struct.unnest()
    is_string = (shape[root] == "VARCHAR").fill_null(False)
    key = _keys_in(text, shape[root].ne_missing("OBJECT") | _may_delete(text), keys)
    inner = inner_reasons = text.clear(len(text))
    if is_string.any():
        inner = json_text.unquote(json_text.extract(text.set(~is_string, None), [root])[root])
        inner, inner_reasons = json_text.screen(inner.cast(pl.Binary))
    is_tombstone = (shape[root] == "NULL").fill_null(False)
    return wrapped.with_columns(
        _text=pl.when(is_string).then(inner).when(is_tombstone).then(pl.lit("null")).otherwise("_text"),
        _root=pl.when(is_string | is_tombstone).then(pl.lit("")).otherwise("_root"),
        _key=key,
        _reason=pl.when(shape["/payload_error"].is_not_null())
        .then(pl.lit("undecoded_message"))
        .when(shape[json_text.VALID] & shape[root].is_null())
        .then(pl.lit("not_an_object"))
        .otherwise(inner_reasons),
    )


def _keys_in(wrappers: pl.Series, may_delete: pl.Series, keys: Keys) -> pl.Expr:
    if keys == "none":
        return pl.lit(None, pl.String)
    keyed = wrappers if keys == "all" else wrappers.set(~may_delete, None)
    return pl.lit(json_text.unquote(json_text.extract(keyed, ["/key"], exact=["/key"])["/key"]))


def _may_delete(text: pl.Series) -> pl.Series:
    """A delete's `op`, however it is spelled, or a tombstone in Connect's envelope.

    MongoDB's updates may lack their document too.
    """
    return text.str.contains(r'"d"|\\u|"mongodb"|"payload"\s*:\s*null').fill_null(False)


def _without_connect_envelopes(messages: pl.DataFrame, contract: SourceContract) -> pl.DataFrame:
    """Kafka Connect's JSON converter writes {"schema": …, "payload": …} when schemas are on."""
    suspect = pl.col("_text").str.contains('"payload"', literal=True) & pl.col("_schema").is_null()
    if not (suspects := messages.select(suspect.fill_null(False)).to_series()).any():
        return messages
    parts = groups(messages.with_columns(_suspect=suspects), "_suspect", "_root")
    return pl.concat(
        (_without_envelope(group, root, contract) if is_suspect else group).drop("_suspect")
        for (is_suspect, root), group in parts.items()
    )


def _without_envelope(messages: pl.DataFrame, root: str, contract: SourceContract) -> pl.DataFrame:
    text, payload, schema = messages["_text"], f"{root}/payload", f"{root}/schema"
    found = json_text.extract(text, [schema, f"{schema}/type", f"{root}/op", f"{payload}/op"])
    has_change = found[f"{payload}/op"].is_not_null()
    kind = json_text.kinds(text.set(has_change, None), [payload])[payload]
    # An event may well have a field named payload; a change event does not.
    if contract.kind.is_log:
        is_envelope = (has_change | kind.is_not_null()) & found[f"{root}/op"].is_null()
    else:
        has_schema = found[schema].eq_missing("null") | found[f"{schema}/type"].is_not_null()
        is_envelope = has_schema & has_envelope_fields(text, root, contract)
    is_tombstone = is_envelope & kind.eq_missing("NULL")
    return messages.with_columns(
        _text=pl.when(is_tombstone).then(pl.lit("null")).otherwise("_text"),
        _root=pl.when(is_tombstone).then(pl.lit("")).when(is_envelope).then(pl.lit(payload)).otherwise("_root"),
        _schema=pl.when(is_envelope).then(found[schema]),
    )
