"""Rows that format 1 built, a day at a time. They may not be what the query gives, and that may have been meant."""

import polars as pl

from medallion_assets.contract.days import day_text, in_order, parse_day
from medallion_assets.contract.model_tables import ModelTable
from medallion_assets.contract.plan.choice import claimed_plan
from medallion_assets.lake.changes import differing_rows
from medallion_assets.lake.lake import Lake
from medallion_assets.lake.table import Table
from medallion_assets.layers.audit import Audit, key_texts
from medallion_assets.layers.declared_checks import State
from medallion_assets.layers.derived.inputs import Inputs, below
from medallion_assets.layers.derived.progress import ModelProgress
from medallion_assets.layers.derived.slices import ModelRows
from medallion_assets.layers.waiting import Doubt

REASON = "differs_from_query"
_SHOWN = 3


def is_unchecked(lake: Lake, model: ModelTable, table: Table) -> bool:
    progress = table.progress_as(ModelProgress)
    if progress.equals_query or progress.model != model.recipe.digest or not model.day_inputs:
        return False
    return lake.store.read(_note(table)) != _state(table).encode()


def note_as_checked(lake: Lake, table: Table) -> None:
    """So that a table that agrees needs no commit. If the note is lost, it is compared again."""
    lake.store.write(_note(table), _state(table))


def difference(rows: ModelRows, table: Table, inputs: Inputs) -> Doubt | None:
    """Between the stored rows and one run over the inputs that they were built from."""
    model, spec, progress = rows.model, rows.model.spec, table.progress_as(ModelProgress)
    columns = list(model.contract.columns)
    specs = {name: state.table.spec for name, state in inputs.states.items()}
    claimed = Inputs(model, _as_read(inputs, progress), claimed_plan(model, specs))
    audit = Audit(rows.lake, spec)
    parts = list(rows.in_parts(claimed.whole(), audit))
    if any(part is None for part in parts):
        return _doubt(model, "its query, run over the whole inputs, breaks the contract")
    made = pl.concat(part.select(columns) for part in parts if part is not None)
    days = {*spec.days_in(made), *table.view.by_day()}
    days -= below(claimed.horizon_with(progress.kept_from), days) | set(map(parse_day, progress.held))
    stored = table.view.on_days(days).read(columns)
    # Where an input's state is no longer kept, the days that it has changed since are built as they were before.
    stale = claimed.stale_days(progress.inputs)
    stale = days if stale is None else stale & days
    by_day = [
        rows.of(
            claimed.whole(claimed.plan.whole) | claimed.read(claimed.selections([day], None)),
            audit,
            spec.on_days([day]),
        )
        for day in stale
    ]
    stored = pl.concat([stored.filter(~spec.on_days(stale)), *(p.select(columns) for p in by_day if p is not None)])
    differing = differing_rows(stored, made.filter(spec.on_days(days)), spec.key)
    if differing.is_empty():
        return None
    dates = [day_text(day) for day in in_order(spec.days_in(differing))]
    more = f" and {len(dates) - _SHOWN} more" if len(dates) > _SHOWN else ""
    varying = differing.group_by(spec.key).agg(pl.all().n_unique() > 1)
    names = [name for name in columns if name not in spec.key and varying[name].any()]
    what = f"values of {', '.join(names)}" if names else "rows"
    keys = "; ".join(key_texts(spec, differing, _SHOWN))
    return _doubt(
        model,
        f"over the whole inputs its query gives other {what} for {varying.height:,} of its keys ({keys}), "
        f"on {', '.join(dates[:_SHOWN])}{more}",
    )


def _doubt(model: ModelTable, what: str) -> Doubt:
    return Doubt(
        REASON,
        f"it was built one day at a time, and {what}. `medallion verify {model.name}` lists them. To take the query's "
        f'rows, use `medallion confirm {model.name} --by NAME`. If it meant "for each day", write that into '
        f"{model.code.reference}, as with `partition by` or `group by` the day",
        about=model.recipe.digest,
    )


def _as_read(inputs: Inputs, progress: ModelProgress) -> dict[str, State]:
    states = {}
    for state in inputs.states.values():
        mark = progress.inputs.get(state.table.spec.name)
        then = None
        if mark and mark != state.mark and mark.uuid == state.table.uuid and not state.was_held:
            then = state.table.at_version(mark.version)
        states[state.table.spec.name] = State(then) if then else state
    return states


def _note(table: Table) -> str:
    return f"state/equals-query/{table.spec.name}"


def _state(table: Table) -> str:
    return f"{table.uuid} {table.snapshot_id}"
