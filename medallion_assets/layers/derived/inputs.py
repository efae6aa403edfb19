"""What a change to a model's inputs rebuilds, and what the model is given for that."""

import datetime as dt
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import polars as pl

from medallion_assets.contract.days import Day, date_of, in_order, is_one_of, region_of
from medallion_assets.contract.model_tables import ModelTable
from medallion_assets.contract.plan.needs import Plan
from medallion_assets.lake.diff import changed_values
from medallion_assets.lake.horizon import below
from medallion_assets.lake.progress import Mark
from medallion_assets.lake.table import Table
from medallion_assets.lake.view import View
from medallion_assets.layers.derived.planning import plan_of
from medallion_assets.layers.derived.progress import ModelProgress
from medallion_assets.layers.derived.reach import Reach
from medallion_assets.layers.derived.runner import Stored
from medallion_assets.layers.derived.selection import Selection, is_unique
from medallion_assets.runtime.declared_checks import State

GROUP_ROWS = 1_000_000
# What an enriched row takes over from the Silver row that it stems from.
PROOF = ["_batch", "_ordinal", "_raw_sha256", "_splitter"]
_DAY = dt.timedelta(days=1)


class Inputs:
    """A model's inputs, each in one state for the whole step."""

    def __init__(
        self,
        model: ModelTable,
        states: Mapping[str, State],
        built: ModelProgress | None = None,
        plan: Plan | None = None,
    ) -> None:
        """`built` is the progress of the model's own table."""
        self._model, self._built = model, built
        self.states = {name: states[table] for name, table in model.short_names.items()}
        specs = {state.table.spec.name: state.table.spec for state in self.states.values()}
        self.plan = plan_of(model, specs, built) if plan is None else plan

    @classmethod
    def stored(cls, model: ModelTable, table: Callable[[str], Table], built: ModelProgress | None = None) -> "Inputs":
        return cls(model, {name: State(table(name)) for name in model.short_names.values()}, built)

    def by(self, plan: Plan) -> "Inputs":
        return Inputs(self._model, {state.table.spec.name: state for state in self.states.values()}, self._built, plan)

    @cached_property
    def reach(self) -> Reach:
        return Reach(self.plan, self._model.spec, {name: state.view for name, state in self.states.items()})

    @property
    def rows(self) -> int:
        return sum({state.table.spec.name: state.view.rows for state in self.states.values()}.values())

    @cached_property
    def horizon(self) -> dt.date | None:
        """The first day that can still be built. Earlier ones stay as they are, or stay removed."""
        own = self._built.kept_from if self._built else None
        return max(filter(None, (self.input_horizon, own)), default=None)

    def buildable(self, days: Collection[Day]) -> set[Day]:
        return set(days) - below(self.horizon, days)

    @cached_property
    def input_horizon(self) -> dt.date | None:
        """The first day of which `retain_rows` has left all the input."""
        firsts = []
        for name, state in self.states.items():
            if (first := state.progress.kept_from) and self._model.spec.partition:
                firsts.append(first + dt.timedelta(self._model.contract.inputs[name].lookback))
                if self.plan.is_daily:
                    reached = self.reach.of_days(name, [first - _DAY])
                    firsts += [date + _DAY for day in reached if (date := date_of(day))]
        return max(firsts, default=None)

    def all_days(self) -> set[Day]:
        """Those that the inputs have rows for, as far as the plan tells."""
        if self.plan.is_daily:
            days = self.reach.all_days()
        else:
            days = self._model.spec.own_days({day for state in self.states.values() for day in state.view.by_day()})
        return days - below(self.input_horizon, days)

    def stale_days(self, seen: Mapping[str, Mark]) -> set[Day] | None:
        """The days that changes since those marks rebuild. None for the whole table."""
        changed = self._changed(seen)
        if changed is None or (changed and not self.plan.is_daily):
            return None
        stale: set[Day] = set()
        for name, (since, days) in changed.items():
            stale |= self.reach.of_days(name, days)
            if self.looked_up_by(name):
                if (rows := self._changed_rows(name, since)) is None:
                    return None
                stale |= self.reach.days_of_rows(name, rows)
        return stale

    def stale_keys(self, seen: Mapping[str, Mark]) -> pl.DataFrame | None:
        """The same for a plan that goes by a key."""
        assert self.plan.key
        kind = self._model.spec.schema[self.plan.key]
        found = [pl.Series(dtype=kind)]
        if (changed := self._changed(seen)) is None:
            return None
        for name, (since, _) in changed.items():
            if (rows := self._changed_rows(name, since)) is None:
                return None
            found += [keys.cast(kind) for keys in self.reach.keys_of_rows(name, rows)]
        keys = pl.concat(found).unique()
        # So many would fill the memory, and hardly save time.
        return keys.to_frame(self.plan.key) if len(keys) <= GROUP_ROWS else None

    def changed_per(self, seen: Mapping[str, Mark]) -> pl.DataFrame | None:
        """The values of a claimed `per` that changes since those marks touch. None if whole days must be built."""
        per, found = self._model.contract.per, {}
        if not per or (changed := self._changed(seen)) is None:
            return None
        for name, (since, _) in changed.items():
            state = self.states[name]
            if (table := state.table.spec.name) not in found:
                # Telling a large change apart would cost more than building its days.
                if not self._has_per(name) or (values := state.changed_values(since, per, GROUP_ROWS)) is None:
                    return None
                found[table] = values
        return pl.concat(found.values()).unique() if found else None

    def looked_up_by(self, name: str) -> list[str]:
        """The columns by which rows of an input are found, other than as whole partitions."""
        return sorted({need.column for need in self.plan.needs_of(name) if not need.by_partition})

    def groups(self, days: Collection[Day], runs: int = 1) -> Iterator[list[Day]]:
        """Runs of days whose input fits in memory together. Shorter ones, for a model that `runs` several times."""
        sizes = {name: state.view.rows_by_day() for name, state in self.states.items()}
        sliced = {need.input for need in self.plan.needs if not (need.anchors or need.by_partition)}
        share = sum(self.states[name].view.rows for name in sliced) // max(len(self.all_days()), 1) if sliced else 0
        group: list[Day] = []
        read: dict[tuple[str, Day], int] = {}
        rows = 0
        # Region by region, so that neighbouring days share what is read.
        for day in sorted(in_order(days), key=lambda day: region_of(day) or ""):
            parts = {(name, each): sizes[name][each] for name in sizes for each in self.reach.window(name, [day])}
            more = share + sum(size for part, size in parts.items() if part not in read)
            if group and more and (rows + more) * runs > GROUP_ROWS:
                yield group
                group, read, rows, more = [], {}, 0, share + sum(parts.values())
            group.append(day)
            read |= parts
            rows += more
        if group:
            yield group

    def whole(self, names: Iterable[str] | None = None) -> dict[str, pl.DataFrame | Stored]:
        """All of these inputs, or of every one."""
        given: dict[str, pl.DataFrame | Stored] = dict(self._model.constants)
        can_stay_stored = self._model.code.is_sql and not self._model.is_enriched
        for name in self.states if names is None else names:
            view = self.states[name].view
            if can_stay_stored and view.rows > GROUP_ROWS:
                given[name] = Stored(view, self.columns(name))
            else:
                given[name] = Selection(view).scan().select(self.columns(name)).collect()
        return given

    def selections(self, days: Collection[Day] | None, values: pl.DataFrame | None) -> dict[str, Selection]:
        """For these days, these values of the plan's key, or these values of a claimed `per` on these days."""
        if days is None:
            assert values is not None
            return self.reach.selections(values.to_series())
        if values is None:
            return self.reach.selections(days)
        return self.reach.selections(days, pl.all_horizontal(is_one_of(pl.col(each.name), each) for each in values))

    def read_for(self, name: str, row: Mapping[str, Any], day: Day) -> tuple[View, pl.Expr] | None:
        """The files of an input that one of the model's rows is built from, and which of their rows. None for all."""
        if self.plan.is_whole or name in self.plan.whole:
            return None
        if key := self.plan.key:
            found = self.reach.selections(pl.Series(key, [row[key]], self._model.spec.schema[key]))[name]
        else:
            found = self.reach.selections([day])[name]
        return found.view, pl.lit(True) if found.where is None else found.where

    def read(self, selections: Mapping[str, Selection]) -> dict[str, pl.DataFrame]:
        scans = [selection.scan().select(self.columns(name)) for name, selection in selections.items()]
        return dict(zip(selections, pl.collect_all(scans), strict=True))

    def columns(self, name: str) -> list[str]:
        """Those that are read: what the model uses, and what tells where an enriched row comes from."""
        model, spec, names = self._model, self.states[name].table.spec, self.plan.names
        visible = model.visible_columns(spec, name)
        if names is not None:
            kept = {*spec.key, *spec.partition_columns, *model.contract.columns} if model.is_enriched else set()
            visible = [column for column in visible if column.lower() in names or column in kept] or visible[:1]
        # A row can stem only from an input whose key the model sees, or from the first.
        is_narrowed = bool(model.contract.inputs[name].columns)
        may_be_origin = name == next(iter(self.states)) or not is_narrowed or set(spec.key) <= set(visible)
        proof = PROOF if may_be_origin else PROOF[:1]
        return list(dict.fromkeys([*visible, *(c for c in proof if c in spec.by_name and model.is_enriched)]))

    def _changed(self, seen: Mapping[str, Mark]) -> dict[str, tuple[Mark, set[Day]]] | None:
        """The inputs that the model reads and that have changed, with their days. None if a slice needs all of one."""
        changed = {}
        for name, state in self.states.items():
            since = seen.get(state.table.spec.name)
            days = state.days_changed(since)
            if since is None or days is None or (days and (self.plan.is_whole or name in self.plan.whole)):
                return None
            if days and self.plan.needs_of(name):
                changed[name] = (since, days)
        return changed

    def _changed_rows(self, name: str, since: Mark) -> pl.DataFrame | None:
        """As they were and as they are. For an enriched row, another record is a change too."""
        state = self.states[name]
        proof = [each for each in PROOF if each in state.table.spec.by_name and self._model.is_enriched]
        columns = list(dict.fromkeys([*self.looked_up_by(name), *proof]))
        # A column that the model is not given cannot change its rows.
        read = () if self._model.is_enriched else self.columns(name)
        # Where each of its rows is a slice of its own, one too many costs less than telling which have changed.
        need, *others = self.plan.needs
        all_marked = not (others or need.steps or self._model.is_enriched) and is_unique(state.table.spec, need.column)
        if state.was_held:
            return None
        return changed_values(state.table, state.view, since, columns, read=read, all_marked=all_marked)

    def _has_per(self, name: str) -> bool:
        """A joined row's own values are those of the rows that it joins only if it joins on them."""
        theirs, ours = self.states[name].table.spec.schema, self._model.spec.schema
        read = self._model.contract.inputs[name]
        return all(
            theirs.get(column) == ours[column] and (read.by == "partition" or column in read.join_columns)
            for column in self._model.contract.per
        )
