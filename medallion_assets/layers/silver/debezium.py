"""Debezium's change events, as typed changes with their place in the source's log."""

import base64
import json

import polars as pl

from medallion_assets.contract.columns import SourceColumn
from medallion_assets.contract.source import SourceContract
from medallion_assets.layers import json_text
from medallion_assets.layers.silver import fields
from medallion_assets.layers.silver.fields import Fields, refuse
from medallion_assets.layers.silver.hints import Hint, hint_for
from medallion_assets.layers.silver.typed import Typed

# In a position, what follows this tells apart the rows of one change to a key.
SERIAL_MARK = "#"
_SOURCE = ("lsn", "file", "pos", "row", "commit_lsn", "change_lsn", "event_serial_no", "ts_ms", "snapshot")
_OPS = {f'"{op}"': op for op in "crudt"}
_HEARTBEAT_FIELDS = {"ts_ms", "ts_us", "ts_ns"}


def read_changes(
    messages: pl.DataFrame, contract: SourceContract, root: str, hint: Hint
) -> tuple[pl.DataFrame, set[str]]:
    """A row for each message, with `_control` set on those that change nothing; and the fields that the contract lacks.

    An update that changes the key gives a second row, marked `_implied`, which deletes the old key.
    """
    columns = contract.payload_fields
    key_columns = {name: columns[name] for name in contract.key}
    after = Fields(columns, f"{root}/after", hint.at("after"))
    before = Fields(key_columns, f"{root}/before", hint.at("before"))
    source = {name: f"{root}/source/{name}" for name in _SOURCE}
    found = fields.extract(messages["_text"], [after, before], [f"{root}/op", *source.values()])

    rows = messages.with_columns(refuse(~found[json_text.VALID], "invalid_json"))
    rows = _with_operation(rows, found[f"{root}/op"], found[source["snapshot"]], root, contract)
    rows = _with_position(rows, found.select(**{name: pl.col(pointer) for name, pointer in source.items()}))
    rows, unknown = fields.inspect_names(rows, after)
    has_row = rows["_op"].is_in(["c", "r", "u"]).fill_null(False)
    is_delete = (rows["_op"] == "d").fill_null(False)
    rows = rows.with_columns(refuse(has_row & ~pl.col("_has_fields"), "not_a_change"))

    old_key = {name: before.typed(before.raw(found, name), name) for name in contract.key}
    typed, missing = {}, {}
    for name, column in columns.items():
        raw = after.raw(found, name)
        if (unavailable := _is_placeholder(raw, contract.unavailable_value, column.parsed_type.kind)).any():
            missing[name] = unavailable & has_row
            raw = raw.set(unavailable, "null")
        typed[name] = _only(after.typed(raw, name), has_row)
    for name, deleted in _deleted_keys(rows, old_key, is_delete, key_columns).items():
        typed[name] = typed[name].retrying(is_delete, deleted.at)
    for name in missing.keys() & {*contract.key, *contract.split_fields}:
        rows = rows.with_columns(refuse(missing[name], "value_unavailable", name))
    names = [pl.when(where).then(pl.lit(name)) for name, where in missing.items()]
    listed = (
        pl.concat_str(names, separator=",", ignore_nulls=True).replace("", None) if names else pl.lit(None, pl.String)
    )
    rows = fields.with_columns(rows, columns, typed).with_columns(_unavailable=listed, _implied=False)
    return _with_implied_deletes(rows, old_key, contract), unknown


def _only(typed: Typed, where: pl.Series) -> Typed:
    values = pl.select(pl.when(where).then(typed.values)).to_series()
    return Typed(values, None if typed.reasons is None else typed.reasons.set(~where, None))


def _is_placeholder(raw: pl.Series, placeholder: str, kind: str) -> pl.Series:
    text = json.dumps(placeholder, ensure_ascii=False)
    if kind == "binary":
        return (raw == f'"{base64.b64encode(placeholder.encode()).decode()}"').fill_null(False)
    if kind == "list":
        return raw.is_in([text, f"[{text}]", json.dumps(list(placeholder.encode()), separators=(",", ":"))]).fill_null(
            False
        )
    return (raw == text).fill_null(False)


def _with_operation(
    rows: pl.DataFrame, op: pl.Series, snapshot: pl.Series, root: str, contract: SourceContract
) -> pl.DataFrame:
    # Before Debezium 1.4, MySQL's snapshot reads came as creates.
    is_read = (op == '"c"') & snapshot.is_in(['"true"', "true", '"last"'])
    known = op.set(is_read.fill_null(False), '"r"').replace_strict(_OPS, default=None, return_dtype=pl.String)
    others = (known.is_null() & rows["_reason"].is_null()).arg_true()
    control = pl.repeat(False, rows.height, eager=True)
    is_tombstone = control.clone()
    if len(others):
        text = rows["_text"][others]
        tombstones = text.str.strip_chars() == "null"
        shapes = json_text.field_names(text, root)
        signals = [shape for shape in shapes.drop_nulls().unique() if _is_signal(set(json.loads(shape)))]
        control.scatter(others, (tombstones | shapes.is_in(signals) | (op[others] == '"m"')).fill_null(False))
        if contract.tombstones == "delete":
            is_tombstone.scatter(others, tombstones)
    rows = rows.with_columns(
        _op=known.set(is_tombstone, "d"), _control=control & ~is_tombstone, _tombstone=is_tombstone
    )
    return rows.with_columns(refuse(pl.col("_op").is_null() & ~pl.col("_control"), "not_a_change"))


def _is_signal(names: set[str]) -> bool:
    """A heartbeat, a schema change or a transaction's boundary."""
    is_heartbeat = bool(names) and names <= _HEARTBEAT_FIELDS
    return "op" not in names and (
        is_heartbeat or bool(names & {"ddl", "tableChanges"}) or {"status", "id", "event_count"} <= names
    )


def _with_position(rows: pl.DataFrame, source: pl.DataFrame) -> pl.DataFrame:
    """Fixed-width text, so that one order serves every connector."""

    def given(name: str) -> pl.Expr:
        return pl.col(name).is_not_null() & (pl.col(name) != "null") & (pl.col(name) != '""')

    def digits(text: pl.Expr, width: int) -> pl.Expr:
        return text.str.strip_chars('"').cast(pl.UInt64, strict=False).cast(pl.String).str.zfill(width)

    def optional(name: str, read: pl.Expr) -> pl.Expr:
        return pl.when(given(name)).then(read).otherwise(pl.lit(""))

    def lsn(name: str) -> pl.Expr:
        return pl.col(name).str.to_lowercase().str.extract(r'^"([0-9a-f]{8}:[0-9a-f]{8}:[0-9a-f]{4})"$')

    forms = {
        "lsn": digits(pl.col("lsn"), 20),
        "file": pl.concat_str(
            digits(pl.col("file").str.extract(r'(\d+)"$'), 10),
            digits(pl.col("pos"), 20),
            optional("row", digits(pl.col("row"), 10)),
            separator=":",
        ),
        "commit_lsn": pl.concat_str(
            lsn("commit_lsn"),
            optional("change_lsn", "/" + lsn("change_lsn")),
            optional("event_serial_no", SERIAL_MARK + digits(pl.col("event_serial_no"), 10)),
        ),
    }
    position = pl.lit("")
    for name, form in forms.items():
        if source[name].null_count() < source.height:
            position = pl.when(given(name)).then(form).otherwise(position)
    milliseconds = pl.col("ts_ms").cast(pl.Int64, strict=False)
    # Some snapshots give 0 for no time.
    moment = (pl.when(milliseconds.is_between(1, 10**14)).then(milliseconds) * 1000).cast(pl.Datetime("us", "UTC"))
    rows = rows.hstack(source.select(_position=position, _source_ts=moment))
    return rows.with_columns(refuse(pl.col("_position").is_null() & ~pl.col("_control"), "bad_position"))


def _deleted_keys(
    rows: pl.DataFrame, before: dict[str, Typed], is_delete: pl.Series, columns: dict[str, SourceColumn]
) -> dict[str, Typed]:
    """A delete's key is its message's, where that has it; `before` may hold made-up zeros."""
    keyed = rows.with_row_index("_row").filter(is_delete & pl.col("_key").is_not_null())
    if keyed.is_empty():
        return before
    key = keyed["_key"]
    shape = json_text.kinds(key, ["", "/payload", "/schema"])
    enveloped = shape["/payload"].is_not_null() & shape["/schema"].is_not_null()
    keyed = keyed.with_columns(
        _root=pl.when(enveloped).then(pl.lit("/payload")).otherwise(pl.lit("")),
        _schema=pl.when(enveloped).then(json_text.extract(key, ["/schema"])["/schema"]).otherwise("_key_schema"),
        _scalar=(shape[""] != "OBJECT").fill_null(True),
        _valid=shape[json_text.VALID],
    )
    keys = dict(before)
    for (root, encoding, schema), group in keyed.partition_by("_root", "_encoding", "_schema", as_dict=True).items():
        in_key = Fields(columns, root, hint_for(encoding, schema))
        found = fields.extract(group["_key"], [in_key])
        for name in columns:
            raw = in_key.raw(found, name)
            if len(columns) == 1:
                # A plain key, as a string converter writes it, is used only where the event has no other.
                as_string = group.select(
                    pl.struct(k="_key").struct.json_encode().str.strip_prefix('{"k":').str.strip_suffix("}")
                ).to_series()
                plain = pl.when(group["_valid"]).then(group["_key"]).otherwise(as_string)
                lacking = group["_scalar"] & before[name].values[group["_row"]].is_null()
                raw = pl.select(pl.when(lacking).then(plain).otherwise(raw)).to_series()
            present = raw.is_not_null() & (raw != "null")
            keys[name] = keys[name].replacing(group["_row"].filter(present), in_key.typed(raw.filter(present), name))
    return keys


def _with_implied_deletes(rows: pl.DataFrame, old_key: dict[str, Typed], contract: SourceContract) -> pl.DataFrame:
    """Debezium sends a key change as a delete and a create, but only for the database's own key."""
    columns = contract.payload_fields
    blank = rows.select(
        "_reason", "_column", *(pl.lit(None, c.parsed_type.polars).alias(n) for n, c in columns.items())
    )
    old = fields.with_columns(blank, columns, old_key).select(contract.key)
    has_old = pl.all_horizontal(old[name].is_not_null() for name in contract.key)
    moved = (pl.col("_op") == "u") & has_old & pl.any_horizontal(pl.col(name) != old[name] for name in contract.key)
    moved_rows = rows.select(moved.fill_null(False)).to_series()
    if not moved_rows.any():
        return rows
    deletes = rows.with_columns(blank.select(list(columns))).with_columns(old).filter(moved_rows)
    deletes = deletes.with_columns(_op=pl.lit("d"), _unavailable=pl.lit(None, pl.String), _implied=True)
    return pl.concat([rows.with_columns(rows["_op"].set(moved_rows, "c")), deletes])
