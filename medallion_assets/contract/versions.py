"""A table with `effective_dated` in place of a model: a type 2 dimension, by a model that is written here."""

from collections.abc import Mapping
from dataclasses import replace

from medallion_assets.contract.fields import is_reserved
from medallion_assets.contract.model_tables import ModelTable
from medallion_assets.contract.product import Input, ModelColumn
from medallion_assets.contract.restricted import why_withheld
from medallion_assets.contract.select_columns import inherited
from medallion_assets.contract.source_tables import Source
from medallion_assets.contract.spec import TableSpec

_MODEL = """from medallion_assets.models import effective_dated


def versions({inputs}):
    return effective_dated(history, {key!r}, {columns!r}, by={by!r}{full})
"""
_VALIDITY = {
    "valid_from": ModelColumn(type="timestamptz", description="When this version began to hold."),
    "valid_to": ModelColumn(type="timestamptz", description="When it ceased to; null for the current one."),
    "is_current": ModelColumn(type="boolean", description="Whether it holds now."),
}


def versions_model(
    model: ModelTable, tables: Mapping[str, TableSpec], source: Source | None
) -> tuple[ModelTable, dict[str, ModelColumn]]:
    """With its code, inputs and key; and its columns. `source` is that of the table in `of`. Raises ValueError."""
    asked = model.contract.effective_dated
    assert asked
    spec, inputs, full = tables[asked.of], {"history": Input(table=asked.of)}, ""
    if source and source.history and spec.layer == "silver":
        spec, inputs = source.current, {"history": Input(table=source.history.name)}
        if source.contract.mode == "full":
            inputs["current"], full = Input(table=source.name), ", full_extract=True, current=current"
    elif not (asked.by and asked.key):
        raise ValueError(f"{asked.of} has no history. Give `effective_dated` a `key`, and the column to date it `by`")
    if not (key := asked.key or list(spec.key)):
        raise ValueError(f"{spec.name} has no key. Give `effective_dated` one")
    model = replace(model, contract=model.contract.model_copy(update={"inputs": inputs}))
    visible = [name for name in model.visible_columns(spec) if not is_reserved(name)]
    tracked = asked.columns or [name for name in visible if name != asked.by]
    for name in filter(None, (*key, *tracked, asked.by)):
        if name in spec.by_name and spec.by_name[name].restricted and not model.is_enriched:
            raise ValueError(why_withheld(model, "history", name, tables))
        if name not in visible:
            raise ValueError(f"`effective_dated` names {name!r}, which {spec.name} lacks. Fix the name")
    if asked.by and not spec.by_name[asked.by].type.has_day:
        raise ValueError(f"`effective_dated` is by {asked.by}, which is no date or time. Name one that is")
    columns = {}
    for name in (*key, *tracked):
        if name in _VALIDITY:
            raise ValueError(
                f"`effective_dated` adds a column {name}, and {spec.name} has one. Leave it out of `columns`"
            )
        copied = inherited(spec.by_name[name].type, spec.by_name[name])
        columns[name] = copied.model_copy(update={"derived_from": [f"history.{name}"]})
    dated_by = [f"history.{asked.by}"] if asked.by else []
    columns |= {name: column.model_copy(update={"derived_from": dated_by}) for name, column in _VALIDITY.items()}
    text = _MODEL.format(inputs=", ".join(inputs), key=key, columns=tracked, by=asked.by, full=full)
    written = {
        "model": model.code.reference,
        "effective_dated": None,
        "key": model.contract.key or [*key, "valid_from"],
        "description": model.contract.description or f"Each version of each row of {spec.name}.",
    }
    return replace(
        model, code=replace(model.code, text=text), contract=model.contract.model_copy(update=written)
    ), columns
