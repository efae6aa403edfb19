"""Events and extract rows: one object each, with no envelope."""

import polars as pl

from medallion_assets.contract.source import SourceContract
from medallion_assets.layers import json_text
from medallion_assets.layers.silver import fields
from medallion_assets.layers.silver.fields import Fields, refuse
from medallion_assets.layers.silver.hints import Hint


def read_rows(messages: pl.DataFrame, contract: SourceContract, root: str, hint: Hint) -> tuple[pl.DataFrame, set[str]]:
    """A row for each message, with `_control` set on tombstones; and the fields that the contract lacks."""
    messages = messages.with_columns(_control=(pl.col("_text").str.strip_chars() == "null").fill_null(False))
    if contract.mode == "full":
        # A CSV row that does not fit its header may come with its key, which its quarantine row then keeps alive.
        misfit = (pl.col("_encoding") == "csv") & pl.col("_key").is_not_null()
        text = pl.when(misfit).then("_key").otherwise("_text")
        messages = messages.with_columns(refuse(misfit, "wrong_field_count"), _text=text)
    if not contract.versions:
        return _read(messages, Fields(contract.payload_fields, root, hint))
    version_path = json_text.path_names(contract.version_field)
    at = root + json_text.pointer(*version_path)
    found = json_text.extract(messages["_text"], [at], verbatim=[at])
    version = json_text.unquote(found[at])
    known = version.is_in(list(contract.versions)).fill_null(False)
    messages = messages.with_columns(refuse(found[json_text.VALID] & ~known & ~pl.col("_control"), "unknown_version"))
    parts, unknown = [], set[str]()
    for (name,), group in (
        messages.with_columns(_version=version.set(~known, None))
        .partition_by("_version", as_dict=True, include_key=False)
        .items()
    ):
        moved = contract.versions.get(name, {})
        columns = {
            each: column.model_copy(update=moved[each].model_dump(exclude_none=True)) if each in moved else column
            for each, column in contract.payload_fields.items()
        }
        rows, extra = _read(group, Fields(columns, root, hint))
        parts.append(rows)
        unknown |= extra if name else set()
    return pl.concat(parts), unknown - {version_path[0]}


def _read(messages: pl.DataFrame, row: Fields) -> tuple[pl.DataFrame, set[str]]:
    found = fields.extract(messages["_text"], [row])
    rows, unknown = fields.inspect_names(messages.with_columns(refuse(~found[json_text.VALID], "invalid_json")), row)
    # A reader gives a CSV row that does not fit the header as an array of its cells.
    shapeless = (
        pl.when(pl.col("_encoding") == "csv").then(pl.lit("wrong_field_count")).otherwise(pl.lit("not_an_object"))
    )
    rows = rows.with_columns(refuse(~pl.col("_has_fields") & ~pl.col("_control"), shapeless))
    return fields.with_columns(
        rows, row.columns, {name: row.typed(row.raw(found, name), name) for name in row.columns}
    ), unknown
