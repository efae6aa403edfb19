"""A table's sums before and after a replay."""

import math
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import duckdb

from medallion_assets.contract.days import region_of
from medallion_assets.contract.spec import StoredColumn, TableSpec
from medallion_assets.lake.view import View, day_of
from medallion_assets.operations.replay.model import TableDiff
from medallion_resources.duck import identifier

ROWS = "(rows)"
_CURRENCY = "currency"
_MAX_GROUPS = 200


def note_totals(
    connection: duckdb.DuckDBPyConnection,
    diff: TableDiff,
    spec: TableSpec,
    views: tuple[View, View],
    old: Mapping[str, StoredColumn | None],
    region: str | None,
) -> None:
    """Regions, and the values of a column `currency`, are summed apart."""
    measures = [
        c.name
        for c in spec.columns
        if c.type.is_number and c.name not in spec.key and not (c.private or c.name[0] == "_" or c.name.endswith("_id"))
    ]
    apart = [name for name in (spec.region, _CURRENCY) if name and old.get(name) and not spec.by_name[name].private]
    sums: list[dict[tuple[Any, ...], list[Any]]] = []
    for view, columns in zip(views, (old, spec.by_name), strict=True):
        stored = [columns[name] for name in measures]
        totals = ["count(*)", *map(_total, stored)]
        if region:
            view = view.where(lambda file: region_of(day_of(file)) in (None, region))
        day = f"{identifier(view.spec.partition)}::date" if view.spec.partition else "null::date"
        group = ", ".join(identifier(c.name) for name in apart if (c := columns[name])) or "''"
        placed = f"select *, {day} as _day, concat_ws(', ', {group}) as _group from ({view.sql()})"
        query = (
            f"select _group, grouping(_day), _day, {', '.join(totals)} from ({placed}) group by _group, rollup (_day)"
        )
        sums.append({tuple(row[:3]): list(row[3:]) for row in connection.sql(query).fetchall()})
    groups = sorted({group for side in sums for group, _, _ in side})[:_MAX_GROUPS] or [""]
    nothing = [0, *[None] * len(measures)]
    named = len(groups) > 1 or bool(region and spec.region)
    for group in groups:
        days = sorted({day for side in sums for each, _, day in side if day and each == group})
        for place, measure in enumerate([ROWS, *measures]):
            name = f"{measure} ({group})" if named else measure
            before, after = (side.get((group, 1, None), nothing)[place] for side in sums)
            if place or named:
                diff.totals[name] = (None if before is None else str(before), None if after is None else str(after))
            then, now = ([_plottable(side.get((group, 0, day), nothing)[place]) for day in days] for side in sums)
            diff.daily[name] = {str(day): pair for day, pair in zip(days, zip(then, now, strict=True), strict=True)}


def _total(column: StoredColumn | None) -> str:
    if column is None or not column.type.is_number:
        return "null"
    # A sum of floats depends on its order in the last places.
    return (
        f"round(sum({identifier(column.name)}), 6)"
        if column.type.polars.is_float()
        else f"sum({identifier(column.name)})"
    )


def _plottable(total: Decimal | float | None) -> float:
    return float(total) if total is not None and math.isfinite(total) else 0
