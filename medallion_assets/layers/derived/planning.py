"""The plan that a model is built by."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
import xxhash

from medallion_assets.contract.code import VERSIONS
from medallion_assets.contract.model_tables import ModelTable
from medallion_assets.contract.plan import needs
from medallion_assets.contract.plan.choice import best_plan, claimed_plan, whole_plan
from medallion_assets.contract.plan.needs import Plan
from medallion_assets.contract.plan.relations import Cause
from medallion_assets.contract.spec import TableSpec
from medallion_assets.layers.derived.progress import ModelProgress

_FALSE_CLAIM = Cause("a test that showed its `by`, `lookback`, `lookahead` or `per` to be false")
_known: dict[str, Plan] = {}


def plan_of(model: ModelTable, tables: Mapping[str, TableSpec], built: ModelProgress | None = None) -> Plan:
    """A select's comes from its tree alone. A Polars function's is what it claims, proven if that can be.

    The progress of its table, `built`, knows whether those claims have failed their test.
    """
    if built and built.false_claim == model.recipe.digest:
        return whole_plan(model, _FALSE_CLAIM)
    inputs = {name: tables[table] for name, table in model.short_names.items()}
    case = _case_of(model, inputs)
    if case not in _known:
        noted = dict(built.plan or {}) if built else {}
        _known[case] = Plan.from_json(noted) if noted.pop("case", None) == case else _planned(model, inputs)
    return _known[case]


def noted_plan(model: ModelTable, tables: Mapping[str, TableSpec], built: ModelProgress) -> dict[str, Any] | None:
    """For a select's progress. The next run is spared loading the SQL parser, which takes longer than a small build."""
    if not model.code.is_sql:
        return None
    inputs = {name: tables[table] for name, table in model.short_names.items()}
    return plan_of(model, tables, built).to_json() | {"case": _case_of(model, inputs)}


def _case_of(model: ModelTable, inputs: Mapping[str, TableSpec]) -> str:
    """A digest of all that a plan follows from."""
    shapes = [
        (spec.columns, spec.partition_columns, spec.storage.retain_rows) for spec in (model.spec, *inputs.values())
    ]
    case = (planner_digest(), model.recipe.digest, model.is_enriched, model.sources, shapes)
    return xxhash.xxh3_128_hexdigest(repr(case).encode())


@cache
def planner_digest() -> str:
    files = sorted(Path(needs.__file__).parent.glob("*.py"))
    return duckdb.__version__ + xxhash.xxh3_128_hexdigest(b"".join(file.read_bytes() for file in files))


def _planned(model: ModelTable, inputs: Mapping[str, TableSpec]) -> Plan:
    if model.code.is_sql:
        from medallion_assets.contract.plan.sql_plan import sql_plan

        return sql_plan(model, inputs)
    if model.code.reference == VERSIONS:
        return whole_plan(model, Cause("`effective_dated`"))
    if not model.day_inputs:
        return whole_plan(model, Cause("its being Python with no input `by: partition`"))
    from medallion_assets.layers.derived.polars_query import polars_query

    claimed = claimed_plan(model, inputs)
    if not model.contract.per and (query := polars_query(model, inputs)):
        proven = best_plan(model, query, inputs)
        by_day = {name for name in inputs if proven.is_daily and proven.reads_by_partition(name)}
        is_as_good = by_day >= model.day_inputs.keys() and proven.whole.keys() <= claimed.whole.keys()
        if is_as_good and proven.has_only_days_of_inputs:
            return proven
    return claimed
