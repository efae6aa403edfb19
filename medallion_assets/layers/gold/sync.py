"""Bringing a data product up to date: build every table, audit them all, then publish one release."""

from collections.abc import Collection, Mapping
from contextlib import ExitStack

from medallion_assets.contract.model_tables import ModelTable, Product
from medallion_assets.contract.spec import Day
from medallion_assets.lake import gold_database, releases
from medallion_assets.lake.releases import Candidate, Release
from medallion_assets.layers.audit import Audit
from medallion_assets.layers.declared_checks import State, run_declared_checks
from medallion_assets.layers.derived.build import Build
from medallion_assets.layers.outcome import Outcome
from medallion_assets.layers.workspace import Workspace

# Without a limit in the contract, losing half the rows or doubling them warns. Small tables swing too much to tell.
_WARNING_DROP, _WARNING_GROWTH, _WARNING_MIN_GROWTH_ROWS = 0.5, 1.0, 100


def sync_product(
    workspace: Workspace, product: Product, rebuild: Mapping[str, Collection[Day]] | None = None
) -> Outcome:
    """`rebuild` names days of tables to build again though their input has not changed."""
    lake, project, rebuild = workspace.lake, workspace.project, rebuild or {}
    with lake.lock(f"product.{product.name}"), ExitStack() as stack:
        releases.finish(lake, product)
        previous = releases.latest(lake).get(product.name)
        tables = {model.name: stack.enter_context(lake.writing(model.spec)) for model in product.tables}
        # One state of each input serves every model and check, however the input moves on meanwhile.
        read = {name for model in product.tables for name in _tables_read(workspace, model)}
        states = {name: State(tables.get(name) or workspace.table(name)) for name in read | tables.keys()}
        audits = {model.name: Audit(lake, model.spec) for model in product.tables}

        changed: dict[str, set[Day]] = {}
        failed: set[str] = set()
        for model in product.tables:
            audit = audits[model.name]
            if failed.isdisjoint(each.table for each in model.contract.inputs.values()):
                build = Build(lake, model, tables[model.name], states, audit)
                states[model.name] = build.run(rebuild.get(model.name, ()))
                changed[model.name] = build.changed_days
            if audit.blocked or model.name not in changed:
                failed.add(model.name)
        for model in product.tables:
            if failed.isdisjoint(seen := {model.name, *_tables_read(workspace, model)}):
                audit, short_names = (
                    audits[model.name],
                    {name: each.table for name, each in model.contract.inputs.items()},
                )
                if states[model.name].candidate:
                    _check_row_count(audit, model, states[model.name].view.rows, previous)
                run_declared_checks(
                    audit,
                    model.contract,
                    {name: states[name] for name in seen},
                    short_names,
                    rebuild.get(model.name, ()),
                )

        outcome, blocked = Outcome([]), any(audit.blocked for audit in audits.values())
        if not blocked and (any(states[name].candidate for name in tables) or _contract_moved(product, previous)):
            candidates = [_candidate(model, states[model.name]) for model in product.tables]
            outcome.release = releases.publish(lake, product, candidates).id
            tables = {name: workspace.table(name) for name in tables}
        outcome.tables = [
            audits[name].close(table, () if blocked else changed[name], complete=not blocked)
            for name, table in tables.items()
        ]
    gold_database.refresh(
        lake, project.paths.gold_database, [each.name for each in project.products], workspace.connect_duckdb
    )
    return outcome


def _tables_read(workspace: Workspace, model: ModelTable) -> set[str]:
    return {read.table for read in model.contract.inputs.values()} | workspace.project.tables_read_by_checks(
        model.contract
    )


def _contract_moved(product: Product, previous: Release | None) -> bool:
    names = {model.name for model in product.tables}
    return previous is None or (previous.version, set(previous.tables)) != (product.contract.version, names)


def _candidate(model: ModelTable, state: State) -> Candidate:
    return Candidate(state.table, state.view, state.progress if state.candidate else None, model.recipe.digest)


def _check_row_count(audit: Audit, model: ModelTable, rows: int, previous: Release | None) -> None:
    audit.ran("row_count")
    before = previous.tables[model.name].rows if previous and model.name in previous.tables else 0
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
