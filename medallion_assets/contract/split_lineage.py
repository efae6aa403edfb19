"""Which columns a split function makes from certain fields. It is called with no rows, and Polars' plan tells."""

import ast
import contextlib
import io
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any

import polars as pl
from polars.io.plugins import register_io_source

from medallion_assets.contract.source_tables import Source
from medallion_resources.errors import ContractError

# With these, code can read a field that it does not name.
_WHOLE_ROWS = {
    "*", "all", "exclude", "nth", "selectors", "columns", "schema", "collect_schema", "get_columns", "iter_columns",
    "iter_rows", "map_rows", "row", "rows", "to_arrow", "to_dict", "to_dicts", "to_numpy", "to_pandas", "to_struct",
}  # fmt: skip


def made_from(source: Source, fields: Collection[str]) -> set[str]:
    """The contract's columns whose values may depend on these fields."""
    assert source.split is not None
    try:
        # A copy, so that the run still loads the function under the purity guard.
        function = replace(source.split).function
        mappings = {name: _mapping_table(text) for name, text in source.mappings.items()}
    except (ContractError, pl.exceptions.PolarsError):
        return set()  # it cannot run either, and the run says why
    named = _names_in(source) | {name for table in mappings.values() for name in table.columns}
    columns = [name for name in source.contract.columns if name in source.contract.payload_fields]
    reads = _fields_read(source, function, mappings, columns)
    if reads is None:
        could_read = not named.isdisjoint({*fields, *_WHOLE_ROWS}) or any(name.startswith("^") for name in named)
        return named.intersection(columns) if could_read else set()
    # A join or a sort makes every column need its fields, also a column that only passes through.
    shared, found = reads["_row"], set()
    for name in columns:
        passes_through = name in reads[name] and reads[name] <= {name, *shared} and name not in named
        if not passes_through and not reads[name].isdisjoint(fields):
            found.add(name)
    return found


def _fields_read(
    source: Source, function: Callable[..., Any], mappings: dict[str, pl.DataFrame], columns: list[str]
) -> dict[str, set[str]] | None:
    """By column. None if the function leaves the plan, as it does when it collects its rows."""
    kinds = {name: column.parsed_type.polars for name, column in source.contract.payload_fields.items()}
    schema = pl.Schema({"_row": pl.UInt32(), **kinds})
    asked: list[str] = []

    def scan(wanted: list[str] | None, *_: object) -> Iterator[pl.DataFrame]:
        names = schema.names() if wanted is None else wanted
        asked.extend(names)
        yield schema.to_frame().select(names)

    with contextlib.suppress(Exception, SystemExit, pl.exceptions.PanicException):
        rows = register_io_source(scan, schema=schema)
        made = function(rows, **{name: table.lazy() for name, table in mappings.items()})
        if asked:
            return None
        reads = {}
        for name in ("_row", *columns):
            asked.clear()
            made.select("_row", pl.col(name).alias("_value")).collect()
            reads[name] = set(asked)
        return reads if all(reads.values()) else None
    return None


def _mapping_table(text: str) -> pl.DataFrame:
    return pl.read_csv(io.BytesIO(text.encode()), infer_schema=False)


def _names_in(source: Source) -> set[str]:
    """Each text, keyword and attribute of the code, any of which could name a column."""
    assert source.split is not None
    names: set[str] = set()
    for text in (source.split.text, *source.split.helpers.values()):
        with contextlib.suppress(SyntaxError):
            for node in ast.walk(ast.parse(text)):
                match node:
                    case ast.Constant(value=str(name)) | ast.keyword(arg=str(name)) | ast.Attribute(attr=name):
                        # SQL in a text names columns too.
                        is_sql = name.lstrip().lower().startswith("select ")
                        names.update(re.findall(r"\w+|\*", name) if is_sql else [name])
    return names
