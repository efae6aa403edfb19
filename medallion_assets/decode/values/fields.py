"""Finding a contract's columns in an object, and typing them."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from medallion_assets.contract.columns import SourceColumn
from medallion_assets.decode import json_text
from medallion_assets.decode.json_layout import sample_of, usual_layout
from medallion_assets.decode.values.coercion import coerce
from medallion_assets.decode.values.currency import with_amounts
from medallion_assets.decode.values.hints import Hint
from medallion_assets.decode.values.standardise import standardise
from medallion_assets.decode.values.typed import Typed

_SIZE = "bytes at "
_WORTH_A_SAMPLE_ROWS = 20_000
# A spreadsheet's years 1970 to 2099. As days since 1970, they would be 2040 to 2169.
SERIAL_DATES = (25_569, 73_051)


def refuse(where: pl.Expr | pl.Series, reason: str | pl.Expr | pl.Series, column: str | None = None) -> list[pl.Expr]:
    """Set `_reason` and `_column` on rows that have no reason yet."""
    first = pl.col("_reason").is_null() & where
    given = pl.lit(reason) if isinstance(reason, str) else reason
    return [
        pl.when(first).then(given).otherwise("_reason").alias("_reason"),
        pl.when(first).then(pl.lit(column, pl.String)).otherwise("_column").alias("_column"),
    ]


@dataclass(frozen=True)
class Fields:
    """Where some columns are under one JSON object, and how they are written there."""

    columns: Mapping[str, SourceColumn]
    root: str
    hint: Hint
    beside: tuple[str, ...] = ()  # other names that the object is known to have
    by_people: bool = False  # it may come from a spreadsheet, with serial dates and currency signs

    @cached_property
    def places(self) -> dict[str, list[tuple[str, ...]]]:
        """Each column's paths, the most wanted first."""
        places = {}
        for name, column in self.columns.items():
            names = [*([] if column.path else [name]), *column.aliases, *filter(None, [column.renamed_from])]
            names += [field for field, hint in self.hint.fields.items() if set(hint.aliases) & set(names)]
            dotted = [each for each in (column.path, *column.aliases) if each]
            # A flat file spells a path as a header with dots.
            own = [json_text.path_names(column.path), (column.path,)] if column.path else []
            paths = [*own, *((each,) for each in names), *map(json_text.path_names, dotted)]
            places[name] = list(dict.fromkeys([*paths, *(tuple(self.hint.as_written(*path)) for path in paths)]))
        return places

    def pointers(self, kinds: Collection[str] | None = None) -> list[str]:
        return [
            self.root + json_text.pointer(*path)
            for name, paths in self.places.items()
            for path in paths
            if kinds is None or self.columns[name].parsed_type.kind in kinds
        ]

    @cached_property
    def members(self) -> dict[str, str]:
        """The object's known names, each with its pointer."""
        names = [*self.beside, *(path[0] for paths in self.places.values() for path in paths)]
        return {name: self.root + json_text.pointer(name) for name in names}

    @cached_property
    def nested_members(self) -> dict[tuple[str, ...], set[str]]:
        """The names that are read in each inner object, by its path."""
        nested: dict[tuple[str, ...], set[str]] = {}
        for paths in self.places.values():
            for path in paths:
                for depth in range(1, len(path)):
                    if not path[depth].isdigit():
                        nested.setdefault(path[:depth], set()).add(path[depth])
        return nested

    @property
    def has_no_other_member(self) -> pl.Expr:
        """Over what `extract` found. The object is as long as its known members make it, so it has nothing else."""
        # A member takes its name, its value, a colon, and a comma or the closing brace.
        lengths = (
            pl.col(_SIZE + at) + len(json.dumps(name, ensure_ascii=False).encode()) + 2
            for name, at in self.members.items()
        )
        return pl.col(_SIZE + self.root) == pl.sum_horizontal(1, *lengths)

    def raw(self, found: pl.DataFrame, name: str) -> pl.Series:
        """The JSON of a column: the first of its fields with a value, or else an explicit null."""
        first, *others = (pl.col(self.root + json_text.pointer(*path)) for path in self.places[name])
        if others:
            first = pl.coalesce(*(pl.when(each != "null").then(each) for each in (first, *others)), first, *others)
        return found.select(first).to_series()

    def typed(self, raw: pl.Series, name: str) -> Typed:
        column = self.columns[name]
        hints = (self.hint.at(*path) for path in self.places[name])
        hint = next((each for each in hints if each.model_fields_set), Hint())
        typed = coerce(raw, column.parsed_type, column, hint)
        if self.by_people and column.type == "date" and not (column.unit or hint.unit or hint.days):
            is_serial = raw.cast(pl.Float64, strict=False).is_between(*SERIAL_DATES)
            typed = typed.refusing(is_serial, "serial_date").for_reason(is_serial, "serial_date")
        if self.by_people and column.parsed_type.is_number:
            typed = with_amounts(typed, raw, column, hint)
        if column.default is None:
            return typed
        default = pl.lit(
            pl.Series([column.parsed_type.literal(column.default)], dtype=column.parsed_type.polars)
        ).first()
        return replace(
            typed, values=pl.select(pl.when(raw.is_null()).then(default).otherwise(typed.values)).to_series()
        )


def extract(
    text: pl.Series,
    fields: Sequence[Fields],
    others: Sequence[str] = (),
    *,
    verbatim: Sequence[str] = (),
    inspected: Sequence[Fields] = (),
    is_compact: bool = False,
) -> pl.DataFrame:
    """The fields' JSON, that at other pointers, and what `inspect_names` needs of the `inspected` ones.

    All that are `inspected` have one root. A text that `is_compact` is known to be valid, with no white space.
    """

    def pointers(kinds: Collection[str] | None = None) -> list[str]:
        return [pointer for each in fields for pointer in each.pointers(kinds)]

    sized = dict.fromkeys(at for each in inspected for at in (each.root, *each.members.values()))
    wanted = [*pointers(), *others, *verbatim, *sized]
    if is_compact and (layout := usual_layout(sample_of(text))):
        found = layout.extract(text, wanted)
    elif inspected and len(text) >= _WORTH_A_SAMPLE_ROWS:
        found = _with_object_cut(text, wanted, inspected[0].root)
    else:
        found = json_text.extract(text, wanted)
    return json_text.with_exact_fractions(
        found.with_columns(pl.col(at).str.len_bytes().alias(_SIZE + at) for at in sized),
        text,
        exact=pointers(("decimal", "int", "long", "timestamp", "timestamptz", "time", "date")),
        verbatim=[*pointers(("string", "list", "struct")), *verbatim],
    )


def _with_object_cut(text: pl.Series, pointers: Sequence[str], root: str) -> pl.DataFrame:
    """The parser gives the object at the root as compact text, and takes longer over a member than cutting it does."""
    layout = usual_layout(json_text.extract(sample_of(text), [root])[root])
    if layout is None:
        return json_text.extract(text, pointers)
    inner = {at.removeprefix(root): at for at in pointers if at.startswith(f"{root}/")}
    found = json_text.extract(text, [at for at in pointers if at not in inner.values()])
    objects = found[root].set(found[root].eq_missing("null"), None)
    return found.hstack(layout.extract(objects, list(inner)).drop(json_text.VALID).rename(inner))


def with_columns(rows: pl.DataFrame, columns: Mapping[str, SourceColumn], typed: Mapping[str, Typed]) -> pl.DataFrame:
    """The rows with their typed and standardised values, refused at the first column that was."""
    rows = rows.with_columns(each.values.alias(name) for name, each in typed.items())
    reasons = [(name, each.reasons) for name, each in typed.items()]
    # Phones go last, since their region may be a country that is standardised too.
    standardised = [name for name in typed if columns[name].standardise]
    for name in sorted(standardised, key=lambda name: columns[name].standardise == "phone"):
        region = columns[name].phone_region
        regions = rows[region].cast(pl.String) if region and region in columns else None
        standard = standardise(rows[name], columns[name], regions)
        rows = rows.with_columns(standard.values.alias(name))
        reasons.append((name, standard.reasons))
    for name, found in reasons:
        if found is not None:
            rows = rows.with_columns(refuse(found.is_not_null(), found, name))
    return rows


def inspect_names(rows: pl.DataFrame, found: pl.DataFrame, fields: Fields) -> tuple[pl.DataFrame, set[str]]:
    """Refuse the rows that repeat a field, and name the fields that the contract lacks."""
    objects = found[fields.root]
    # Objects sort after all other values, and to compare reads less than `starts_with` does.
    has_fields = ((objects >= "{") & (found[_SIZE + fields.root] > len("{}"))).fill_null(False)
    rows = rows.with_columns(_has_fields=has_fields)
    for parent, names in fields.nested_members.items():
        inner = found[fields.root + json_text.pointer(parent[0])]
        # A name that is written once cannot be repeated, which spares nearly every row another parse.
        twice = [inner.str.count_matches(json.dumps(name, ensure_ascii=False), literal=True) > 1 for name in names]
        suspects = pl.select(pl.any_horizontal(twice)).to_series().fill_null(False)
        if suspects.any():
            repeats = json_text.repeats_any(inner.set(~suspects, None), json_text.pointer(*parent[1:]), names)
            rows = rows.with_columns(refuse(repeats, "repeated_field"))
    others = (has_fields & ~found.select(fields.has_no_other_member).to_series()).arg_true()
    if others.is_empty():
        return rows, set()
    shapes = json_text.field_names(objects[others], "")
    distinct = {shape: json.loads(shape) for shape in shapes.drop_nulls().unique()}
    if repeating := [shape for shape, names in distinct.items() if len(set(names)) < len(names)]:
        where = pl.repeat(False, rows.height, eager=True).scatter(others, shapes.is_in(repeating))
        rows = rows.with_columns(refuse(where, "repeated_field"))
    return rows, {name for names in distinct.values() for name in names} - fields.members.keys()
