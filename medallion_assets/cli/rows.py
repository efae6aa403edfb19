"""Printing a query's rows. DuckDB spells the values, so that none is rounded on the way."""

import re
import sys
from collections.abc import Iterator, Sequence

import duckdb
import pyarrow as pa

from medallion_assets.cli.console import print_table, printable, say
from medallion_assets.runtime.words import counted
from medallion_resources import duck

MAX_TABLE_ROWS = 1000
_BATCH_ROWS = 10_000
# JSON allows these as they are, and a terminal obeys them.
_UNESCAPED_CONTROL = re.compile(r"[\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_NUMBERS = ("int", "decimal", "float", "double")
_MAY_HOLD_ANY_TEXT = ("varchar", "enum", "blob", "union", "variant", "list", "array", "struct", "map")


def print_as_table(relation: duckdb.DuckDBPyRelation) -> None:
    if relation.columns == ["explain_key", "explain_value"]:
        say(*(line for _, plan in relation.fetchall() for line in plan.splitlines()))
        return
    texts = ", ".join(f"coalesce({cell}::varchar, 'NULL')" for cell in cells_of(relation))
    rows = relation.select(texts).limit(MAX_TABLE_ROWS + 1).fetchall()
    kinds = [kind.id for kind in relation.types]
    numeric = [n for n, kind in enumerate(kinds) if kind != "interval" and any(word in kind for word in _NUMBERS)]
    print_table(relation.columns, rows[:MAX_TABLE_ROWS], right=numeric)
    cut = f"the first {MAX_TABLE_ROWS:,} rows; --format csv gives all"
    say(f"({cut if len(rows) > MAX_TABLE_ROWS else counted(len(rows), 'row')})")


def print_as_csv(relation: duckdb.DuckDBPyRelation) -> None:
    for batch in csv_lines(relation):
        # A file or a pipe gets the values as they are.
        lines = map(printable, batch) if sys.stdout.isatty() else batch
        sys.stdout.write("\n".join(lines) + "\n")


def csv_lines(relation: duckdb.DuckDBPyRelation) -> Iterator[list[str]]:
    """In batches, the header first."""
    texts = []
    for cell, kind in zip(cells_of(relation), relation.types, strict=True):
        text = f"{cell}::varchar"
        texts.append(_without_formulas(text) if kind.id in _MAY_HOLD_ANY_TEXT else text)
    names = [_without_formulas(duck.literal(name)) for name in relation.columns]
    header = duck.connect().sql(f"select {', '.join(names)}")
    for part in (header, relation.select(", ".join(texts))):
        yield from _batches(part.select(_joined([_csv_field(cell) for cell in cells_of(part)])))


def _without_formulas(text: str) -> str:
    """With ' wherever a spreadsheet could start a formula. A signed number, as a phone number is, is harmless."""
    guarded = text
    # One that splits lines by these heeds no quote in mid-line, so a line break starts a cell too.
    for separator in (";", r"\t"):
        ends = rf"{separator}\r\n"
        inner = rf'([{ends}])("*(?:[=@]|[+-][0-9.]*[^0-9.{ends}]))'
        guarded = rf"regexp_replace({guarded}, '{inner}', '\1''\2', 'g')"
    formula = rf"regexp_matches({text}, '^[=+\-@\t\r]') and not regexp_full_match({text}, '[+-][0-9.]*')"
    return rf"if({formula}, '''', '') || if(regexp_matches({text}, '[;\t\r\n]'), {guarded}, {text})"


def _csv_field(text: str) -> str:
    quoted = f"""'"' || replace({text}, '"', '""') || '"'"""
    return rf"""coalesce(if(regexp_matches({text}, '^$|[",\r\n]'), {quoted}, {text}), '')"""


def print_as_json(relation: duckdb.DuckDBPyRelation) -> None:
    def value(cell: str, kind: str, spelled: str) -> str:
        if kind in ("decimal", "hugeint", "uhugeint"):
            return rf"regexp_replace({cell}::varchar, '^(-?)\.', '\10.')"
        if kind in ("float", "double"):
            return f"if(isfinite({cell}), {cell}::varchar, to_json({cell}::varchar)::varchar)"
        if kind.startswith("timestamp"):
            return rf"to_json(regexp_replace(replace({cell}::varchar, ' ', 'T'), '\+00$', '+00:00'))::varchar"
        text = f"to_json({cell})::varchar"
        return _with_nan_quoted(text) if "FLOAT" in spelled or "DOUBLE" in spelled else text

    names = [name if name not in relation.columns[:n] else f"{name}_{n}" for n, name in enumerate(relation.columns)]
    pairs = [
        f"to_json({duck.literal(name)})::varchar || ': ' || coalesce({value(cell, kind.id, str(kind))}, 'null')"
        for name, cell, kind in zip(names, cells_of(relation), relation.types, strict=True)
    ]
    opening = "["
    for batch in _batches(relation.select(f"'{{' || {_joined(pairs, ', ')} || '}}'")):
        objects = ",\n".join(batch)
        sys.stdout.write(f"{opening}\n" + _UNESCAPED_CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", objects))
        opening = ","
    sys.stdout.write("[]\n" if opening == "[" else "\n]\n")


def _with_nan_quoted(json: str) -> str:
    """JSON has no such numbers. Strings are matched too, so that such a word inside one is passed over."""
    pattern = r"""("(?:[^"\\]|\\.)*")|(NaN|-?Infinity)"""
    marked = rf"regexp_replace({json}, '{pattern}', '\1' || chr(1) || '\2' || chr(1), 'g')"
    return f"""replace(replace({marked}, chr(1) || chr(1), ''), chr(1), '"')"""


def cells_of(relation: duckdb.DuckDBPyRelation) -> list[str]:
    return [f"#{number}" for number in range(1, len(relation.columns) + 1)]


def _joined(texts: Sequence[str], separator: str = ",") -> str:
    return f"concat_ws('{separator}', {', '.join(texts)})"


def _batches(lines: duckdb.DuckDBPyRelation) -> Iterator[list[str]]:
    for batch in batches_of(lines):
        if batch.num_rows:
            yield batch.column(0).to_pylist()


def batches_of(relation: duckdb.DuckDBPyRelation) -> Iterator[pa.RecordBatch]:
    try:
        yield from relation.to_arrow_reader(_BATCH_ROWS)
    except OSError as error:
        # Arrow passes on only the text of an error that DuckDB meets after its first rows.
        raise duckdb.Error(str(error)) from None
