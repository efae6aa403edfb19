"""Debezium's change events, as typed changes with their place in the source's log."""

import datetime as dt
import json

import polars as pl

from medallion_assets.contract.source import SourceContract
from medallion_assets.contract.source_columns import IDENTITY, PLACE_COLUMNS
from medallion_assets.decode import json_text
from medallion_assets.decode.envelopes import positions, unavailable
from medallion_assets.decode.envelopes.base import Envelope, SplitFunction
from medallion_assets.decode.envelopes.epochs import epoch_of
from medallion_assets.decode.envelopes.positions import INCREMENTAL
from medallion_assets.decode.envelopes.unwrapped import PREFIX
from medallion_assets.decode.values import fields
from medallion_assets.decode.values.fields import Fields, refuse
from medallion_assets.decode.values.hints import Hint
from medallion_assets.decode.values.schemas import hint_for
from medallion_assets.decode.values.typed import Typed
from medallion_assets.runtime.expressions import comma_list
from medallion_resources.errors import ContractError

_OPS = {f'"{op}"': op for op in "crudt"}
_HEARTBEAT_FIELDS = {"ts_ms", "ts_us", "ts_ns"}
# How Connect's string converter writes a key of one field.
_STRUCT_OF_ONE = r"^Struct\{[^=]+=([^=]*)\}$"


class Debezium(Envelope):
    """An update that changes the key gives a second row, marked `_implied`, which deletes the old key."""

    carried = ["_batch_day", *PLACE_COLUMNS, "_unavailable", "_before_hash", "_implied", "_tombstone"]
    row_path = ("after",)
    old_row_path = ("before",)
    message_keys = "of deletes"
    has_row = pl.col("_op").is_in(["c", "r", "u"])
    has_key = pl.col("_op") != "t"

    def read(self, records: pl.DataFrame) -> tuple[pl.DataFrame, set[str]]:
        rows, unknown = super().read(records)
        return rows.with_columns(_epoch=epoch_of(self.resets)), unknown

    def _read_messages(self, messages: pl.DataFrame, root: str, hint: Hint) -> tuple[pl.DataFrame, set[str]]:
        contract = self.contract
        columns = contract.payload_fields
        key_columns = {name: columns[name] for name in contract.key}
        after = Fields(columns, f"{root}/after", hint.at("after"))
        before = Fields(key_columns, f"{root}/before", hint.at("before"))
        text = messages["_text"]
        connector = positions.likely_connector(text)
        holders = {name: _holders(after, name) for name in columns}
        others = [*positions.pointers(connector, root), *(pointer for each in holders.values() for pointer in each)]
        is_own = self._are_own(messages)
        # A column that a path leads into is stored as the database spells it.
        is_compact = is_own and not any(holders.values())
        found = fields.extract(
            text, [after, before], others, inspected=[] if is_own else [after], is_compact=is_compact
        )
        places = positions.read_places(text, found, connector, root)

        rows = messages.with_columns(refuse(~found[json_text.VALID], "invalid_json"))
        rows = _with_operation(rows, found[f"{root}/op"], places["_in_snapshot"], root, contract)
        rows = pl.concat([rows, places.drop("_in_snapshot")], how="horizontal")
        rows = rows.with_columns(refuse(pl.col("_position").is_null() & ~pl.col("_control"), "bad_position"))
        has_row = rows["_op"].is_in(["c", "r", "u"]).fill_null(False)
        is_delete = (rows["_op"] == "d").fill_null(False)
        unknown = set[str]()
        if not is_own:
            rows, unknown = fields.inspect_names(rows, found, after)
            rows = rows.with_columns(refuse(has_row & ~pl.col("_has_fields"), "not_a_change")).drop("_has_fields")

        old_key = {name: before.typed(before.raw(found, name), name) for name in contract.key}
        typed, missing = {}, {}
        for name, column in columns.items():
            raw = after.raw(found, name)
            left_out = unavailable.is_placeholder(raw, contract.unavailable_value, column.parsed_type.kind)
            for pointer in holders[name]:
                left_out |= unavailable.is_placeholder(found[pointer], contract.unavailable_value, "struct")
            if left_out.any():
                missing[name] = left_out & has_row
                raw = raw.set(left_out, "null")
            typed[name] = _only(after.typed(raw, name), has_row)
        for name, deleted in _deleted_keys(rows, old_key, is_delete, before).items():
            typed[name] = typed[name].retrying(is_delete, deleted.at)
        for name in missing.keys() & {*contract.key, *contract.split_fields}:
            rows = rows.with_columns(refuse(missing[name], "value_unavailable", name))
        names = [pl.when(where).then(pl.lit(name)) for name, where in missing.items()]
        listed = comma_list(names)
        rows = fields.with_columns(rows, columns, typed).with_columns(_unavailable=listed, _implied=False)
        return _with_implied_deletes(rows, old_key, contract), {name for name in unknown if not name.startswith(PREFIX)}

    def _are_own(self, messages: pl.DataFrame) -> bool:
        """Whether Medallion wrote them, so that they are valid and have just the columns that it asked for."""
        return False

    def source_time(self, rows: pl.DataFrame) -> dt.datetime | None:
        """An incremental read is timed by the connector, and says nothing of how far the stream has come."""
        of_heartbeat = pl.when("_control").then("_sent_at")
        shown = pl.when(pl.col("_snapshot").ne_missing(INCREMENTAL)).then(pl.coalesce("_source_ts", of_heartbeat))
        capped = pl.when(shown.is_not_null()).then(pl.min_horizontal(shown, "_ingested_at"))
        latest: dt.datetime | None = rows.select(capped.max()).item()
        return latest

    def unknown_connectors(self, rows: pl.DataFrame) -> set[str]:
        return set(rows["_unknown_connector"].drop_nulls().unique())

    def clues(self, rows: pl.DataFrame) -> set[str]:
        return {name for name in ("_hides_deletes", "_ignored_tombstone") if rows[name].any()}

    def is_left_out(self, name: str) -> pl.Expr:
        return unavailable.is_unavailable([name])

    def with_split(self, given: pl.DataFrame, made: pl.DataFrame, run_split: SplitFunction) -> pl.DataFrame:
        contract = self.contract
        # A delete does not pass through the function, so its key must mean the same without it.
        if not made.select(contract.key).equals(given.select(contract.key)):
            raise ContractError(
                f"{contract.split} changes the key, which deletes would then miss. Leave the key as it is."
            )
        return unavailable.with_split(given, made, contract, run_split)

    def set_aside(self, rows: pl.DataFrame, key_text: pl.Expr) -> tuple[pl.LazyFrame, pl.DataFrame]:
        """A record is applied whole or not at all, so an implied delete shares its update's fate."""
        applied, refused = super().set_aside(rows, key_text)
        refused = refused.sort("_implied").unique(IDENTITY, keep="first")
        old_keys = rows.lazy().filter("_implied").select(*IDENTITY, _old_key=key_text).collect()
        if old_keys.height:
            applied = applied.join(refused.lazy(), on=IDENTITY, how="anti")
        return applied, refused.join(old_keys, on=IDENTITY, how="left")


def _holders(fields: Fields, name: str) -> list[str]:
    """The payload's columns that a path leads into. The connector leaves out a whole map or array at once."""
    return [fields.members[path[0]] for path in fields.places[name] if len(path) > 1]


def _only(typed: Typed, where: pl.Series) -> Typed:
    if typed.reasons is None and not (typed.values.is_not_null() & ~where).any():
        return typed
    values = pl.select(pl.when(where).then(typed.values)).to_series()
    return Typed(values, None if typed.reasons is None else typed.reasons.set(~where, None))


def _with_operation(
    rows: pl.DataFrame, op: pl.Series, in_snapshot: pl.Series, root: str, contract: SourceContract
) -> pl.DataFrame:
    known = op.replace_strict(_OPS, default=None, return_dtype=pl.String)
    if in_snapshot.any():
        known = known.set(in_snapshot & known.eq_missing("c"), "r")
    others = (known.is_null() & rows["_reason"].is_null()).arg_true()
    control = pl.repeat(False, rows.height, eager=True)
    is_tombstone = control.clone()
    if len(others):
        text = rows["_text"][others]
        tombstones = text.str.strip_chars() == "null"
        shapes = json_text.field_names(text, root)
        signals = [shape for shape in shapes.drop_nulls().unique() if _is_signal(set(json.loads(shape)))]
        control.scatter(others, (tombstones | shapes.is_in(signals) | (op[others] == '"m"')).fill_null(False))
        is_tombstone.scatter(others, tombstones & (rows["_encoding"][others] != "erased"))
    rows = rows.with_columns(_ignored_tombstone=is_tombstone & (not contract.deletes_by_tombstone))
    is_tombstone &= contract.deletes_by_tombstone
    rows = rows.with_columns(
        _op=known.set(is_tombstone, "d"), _control=control & ~is_tombstone, _tombstone=is_tombstone
    )
    return rows.with_columns(refuse(pl.col("_op").is_null() & ~pl.col("_control"), "not_a_change"))


def _is_signal(names: set[str]) -> bool:
    """A heartbeat, a schema change or a transaction's boundary."""
    is_heartbeat = bool(names) and names <= _HEARTBEAT_FIELDS
    is_boundary = {"status", "id", "event_count"} <= names
    return "op" not in names and (is_heartbeat or bool(names & {"ddl", "tableChanges"}) or is_boundary)


def _deleted_keys(
    rows: pl.DataFrame, before: dict[str, Typed], is_delete: pl.Series, in_before: Fields
) -> dict[str, Typed]:
    """A delete's key is its message's, where that has it; `before` may hold made-up zeros."""
    has_key = is_delete & rows["_key"].is_not_null()
    if not has_key.any():
        return before
    keyed = rows.select("_key", "_key_schema", "_encoding").with_row_index("_row").filter(has_key)
    key, columns = keyed["_key"], in_before.columns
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
        # A key that came with no schema is written as the value's schema says.
        in_key = Fields(columns, root, in_before.hint if schema is None else hint_for(encoding, schema))
        found = fields.extract(group["_key"], [in_key])
        for name in columns:
            raw = in_key.raw(found, name)
            if len(columns) == 1:
                # A plain key, as a string converter writes it, is used only where the event has no other.
                bare = pl.col("_key").str.replace(_STRUCT_OF_ONE, "${1}")
                as_string = group.select(json_text.encoded(bare)).to_series()
                plain = pl.when(group["_valid"]).then(group["_key"]).otherwise(as_string)
                lacking = group["_scalar"] & before[name].values[group["_row"]].is_null()
                raw = pl.select(pl.when(lacking).then(plain).otherwise(raw)).to_series()
            present = raw.is_not_null() & (raw != "null")
            keys[name] = keys[name].replacing(group["_row"].filter(present), in_key.typed(raw.filter(present), name))
    return keys


def _with_implied_deletes(rows: pl.DataFrame, old_key: dict[str, Typed], contract: SourceContract) -> pl.DataFrame:
    """Debezium sends a key change as a delete and a create, but only for the database's own key."""
    columns = contract.payload_fields
    nulls = [pl.lit(None, column.parsed_type.polars).alias(name) for name, column in columns.items()]
    blank = rows.select("_reason", "_column", *nulls)
    old = fields.with_columns(blank, columns, old_key).select(contract.key)
    has_old = pl.all_horizontal(old[name].is_not_null() for name in contract.key)
    moved = (pl.col("_op") == "u") & has_old & pl.any_horizontal(pl.col(name) != old[name] for name in contract.key)
    moved_rows = rows.select(moved.fill_null(False)).to_series()
    if not moved_rows.any():
        return rows
    deletes = rows.with_columns(blank.select(list(columns))).with_columns(old).filter(moved_rows)
    deletes = deletes.with_columns(_op=pl.lit("d"), _unavailable=pl.lit(None, pl.String), _implied=True)
    return pl.concat([rows.with_columns(rows["_op"].set(moved_rows, "c")), deletes])
