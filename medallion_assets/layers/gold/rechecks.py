"""Showing from the changed rows alone that a check, which found no row before, still finds none.

Whatever that leaves in doubt is for a run over the whole tables, so only such a run ever reports a finding.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import duckdb
import polars as pl
import xxhash

from medallion_assets.contract.plan.needs import Plan
from medallion_assets.contract.table import Check
from medallion_assets.lake.diff import fingerprint, unmatched
from medallion_assets.lake.lake import Lake
from medallion_assets.lake.table import Table
from medallion_assets.lake.view import View
from medallion_assets.layers.derived.inputs import GROUP_ROWS
from medallion_assets.layers.derived.planning import planner_digest
from medallion_assets.layers.derived.reach import Reach
from medallion_assets.layers.gold.notes import PassedCheck
from medallion_assets.runtime import tasks
from medallion_assets.runtime.declared_checks import CheckQuery, State, columns_seen, query_check
from medallion_assets.runtime.outcome import TableOutcome
from medallion_assets.runtime.sql_purity import is_pure

# Over fewer rows, a whole run is as quick.
MIN_ROWS = 250_000


@dataclass(frozen=True)
class _Asked:
    query: CheckQuery
    noted: PassedCheck
    views: Mapping[str, View]


class Rechecks:
    def __init__(self, lake: Lake, passed: dict[str, PassedCheck], states: Mapping[str, State]) -> None:
        self._lake, self._passed, self._states = lake, passed, states
        self._asked: dict[str, _Asked] = {}

    def still_passes(self, query: CheckQuery) -> bool:
        views = {name: self._states[name].view for name in sorted(query.tables)}
        if sum(view.rows for view in views.values()) < MIN_ROWS:
            return False
        case, noted = _case_of(query, views), self._passed.get(query.id)
        if noted is None or noted.case != case:
            noted = self._passed[query.id] = _planned(query, views, case)
        self._asked[query.id] = _Asked(query, noted, views)
        plan = Plan.from_json(noted.plan)
        if plan.is_whole and not noted.is_row_by_row:
            return False
        before = {}
        for name in views:
            table = self._states[name].table.at(noted.snapshots.get(name, 0))
            if table is None or table.rebuild_needed:
                return False
            before[name] = table.view
        if noted.is_row_by_row:
            return tasks.one(self._lake, _added_rows_pass, query, before, views)
        return tasks.one(self._lake, _changed_keys_pass, query, plan, before, views)

    def note_passed(self, outcomes: Collection[TableOutcome]) -> None:
        """After the step. A check that saw other rows than were then committed says nothing of a snapshot."""
        stored: dict[str, Table] = {name: state.table for name, state in self._states.items()}
        stored |= {each.table.spec.name: each.table for each in outcomes}
        failed = {(each.table.spec.name, finding.check) for each in outcomes for finding in each.findings}
        for asked in self._asked.values():
            is_stored = all(view.paths == stored[name].view.paths for name, view in asked.views.items())
            if is_stored and (asked.query.table, asked.query.name) not in failed:
                asked.noted.snapshots = {name: stored[name].snapshot_id or 0 for name in asked.views}


def _case_of(query: CheckQuery, views: Mapping[str, View]) -> str:
    shapes = [(name, view.schema.fields, columns_seen(query.check, view.spec)) for name, view in views.items()]
    case = (planner_digest(), query.check, sorted(query.short_names.items()), shapes)
    return xxhash.xxh3_128_hexdigest(repr(case).encode())


def _planned(query: CheckQuery, views: Mapping[str, View], case: str) -> PassedCheck:
    from medallion_assets.contract.plan.check_plan import check_plan  # the SQL parser is slow to load

    specs = {name: view.spec for name, view in views.items()}
    empty = {name: spec.empty() for name, spec in specs.items()}
    empty |= {short: empty[name] for short, name in query.short_names.items()}
    # One that reads the clock may find old rows at fault.
    if not is_pure(query.check.sql, empty):
        is_row_by_row, plan = False, Plan()
    elif query.check.is_row_by_row:
        is_row_by_row, plan = True, Plan()
    else:
        columns = {name: columns_seen(query.check, spec) for name, spec in specs.items()}
        is_row_by_row, plan = check_plan(query.check.sql, specs, columns, query.short_names)
    return PassedCheck(case=case, is_row_by_row=is_row_by_row, plan=plan.to_json())


def _added_rows_pass(query: CheckQuery, before: Mapping[str, View], now: Mapping[str, View]) -> bool:
    return _finds_nothing(query, {name: view.rows_beyond(before[name]) for name, view in now.items()}, {})


def _changed_keys_pass(query: CheckQuery, plan: Plan, before: Mapping[str, View], now: Mapping[str, View]) -> bool:
    reach = Reach(plan, now[plan.needs[0].input].spec, now)  # only a plan by days asks for the spec
    columns = {name: _columns_used(query.check, plan, view) for name, view in now.items()}
    keys = []
    for name, view in now.items():
        if view.paths == before[name].paths or not (name in plan.whole or plan.needs_of(name)):
            continue
        old, new = before[name].rows_beyond(view), view.rows_beyond(before[name])
        if name in plan.whole or old.rows + new.rows > GROUP_ROWS:
            return False
        compared = [*columns[name], fingerprint(columns[name])]
        changed = unmatched(old.scan().select(compared), new.scan().select(compared)).collect()
        keys += [each.to_frame("key") for each in reach.keys_of_rows(name, changed) if len(each)]
    if not keys:
        return True
    frames = {}
    for name, selection in reach.selections(pl.concat(keys, how="vertical_relaxed")["key"].unique()).items():
        frames[name] = selection.scan().select(columns[name]).head(GROUP_ROWS + 1).collect()
        if frames[name].height > GROUP_ROWS:
            return False
    return _finds_nothing(query, now, frames)


def _columns_used(check: Check, plan: Plan, view: View) -> list[str]:
    seen = columns_seen(check, view.spec)
    return [name for name in seen if plan.names is None or name.lower() in plan.names] or seen[:1]


def _finds_nothing(query: CheckQuery, views: Mapping[str, View], frames: Mapping[str, pl.DataFrame]) -> bool:
    try:
        return query_check(query.name, query.check, views, query.short_names, frames).is_empty()
    except duckdb.Error:
        return False
