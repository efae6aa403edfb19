"""From a product's tables as their models give them to the tables that are published, while certified days stay."""

import datetime as dt
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import polars as pl

from medallion_assets.contract.days import Day, date_of, day_text, in_order, region_of
from medallion_assets.contract.model_tables import Product
from medallion_assets.contract.plan.needs import Need
from medallion_assets.lake.releases import Certification, MayRestate
from medallion_assets.lake.view import View
from medallion_assets.layers.derived import output
from medallion_assets.layers.derived.build import Build
from medallion_assets.layers.derived.progress import ModelProgress
from medallion_assets.layers.derived.selection import applied
from medallion_assets.layers.gold.holds import Held, days_that_differ, hold_back
from medallion_assets.layers.gold.moves import Record, as_before_moves, crossing_rows
from medallion_assets.runtime import tasks
from medallion_assets.runtime.audit import Audit
from medallion_assets.runtime.declared_checks import State
from medallion_assets.runtime.waiting import Doubt, wait
from medallion_assets.runtime.workspace import Workspace

MOVED = "moved_across_certified_day"


@dataclass
class Publishable:
    view: View
    progress: ModelProgress
    changed: set[Day]
    waiting: set[Day]  # certified days that the model would change
    restated: set[Day]  # certified days that `late_data: allow` lets change


class Holds:
    """Each table's open days are built from its inputs as they are published, so that a release agrees with itself."""

    def __init__(
        self,
        workspace: Workspace,
        product: Product,
        builds: Mapping[str, Build],
        states: Mapping[str, State],
        certifications: Mapping[str, Certification | None],
        may_restate: MayRestate,
    ) -> None:
        self._workspace, self._lake, self._product = workspace, workspace.lake, product
        self._builds, self._certifications, self._may_restate = builds, certifications, may_restate
        self._states = dict(states)  # as published, once that is known
        self._held_days: dict[str, set[Day]] = {}
        self._held_rows: dict[str, set[Record]] = {}
        self._unheld_moves: dict[str, Doubt] = {}
        self._open_periods: dict[tuple[str, dt.date], set[dt.date]] = {}

    def publishable(self) -> dict[str, Publishable]:
        """Without the tables that stay as they are stored."""
        try:
            self._hold_moved_rows()
            return {name: self._table(build) for name, build in self._builds.items() if not self._stays(build)}
        finally:
            for name in self._held_rows:
                self._states[name].table.discard()

    def _stays(self, build: Build) -> bool:
        for table in build.model.short_names.values():
            is_held = self._held_days.get(table) or table in self._held_rows
            if is_held or self._states[table].mark != build.before.inputs.get(table):
                return False
        return build.is_untouched

    def _is_open(self, build: Build, day: Day) -> bool:
        name = build.model.name
        certification = self._certifications[name]
        if certification is None or not certification.covers(day) or self._may_restate(name, day):
            return True
        span = certification.span(region_of(day))
        assert span
        if (name, span[1]) not in self._open_periods:
            self._open_periods[name, span[1]] = open_periods(self._builds, name, span[1])
        return date_of(day) in self._open_periods[name, span[1]]

    def _may_change(self, build: Build, day: Day) -> bool:
        before = build.before
        allows_late_data = self._product.contract.late_data == "allow" and before.model == build.model.recipe.digest
        return self._is_open(build, day) or (allows_late_data and day_text(day) not in before.held_for_code)

    def _hold_moved_rows(self) -> None:
        histories = {}
        for build in self._builds.values():
            if all(self._may_change(build, day) for day in build.changed_days):
                continue
            for reader, name, table in self._outside_inputs(build):
                source = self._workspace.project.source_of.get(table)
                history = None
                if source and source.history and source.name == table:
                    history = histories[table] = self._workspace.table(source.history.name).view
                held = {record for each in self._builds.values() for record in each.before.held_rows.get(table, ())}
                crossing = crossing_rows(build, reader, name, history, held, partial(self._may_change, build))
                if crossing is None:
                    self._keep_doubt(build)
                elif crossing.rows.height and history:
                    self._held_rows.setdefault(table, set()).update(crossing.records)
                elif crossing.days:
                    self._unheld_moves[build.model.name] = _doubt(build, table, crossing.days)
        for table, records in self._held_rows.items():
            held_input = as_before_moves(self._states[table].table, histories[table], records)
            self._states[table], self._held_days[table] = held_input

    def _outside_inputs(self, build: Build) -> Iterator[tuple[Build, str, str]]:
        """Each one's reader, short name and table. Only a sibling that has days holds its moved rows itself."""
        readers = [build]
        for reader in readers:
            for name, table in reader.model.short_names.items():
                sibling = self._builds.get(table)
                if sibling is None:
                    yield reader, name, table
                elif not sibling.model.spec.partition and sibling not in readers:
                    readers.append(sibling)

    def _keep_doubt(self, build: Build) -> None:
        """The state that showed the move is no longer kept."""
        for finding in build.audit.before.findings:
            if finding.reason == MOVED:
                self._unheld_moves[build.model.name] = Doubt(MOVED, finding.message)

    def _table(self, build: Build) -> Publishable:
        name, before, published = build.model.name, build.before, build.table.view
        waiting = {day for day in build.changed_days if not self._may_change(build, day)}
        restated = {day for day in build.changed_days - waiting if not self._is_open(build, day)}
        held = self._from_published_inputs(build)
        if waiting:
            kept = tasks.one(self._lake, hold_back, build.table, held.view, waiting)
            # A table that has the moved rows themselves holds them by its own key.
            if kept.days == waiting and name in self._unheld_moves and not self._lake.overlay:
                wait(build.audit, self._unheld_moves[name])
            held = Held(kept.view, kept.days | held.days)
        if held.days - waiting:
            output.check_unique_key(build.audit, held.view, held.days - waiting)
        changed = held.view.days_with_other_files(published)

        progress = build.progress.model_copy()
        if held.days and progress.version == before.version:
            progress = progress.after_changing(held.days)
        progress.days = progress.days | dict.fromkeys(map(day_text, held.days), progress.version)
        progress.inputs = {each: self._states[each].mark for each in progress.inputs}
        progress.held = list(map(day_text, in_order(held.days)))
        same_model = before.model == progress.model
        progress.held_for_code = [day for day in progress.held if not same_model or day in before.held_for_code]
        with_held_rows = [each for each in progress.inputs if each in self._held_rows]
        progress.held_rows = {each: sorted(self._held_rows[each]) for each in with_held_rows}
        if not changed:
            progress.changed_at = before.changed_at
        self._states[name], self._held_days[name] = State(build.table, (held.view, progress)), held.days
        return Publishable(held.view, progress, changed, waiting, restated)

    def _from_published_inputs(self, build: Build) -> Held:
        model, reached = build.model, set[Day]()
        reads_others = False
        for name, table in model.short_names.items():
            if held := self._held_days.get(table):
                if build.inputs.plan.is_daily and build.inputs.plan.reads_by_partition(name):
                    reached |= {day for day in build.inputs.reach.of_days(name, held) if self._may_change(build, day)}
                else:
                    reads_others = True
        if not (reached or reads_others):
            return Held(build.view, set())
        again = Build(self._lake, model, build.table, self._states, Audit(self._lake, model.spec))
        # Rows that the contract refuses are not published, and the last good ones stay.
        view = again.only(None if reads_others else reached) or build.table.view
        if reads_others:
            reached = {day for day in (*view.by_day(), *build.view.by_day()) if self._may_change(build, day)}
        days = tasks.one(self._lake, days_that_differ, view, build.view, reached)
        return Held(build.view.with_days_of(view, days), days)


def _doubt(build: Build, table: str, days: set[Day]) -> Doubt:
    dates = sorted(filter(None, map(date_of, days)))
    return Doubt(
        MOVED,
        f"rows of {table} have moved between a certified day and an open one, and would count twice or not at all. "
        f"To review the restatement: `medallion replay start {build.model.name} --from {dates[0]} --to {dates[-1]}`",
    )


def open_periods(builds: Mapping[str, Build], name: str, last_certified: dt.date) -> set[dt.date]:
    """Partitions that stand for a week, a month or a year stay open until the last of their days is certified.

    They are those that have both that day and the next, or that follow a sibling's open period.
    """
    inputs, found = builds[name].inputs, set[dt.date]()
    if not inputs.plan.is_daily:
        return found
    for need in inputs.plan.needs:
        if need.anchors or not need.by_day or any(step.gives_several for step in need.steps):
            continue
        spec = inputs.states[need.input].table.spec
        kind = spec.schema[need.column]
        around = _own_dates(need, kind, {last_certified, last_certified + dt.timedelta(days=1)})
        if len(around) == 1:
            found |= around
        if need.by_partition and spec.name in builds:
            found |= _own_dates(need, kind, open_periods(builds, spec.name, last_certified))
    return found


def _own_dates(need: Need, kind: pl.DataType, dates: set[dt.date]) -> set[dt.date]:
    given = pl.Series(list(dates), dtype=pl.Date).cast(kind)
    return set(applied(need.steps, given)["v"])
