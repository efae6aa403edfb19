"""Holding a model's rows to its contract."""

from collections.abc import Collection
from functools import partial

import polars as pl

from medallion_assets.contract.days import Day, date_of, region_of, shifted
from medallion_assets.contract.model_tables import ModelTable
from medallion_assets.contract.pandera_schema import breaches, breaks_a_rule, row_schema
from medallion_assets.contract.regions import local_days
from medallion_assets.lake.view import View
from medallion_assets.layers import tasks
from medallion_assets.layers.audit import Audit
from medallion_assets.layers.conform import conform

# With no limit in the contract, losing half the rows or doubling them warns. Small tables grow too fast to tell.
_WARNING_DROP, _WARNING_GROWTH, _WARNING_MIN_GROWTH_ROWS = 0.5, 1.0, 100
_RULES = {
    "missing_value": "has no value",
    "value_not_allowed": "is not among its `values`",
    "below_min": "is below its `min`",
    "above_max": "is above its `max`",
    "unknown_region": "is not in contracts/regions.yaml",
}


def typed_rows(audit: Audit, model: ModelTable, made: pl.DataFrame) -> pl.DataFrame | None:
    """The rows in the contract's columns and types, or None if they have others."""
    columns = model.contract.columns
    # `select *` brings along the engine's own columns, which are not the model's doing.
    extra = [name for name in made.columns if name not in columns and not name.startswith("_")]
    given = {name: column.parsed_type for name, column in columns.items() if not column.local_day_of}
    rows, mismatches = conform(made, given)
    if extra:
        audit.fail("schema", f"the model gives {', '.join(extra)}, which the contract lacks", columns=extra)
    for mismatch in mismatches:
        if mismatch.rows is None:
            audit.fail("schema", mismatch.message, columns=[mismatch.column])
        else:
            audit.offend("schema", mismatch.message, rows.filter(mismatch.rows), [mismatch.column])
    return None if extra or mismatches else rows.with_columns(local_days(model.contract)).select(list(columns))


def rows_of_day(audit: Audit, model: ModelTable, rows: pl.DataFrame, day: Day) -> pl.DataFrame:
    """A model that sees other days or regions also gives rows for them, from part of their input. Those are dropped."""
    spec, reach = model.spec, max(max(read.lookback, read.lookahead) for read in model.day_inputs.values())
    own = rows.select(spec.on_days([day])).to_series()
    if own.all():
        return rows
    near = spec.on_days(spec.own_days(shifted([date_of(day)], -reach, reach)))
    place = {"_day": pl.lit(date_of(day), pl.Date), **({"_in_region": pl.lit(region_of(day))} if spec.region else {})}
    outside = " or ".join(spec.partition_columns)
    strays = rows.filter(~near).with_columns(**place)
    audit.offend("schema", f"the model gives rows whose {outside} is outside the day being built", strays)
    return rows.filter(own)


def check_rules(audit: Audit, model: ModelTable, rows: pl.DataFrame) -> None:
    if (rows := rows.filter(breaks_a_rule(model.contract))).is_empty():
        return
    broken = breaches(row_schema(model.contract), rows)
    for (column, reason), found in broken.partition_by("column", "reason", as_dict=True).items():
        audit.offend("schema", f"{column} {_RULES[reason]}", rows[found["row"]], [column])


def check_unique_key(audit: Audit, table: View, days: Collection[Day]) -> None:
    """The keys of these days, against the whole candidate table."""
    audit.ran("unique_key", days=days)
    parts = table.on_days(days).in_parts(2_000_000)
    tasks.all_of(audit.lake, partial(_check_keys_of, audit, table), parts, threads=1)


def _check_keys_of(audit: Audit, table: View, part: View) -> None:
    spec, key = table.spec, list(table.spec.key)
    # A key that holds the partition can repeat only within its day.
    if spec.partition in key:
        rivals = table.on_days({*part.by_day()} if spec.region in key else {*map(date_of, part.by_day())}).scan()
    else:
        rivals = table.matching(part.read(key))
    stored = rivals.select(*key, *spec.day_columns).collect()
    if stored.n_unique(key) < stored.height:
        audit.offend("unique_key", "rows share a key", stored.filter(pl.len().over(key) > 1))


def check_row_count(audit: Audit, model: ModelTable, rows: int, before: int) -> None:
    audit.ran("row_count")
    if not before:
        return
    change, limit = (rows - before) / before, model.contract.max_row_change
    if limit is None:
        too_far = change <= -_WARNING_DROP or (change > _WARNING_GROWTH and rows >= _WARNING_MIN_GROWTH_ROWS)
    else:
        too_far = abs(change) > limit
    if too_far:
        allowed = "" if limit is None else f", and max_row_change is {limit * 100:g}%"
        audit.fail("row_count", f"the table goes from {before:,} rows to {rows:,} ({change:+.0%}){allowed}")
