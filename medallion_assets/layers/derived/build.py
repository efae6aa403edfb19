"""Building the candidate state of a model's table."""

import datetime as dt
from collections.abc import Collection, Mapping
from functools import cached_property, partial

import polars as pl

from medallion_assets.contract.days import Day, day_text, in_order, parse_day
from medallion_assets.contract.model_tables import ModelTable
from medallion_assets.contract.project import Project
from medallion_assets.lake.lake import Lake
from medallion_assets.lake.progress import Progress
from medallion_assets.lake.table import Table
from medallion_assets.lake.view import View
from medallion_assets.layers import tasks
from medallion_assets.layers.audit import Audit
from medallion_assets.layers.declared_checks import State
from medallion_assets.layers.derived import output
from medallion_assets.layers.derived.days import Built, DayBuilder, RowsFor, model_rows
from medallion_assets.layers.derived.inputs import Inputs, below
from medallion_resources.errors import MedallionError


class ModelProgress(Progress):
    model: str = ""  # the digest of the code that the rows were built with
    rules: str = ""  # the row rules that they were held to
    held: list[str] = []  # Gold's days that wait for a restatement
    held_for_code: list[str] = []  # those of them that a changed model brought about


def tables_read(project: Project, model: ModelTable) -> set[str]:
    """By the model or by its checks."""
    return {*model.short_names.values(), *project.tables_read_by_checks(model.contract)}


class Build:
    """The model runs once for each day, so a day's rows cannot depend on which other days were built with it."""

    def __init__(self, lake: Lake, model: ModelTable, table: Table, states: Mapping[str, State], audit: Audit) -> None:
        self.lake, self.model, self.table, self.audit = lake, model, table, audit
        self.inputs = Inputs(model, states)
        self.before = self.progress = table.progress_as(ModelProgress)
        self.changed_days: set[Day] = set()
        self.rows_for: RowsFor = partial(model_rows, audit, model)
        self._now = dt.datetime.now(dt.UTC)

    @cached_property
    def view(self) -> View:
        return self.table.view

    @property
    def is_behind(self) -> bool:
        return not self._same_code or self.before.inputs != self.inputs.marks or self.table.pending_evolution

    def run(self, rebuild_days: Collection[Day], *, whole: bool = False) -> None:
        """Rebuild the stale days and those asked for, into `view` and `progress`."""
        stale = self._stale_days() if self._same_code and not whole else None
        asked = self.model.spec.own_days(rebuild_days)
        if self.table.starts_anew:
            self.refuse_below_horizon(below(self.inputs.horizon, map(parse_day, self.before.days)))
        if stale is None or stale or asked:
            self.lake.keep_recipe(self.model.recipe)
            if not self.model.day_inputs:
                self._build_whole()
            elif stale is None:
                self._build_days({*self.inputs.all_days(), *self.view.by_day(), *asked})
            elif stale - asked and (values := self._changed_per()) is not None:
                self._build_days(asked, stale - asked, values)
            else:
                self._build_days(stale | asked)
        self.progress = self.before.after_changing({*self.changed_days, *map(parse_day, self.before.held)})
        self.progress.inputs = self.inputs.marks
        self.progress.model, self.progress.rules = self.model.recipe.digest, self.model.rules_digest

    def files_of(self, days: set[Day]) -> View | None:
        """In place of `run`: just these days, as the inputs give them. None if their rows break the contract."""
        groups = self.inputs.groups(days - below(self._horizon, days))
        for built in filter(None, tasks.each(self.lake, self._builder().group, groups, threads=1)):
            self._take(built)
        return None if self.audit.blocked else self.view.on_days(days)

    def refuse_below_horizon(self, days: Collection[Day]) -> None:
        if gone := in_order(below(self._horizon, days)):
            raise MedallionError(
                f"{self.model.name} cannot be built again for {day_text(gone[0])}: `retain_rows` has removed rows that "
                f"it needs. Its days before {self._horizon} stay as they are; ask for later ones."
            )

    @cached_property
    def _horizon(self) -> dt.date | None:
        return self.inputs.horizon_with(self.before.kept_from)

    @property
    def _same_code(self) -> bool:
        return (self.before.model, self.before.rules) == (self.model.recipe.digest, self.model.rules_digest)

    def _stale_days(self) -> set[Day] | None:
        find = partial(self.inputs.stale_days, self.before.inputs)
        # Only an input that is joined by key has rows to be read for this.
        return tasks.one(self.lake, find) if self.inputs.anchors else find()

    def _changed_per(self) -> pl.DataFrame | None:
        return tasks.one(self.lake, self.inputs.changed_per, self.before.inputs) if self.model.contract.per else None

    def _builder(self) -> DayBuilder:
        return DayBuilder(self.model, self.table, self.inputs, self.audit, self.rows_for, self._now)

    def _build_whole(self) -> None:
        self.audit.ran("schema")
        if built := tasks.one(self.lake, self._builder().whole, self._horizon):
            self._take(built)
            self._check_keys(built.days)

    def _build_days(self, days: set[Day], partly: Collection[Day] = (), values: pl.DataFrame | None = None) -> None:
        """Of the days in `partly`, only the rows that have these values of `per`."""
        gone = below(self._horizon, [*days, *partly])
        days, partly = days - gone, set(partly) - gone
        builder, done = self._builder(), 0
        for wanted, only in ((days, None), (partly, values)):
            # A group fills the memory that a step may use, and Polars keeps the cores busy with it.
            for built in tasks.each(
                self.lake, partial(builder.group, only=only), self.inputs.groups(wanted), threads=1
            ):
                if built is None:
                    return
                self._take(built)
                done += len(built.days)
                self.lake.say(f"building {self.model.name}, {done} of {len(days) + len(partly)} days")
        self._check_keys({*days, *(self.changed_days & partly)})

    def _take(self, built: Built) -> None:
        self.view = self.view.without(self.view.on_days(built.changed)).plus(built.files)
        self.changed_days |= built.changed

    def _check_keys(self, days: set[Day]) -> None:
        if not self.audit.blocked:
            output.check_unique_key(self.audit, self.view, days)
