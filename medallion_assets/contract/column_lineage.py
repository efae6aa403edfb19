"""Which columns each column is made from."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from medallion_assets.contract.model_tables import ModelTable
from medallion_assets.contract.plan.sql_tables import full_names
from medallion_assets.contract.spec import TableSpec

if TYPE_CHECKING:
    from medallion_assets.contract.column_lineage_sql import Follow

Origin = tuple[str, str]  # a table or an input, and its column


def model_lineage(model: ModelTable, tables: Mapping[str, TableSpec]) -> dict[str, set[Origin]]:
    """By the model's short names for its inputs and reference sources. A column of unknown making is left out."""
    derived = _of_select(model, tables, "all")
    return {
        name: derived.get(name.lower(), set()) | set(map(split_origin, column.derived_from or []))
        for name, column in model.contract.columns.items()
        if name.lower() in derived or column.derived_from is not None
    }


def copied_columns(model: ModelTable, tables: Mapping[str, TableSpec], *, certain: bool) -> dict[str, set[Origin]]:
    """Those that a select takes over as they are, under any name. One of a union has several origins.

    A copy is `certain` if its row would not be there without the input's, as it would after an outer join.
    """
    copies = _of_select(model, tables, "certain copies" if certain else "copies")
    return {name: copies[name.lower()] for name in model.contract.columns if name.lower() in copies}


def _of_select(model: ModelTable, tables: Mapping[str, TableSpec], follow: "Follow") -> dict[str, set[Origin]]:
    if not model.code.is_sql:
        return {}
    from medallion_assets.contract.column_lineage_sql import sql_lineage

    names = full_names(model.code.text, model.short_names)
    return sql_lineage(model.code.text, input_columns(model, tables), names, follow)


def input_columns(model: ModelTable, tables: Mapping[str, TableSpec]) -> dict[str, list[str]]:
    columns = {name: tables[read.table].model_columns for name, read in model.contract.inputs.items()}
    return columns | {name: list(source.columns) for name, source in model.sources.items()}


def split_origin(text: str) -> Origin:
    name, _, column = text.partition(".")
    return name, column


def check_derived_from(model: ModelTable, tables: Mapping[str, TableSpec]) -> None:
    known = input_columns(model, tables)
    for name, column in model.contract.columns.items():
        for text in column.derived_from or []:
            read, origin = split_origin(text)
            if read not in known:
                raise ValueError(
                    f"{name} is derived from {text!r}, which starts with no input's name. "
                    f"Write it as input.column; the inputs are {', '.join(known) or 'none'}"
                )
            if origin not in known[read]:
                raise ValueError(f"{name} is derived from {text!r}, but {read} has no such column. Fix the name")
