"""What a model's table has yet to take in, and building its candidate state."""

import datetime as dt
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cached_property, partial

import polars as pl

from medallion_assets.contract.days import Day, date_of, day_text, in_order, parse_day
from medallion_assets.contract.model_tables import ModelTable
from medallion_assets.contract.plan.choice import whole_plan
from medallion_assets.contract.plan.relations import Cause
from medallion_assets.contract.project import Project
from medallion_assets.lake.horizon import below
from medallion_assets.lake.lake import Lake
from medallion_assets.lake.progress import Mark
from medallion_assets.lake.table import Table
from medallion_assets.lake.view import View
from medallion_assets.layers.derived import claims, output, upgrade
from medallion_assets.layers.derived.inputs import Inputs
from medallion_assets.layers.derived.planning import noted_plan
from medallion_assets.layers.derived.progress import ModelProgress
from medallion_assets.layers.derived.replacing import Built, Replacer
from medallion_assets.layers.derived.slices import ModelRows, SliceBuilder
from medallion_assets.runtime import tasks
from medallion_assets.runtime.audit import Audit
from medallion_assets.runtime.declared_checks import State
from medallion_assets.runtime.pending import Pending, earliest
from medallion_assets.runtime.waiting import is_confirmed, wait
from medallion_resources.errors import MedallionError

# Over large inputs, a claim is tested when a day is added, and otherwise once in so many changes.
_TESTED_EVERY = 8


def tables_read(project: Project, model: ModelTable) -> set[str]:
    """By the model or by its checks."""
    return {*model.short_names.values(), *project.tables_read_by_checks(model.contract)}


def is_outdated(lake: Lake, model: ModelTable, table: Table) -> bool:
    """Whether the model, its rules, its columns or the lake format have changed since the table was built."""
    is_same = table.progress_as(ModelProgress).is_built_by(model) and table.follows_contract
    return not is_same or upgrade.is_unchecked(lake, model, table)


def unread_inputs(table: Table, marks: Mapping[str, Mark]) -> list[str]:
    """Of the inputs, which have come as far as these marks."""
    seen = table.progress().inputs
    return [name for name in sorted(marks) if seen.get(name) != marks[name]]


def pending_inputs(model: ModelTable, table_of: Callable[[str], Table]) -> Pending:
    """An input that has never had a row is not waited for."""
    table, marks = table_of(model.name), {name: table_of(name).mark for name in model.short_names.values()}
    unread = [name for name in unread_inputs(table, marks) if marks[name].version]
    items = tuple(f"{name} {marks[name].uuid} {marks[name].version}" for name in unread)
    since = earliest(_first_unread_change(table_of(name), table) for name in unread)
    return Pending(len(items), "inputs", since, items)


def _first_unread_change(changed: Table, reader: Table) -> dt.datetime | None:
    seen = reader.progress().inputs.get(changed.spec.name)
    version = seen.version if seen and seen.uuid == changed.uuid else 0
    first = changed.progress()
    for entry in reversed(changed.stored.metadata.snapshot_log):
        if first.version <= version + 1:
            break
        if (then := changed.at(entry.snapshot_id)) and (progress := then.progress()).version > version:
            first = progress
    # Where that change's snapshot was thinned out, it came after the reader's last commit: err towards lag.
    return first.changed_at if first.version <= version + 1 else earliest([first.changed_at, reader.committed_at])


class Build:
    """However the work is sliced, the rows are those that one run over the whole inputs gives."""

    def __init__(self, lake: Lake, model: ModelTable, table: Table, states: Mapping[str, State], audit: Audit) -> None:
        self.lake, self.model, self.table, self.audit = lake, model, table, audit
        self.before = self.progress = table.progress_as(ModelProgress)
        self.changed_days: set[Day] = set()
        self.notes: list[str] = []
        self.rows = ModelRows(lake, model)
        self._states = dict(states)
        self._false_claim = self.before.false_claim
        self._checks_keys = True
        self._settled: set[str] = set()
        self._now = dt.datetime.now(dt.UTC)

    @cached_property
    def inputs(self) -> Inputs:
        return Inputs(self.model, self._states, self.before)

    @cached_property
    def view(self) -> View:
        return self.table.view

    @property
    def is_behind(self) -> bool:
        return is_outdated(self.lake, self.model, self.table) or bool(unread_inputs(self.table, self._marks))

    @property
    def is_untouched(self) -> bool:
        """After `run`: whether the stored table is its own candidate, so that its files need not even be listed."""
        is_as_stored = self.progress == self.before and not (self.before.held or self.before.held_rows)
        return is_as_stored and not self.table.starts_anew and not self.table.pending_evolution

    def distrust_plan(self) -> None:
        """For rows that are made by other code than the plan's."""
        plan = self.inputs.plan
        plan = plan if plan.is_daily else whole_plan(self.model, Cause("its rows of earlier code"))
        self.inputs = self.inputs.by(replace(plan, is_proven=False, names=None, for_changes=None))

    def run(self, rebuild_days: Collection[Day], *, whole: bool = False) -> None:
        """Rebuild what is stale and the days asked for, into `view` and `progress`."""
        equals_query = True
        if upgrade.is_unchecked(self.lake, self.model, self.table):
            doubt = tasks.one(self.lake, upgrade.difference, self._builder(self.inputs), self.table)
            if doubt is None:
                upgrade.note_as_checked(self.lake, self.table)
            elif is_confirmed(self.lake, self.model.name, doubt):
                whole = True
            elif self.lake.overlay:
                equals_query = False  # a replay or an erasure goes on, and leaves the question to the next run
            else:
                wait(self.audit, doubt)
                return
        if self.table.starts_anew:
            self.refuse_below_horizon(below(self.inputs.input_horizon, map(parse_day, self.before.days)))
        self.lake.keep_recipe(self.model.recipe)
        self._build(self.model.spec.own_days(rebuild_days), whole=whole or not self.before.is_built_by(self.model))
        self.progress = self.before.after_changing({*self.changed_days, *self.before.held_days})
        self.progress.inputs = self._marks
        self.progress.model, self.progress.rules = self.model.recipe.digest, self.model.rules_digest
        self.progress.false_claim = self._false_claim if self._false_claim == self.progress.model else None
        if self.progress != self.before:
            self.progress.equals_query = equals_query
            specs = {name: state.table.spec for name, state in self._states.items()}
            self.progress.plan = noted_plan(self.model, specs, self.before)

    def only(self, days: set[Day] | None) -> View | None:
        """In place of `run`: the table with these days, or all, as the inputs give them. None if they are refused.

        Its other days are the stored ones, so its keys are for the caller to check.
        """
        self._checks_keys = False
        if days is None or not self.inputs.plan.is_daily:
            self._build_whole()
        else:
            self._build_days(days)
        return None if self.audit.blocked else self.view

    def refuse_below_horizon(self, days: Collection[Day]) -> None:
        if days and (gone := in_order(below(self.inputs.horizon, days))):
            raise MedallionError(
                f"{self.model.name} cannot be built again for {day_text(gone[0])}: `retain_rows` has removed rows that "
                f"it needs. Its days before {self.inputs.horizon} stay as they are; ask for later ones."
            )

    @property
    def _marks(self) -> dict[str, Mark]:
        return {name: self._states[name].mark for name in self.model.short_names.values()}

    def _build(self, asked: set[Day], *, whole: bool) -> None:
        if not (whole or asked) and self.before.inputs == self._marks:
            return
        plan = self.inputs.plan
        if not (whole or asked) and (by_key := plan if plan.key else plan.for_changes):
            inputs = self.inputs.by(by_key)
            keys = tasks.one(self.lake, inputs.stale_keys, self.before.inputs)
            if keys is not None:
                if keys.height:
                    self._build_keys(inputs, keys)
                return
        stale = None if whole else self._stale_days()
        if stale is not None and not (stale or asked):
            return
        if not plan.is_daily:
            self._build_whole()
        elif not plan.is_proven:
            self._build_and_test(stale, asked)
        elif stale is not None:
            self._build_days(stale | asked)
        elif plan.has_only_days_of_inputs and not plan.reads_again:
            self._build_days(self._all_days() | asked)
        else:
            self._build_whole()

    def _build_and_test(self, stale: set[Day] | None, asked: set[Day]) -> None:
        values = None
        if stale and stale - asked and self.model.contract.per:
            values = tasks.one(self.lake, self.inputs.changed_per, self.before.inputs)
        test = claims.ClaimTest(self._builder(self.inputs))
        if self.inputs.rows * self.rows.runs <= claims.FEW_ROWS:
            due = None if stale is None else stale | asked
            if built := tasks.one(self.lake, test.build_from_whole, due, None if asked else values):
                self._take(built)
                self._check_keys(built.days)
            return
        days = asked | (self._all_days() if stale is None else stale)
        dated = in_order(day for day in self.inputs.buildable(days) & self.inputs.all_days() if date_of(day))
        is_new = bool(dated) and day_text(dated[-1]) not in self.before.days and dated[-1] not in asked
        is_due = dated and (stale is None or is_new or self.before.version % _TESTED_EVERY == 0)
        if is_due and not tasks.one(self.lake, test.holds_on, dated[-1], values):
            self._take(Built(is_claim_false=True))
            self._build_whole()
        elif stale is None and not self.inputs.plan.has_only_days_of_inputs:
            self._build_whole()
        elif stale and values is not None:
            self._build_days(asked, stale - asked, values)
        else:
            self._build_days(days)

    def _all_days(self) -> set[Day]:
        return {*tasks.one(self.lake, self.inputs.all_days), *self.view.by_day()}

    def _stale_days(self) -> set[Day] | None:
        find = partial(self.inputs.stale_days, self.before.inputs)
        reads_rows = not all(need.by_partition for need in self.inputs.plan.needs)
        return tasks.one(self.lake, find) if reads_rows else find()

    def _builder(self, inputs: Inputs) -> SliceBuilder:
        return SliceBuilder(self.rows, inputs, Replacer(self.model, self.table, self.audit, self._now))

    def _build_whole(self) -> None:
        self.audit.ran("schema")
        if built := tasks.one(self.lake, self._builder(self.inputs).whole):
            self._take(built)
            self._check_keys(built.days)

    def _build_keys(self, inputs: Inputs, keys: pl.DataFrame) -> None:
        if built := tasks.one(self.lake, self._builder(inputs).keys, keys):
            self._take(built)
            self._check_keys(built.changed)

    def _build_days(self, days: set[Day], partly: Collection[Day] = (), values: pl.DataFrame | None = None) -> None:
        """Of the days in `partly`, only the rows that have these values of `per`."""
        days, partly = self.inputs.buildable(days), self.inputs.buildable(partly)
        builder, done = self._builder(self.inputs), 0
        for wanted, only in ((days, None), (partly, values)):
            groups = list(self.inputs.groups(wanted, self.rows.runs))
            # A group fills the memory that a step may use, and the model keeps the cores busy with it.
            made = tasks.each(self.lake, partial(builder.group, only=only), groups, threads=1)
            for group, built in zip(groups, made, strict=True):
                if built is None:
                    return
                self._take(built)
                done += len(group)
                self.lake.say(f"building {self.model.name}, {done} of {len(days) + len(partly)} days")
        self._check_keys({*days, *(self.changed_days & partly)})

    def _take(self, built: Built) -> None:
        self.view = self.view.where(lambda file: file.file_path not in built.replaced).plus(built.files)
        self.changed_days |= built.changed
        self._settled |= built.settled
        if built.is_claim_false:
            self._false_claim = self.model.recipe.digest
            self.notes.append(
                f"{self.model.name} is built whole from now on: {self.model.code.reference} gives other rows when it "
                "sees more than its `by`, `lookback`, `lookahead` and `per` say that it needs. The rows are right. "
                "To have it built faster, make those keys true of the model."
            )

    def _check_keys(self, days: set[Day]) -> None:
        if self._checks_keys and not self.audit.blocked:
            written = self.view.where(lambda file: file.file_path not in self._settled)
            output.check_unique_key(self.audit, self.view, days, written)
