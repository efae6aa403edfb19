"""Which columns a split function makes from certain fields, and which it copies them into."""

import ast
import contextlib
import io
import re
import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl
from polars.io.plugins import register_io_source

from medallion_assets.contract.purity.python_text import check_python
from medallion_assets.contract.purity.runtime import guarded
from medallion_assets.contract.source_tables import Source
from medallion_resources.errors import ContractError

# With these, code can read a field that it does not name.
_WHOLE_ROWS = {
    "*", "all", "exclude", "nth", "selectors", "columns", "schema", "collect_schema", "get_columns", "iter_columns",
    "iter_rows", "map_rows", "row", "rows", "to_arrow", "to_dict", "to_dicts", "to_numpy", "to_pandas", "to_struct",
}  # fmt: skip
# Whatever takes an address, a name or a number apart, or masks its digits, changes this.
_TRIAL_TEXT = "+1 trial, a-b_c/d:4000123456789010.e@trial.example"
_Split = Callable[[pl.LazyFrame], Any]
_FAILURES = (Exception, SystemExit, pl.exceptions.PanicException)


def made_from(source: Source, fields: Collection[str]) -> set[str]:
    """The contract's columns whose values may depend on these fields."""
    if (split := _loaded(source)) is None:
        return set()
    # A function may hide what it reads from both its plan and its text.
    one, other = (_trial(source, split, fields, text) for text in (_TRIAL_TEXT, "Another"))
    differing = {name for name in one.keys() & other.keys() if one[name] != other[name]}
    return differing | _by_plan(source, split, fields)


def copies_of(source: Source, fields: Collection[str]) -> set[str]:
    """The contract's columns that get the whole text of one of these fields."""
    split = _loaded(source)
    made = _trial(source, split, fields, _TRIAL_TEXT) if split else {}
    return {name for name, text in made.items() if _TRIAL_TEXT in text.lower()}


def _trial(source: Source, split: _Split, fields: Collection[str], text: str) -> dict[str, str]:
    """By column: what the function makes of one row that has only this text, in these fields."""
    texts = [name for name in fields if source.contract.payload_fields[name].type == "string"]
    row = _schema(source).to_frame().clear(1).with_columns(pl.lit(text).alias(name) for name in texts)
    with _trying(source):
        made = split(row.with_columns(pl.col("_row").fill_null(0)).lazy()).lazy().collect()
        return {name: str(made[name].to_list()) for name in source.contract.columns if name in made}
    return {}


def _by_plan(source: Source, split: _Split, fields: Collection[str]) -> set[str]:
    """The function is called with no rows, and Polars' plan tells. Where there is none, its text does."""
    named = _names_in(source) | {name for text in source.mappings.values() for name in _mapping_table(text).columns}
    columns = [name for name in source.contract.columns if name in source.contract.payload_fields]
    reads = _fields_read(source, split, columns)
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


def _loaded(source: Source) -> _Split | None:
    """The function with its mapping tables. None if it cannot run either, and then the run says why."""
    assert source.split is not None
    code = replace(source.split)  # a copy, so that a refusal which the code catches is raised again in the run
    try:
        check_python(code)
        with guarded(code):
            function = code.function
        mappings = {name: _mapping_table(text).lazy() for name, text in source.mappings.items()}
    except (ContractError, pl.exceptions.PolarsError):
        return None
    return partial(function, **mappings)


@contextlib.contextmanager
def _trying(source: Source) -> Iterator[None]:
    """The run reports a failure. Any command loads the contracts, so a print must not end up in its JSON."""
    assert source.split is not None
    with contextlib.suppress(*_FAILURES), contextlib.redirect_stdout(sys.stderr), guarded(source.split):
        yield


def _schema(source: Source) -> pl.Schema:
    kinds = {name: column.parsed_type.polars for name, column in source.contract.payload_fields.items()}
    return pl.Schema({"_row": pl.UInt32(), **kinds})


def _fields_read(source: Source, split: _Split, columns: list[str]) -> dict[str, set[str]] | None:
    """By column. None if the function leaves the plan, as it does when it collects its rows."""
    schema = _schema(source)
    asked: list[str] = []

    def scan(wanted: list[str] | None, *_: object) -> Iterator[pl.DataFrame]:
        names = schema.names() if wanted is None else wanted
        asked.extend(names)
        yield schema.to_frame().select(names)

    with _trying(source):
        rows = register_io_source(scan, schema=schema)
        made = split(rows)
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
        has_sql = re.search(r"sql(_expr|context)?\(", text, re.IGNORECASE)
        with contextlib.suppress(SyntaxError):
            for node in ast.walk(ast.parse(text)):
                match node:
                    case ast.Constant(value=str(name)) | ast.keyword(arg=str(name)) | ast.Attribute(attr=name):
                        # SQL in a text names columns too.
                        is_sql = has_sql or name.lstrip().lower().startswith("select ")
                        names.update([name, *re.findall(r"\w+|\*", name)] if is_sql else [name])
    return names
