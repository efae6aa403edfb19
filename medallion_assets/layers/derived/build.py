"""Building the candidate state of a model's table."""

import datetime as dt
from collections.abc import Callable, Collection, Mapping
from functools import cached_property

import polars as pl

from medallion_assets.contract.days import Day, day_text, in_order, parse_day
from medallion_assets.contract.model_tables import ModelTable
from medallion_assets.contract.project import Project
from medallion_assets.lake.changes import fingerprint, same_rows
from medallion_assets.lake.lake import Lake
from medallion_assets.lake.progress import Progress
from medallion_assets.lake.table import Table
from medallion_assets.lake.view import View
from medallion_assets.layers.audit import Audit
from medallion_assets.layers.declared_checks import State
from medallion_assets.layers.derived import output
from medallion_assets.layers.derived.inputs import Inputs, below
from medallion_assets.layers.derived.runner import run_model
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
        # What these inputs come to, or None if that is not the contract's shape.
        self.rows_for: Callable[[Mapping[str, pl.DataFrame]], pl.DataFrame | None] = self._run_model
        self._now = dt.datetime.now(dt.UTC)

    @cached_property
    def view(self) -> View:
        return self.table.view

    @property
    def is_behind(self) -> bool:
        return not self._same_code or self.before.inputs != self.inputs.marks or self.table.pending_evolution

    def run(self, rebuild_days: Collection[Day], *, whole: bool = False) -> None:
        """Rebuild the stale days and those asked for, into `view` and `progress`."""
        stale = self.inputs.stale_days(self.before.inputs) if self._same_code and not whole else None
        asked = self.model.spec.own_days(rebuild_days)
        if self.table.starts_anew:
            self.refuse_below_horizon(below(self.inputs.horizon, map(parse_day, self.before.days)))
        if stale is None or stale or asked:
            self.lake.keep_recipe(self.model.recipe)
            if not self.model.day_inputs:
                self._build_whole()
            elif stale is None:
                self._build_days({*self.inputs.all_days(), *self.view.by_day(), *asked})
            elif stale - asked and (values := self.inputs.changed_per(self.before.inputs)) is not None:
                self._build_days(asked, stale - asked, values)
            else:
                self._build_days(stale | asked)
        self.progress = self.before.after_changing({*self.changed_days, *map(parse_day, self.before.held)})
        self.progress.inputs = self.inputs.marks
        self.progress.model, self.progress.rules = self.model.recipe.digest, self.model.rules_digest

    def refuse_below_horizon(self, days: Collection[Day]) -> None:
        if gone := in_order(below(self._horizon, days)):
            raise MedallionError(
                f"{self.model.name} cannot be built again for {day_text(gone[0])}: `retain_rows` has removed rows that "
                f"it needs. Its days before {self._horizon} stay as they are; ask for later ones."
            )

    @cached_property
    def _horizon(self) -> dt.date | None:
        return max(filter(None, (self.inputs.horizon, self.before.kept_from)), default=None)

    @property
    def _same_code(self) -> bool:
        return (self.before.model, self.before.rules) == (self.model.recipe.digest, self.model.rules_digest)

    def _run_model(self, frames: Mapping[str, pl.DataFrame]) -> pl.DataFrame | None:
        return output.typed_rows(self.audit, self.model, run_model(self.model.code, frames))

    def _build_whole(self) -> None:
        self.audit.ran("schema")
        if (rows := self.rows_for(self.inputs.whole())) is not None:
            days = {*self.model.spec.days_in(rows), *self.view.by_day()}
            if gone := below(self._horizon, days):
                days, rows = days - gone, rows.filter(~self.model.spec.on_days(gone))
            self._replace(days, rows)
            self._check_keys(days)

    def _build_days(self, days: set[Day], partly: Collection[Day] = (), values: pl.DataFrame | None = None) -> None:
        """Of the days in `partly`, only the rows that have these values of `per`."""
        gone = below(self._horizon, [*days, *partly])
        days, partly = days - gone, set(partly) - gone
        whole, done = self.inputs.whole(), 0
        for group, only in [
            *((group, None) for group in self.inputs.groups(days)),
            *((group, values) for group in self.inputs.groups(partly)),
        ]:
            self.lake.say(f"building {self.model.name}, day {done + 1} of {len(days) + len(partly)}")
            self.audit.ran("schema", days=group)
            parts = [self.model.spec.empty().drop(self.model.stamp)]
            for day, frames in self.inputs.each_day(group, only):
                if (rows := self.rows_for(whole | frames)) is None:
                    return
                parts.append(output.rows_of_day(self.audit, self.model, rows, day))
            if only is None:
                self._replace(set(group), pl.concat(parts))
            else:
                self._replace_values(set(group), pl.concat(parts), only)
            done += len(group)
        self._check_keys({*days, *(self.changed_days & partly)})

    def _replace_values(self, days: set[Day], rows: pl.DataFrame, values: pl.DataFrame) -> None:
        """Put the rows in place of those that have these values of `per`."""
        spec, on = self.model.spec, values.columns
        self.audit.offend(
            "schema",
            f"the model gives rows for values of {', '.join(on)} that its input lacks, so `per` does not hold",
            rows.join(values, on=on, how="anti", nulls_equal=True),
        )
        stored = self.view.on_days(days).scan().select(rows.columns)
        old = spec.by_day(stored.join(values.lazy(), on=on, how="semi", nulls_equal=True).collect())
        new, none = spec.by_day(rows), rows.clear()
        for day in in_order(old.keys() | new.keys()):
            if not same_rows(old.get(day, none), new.get(day, none), rows.columns):
                others = self.view.on_days([day]).read(rows.columns).join(values, on=on, how="anti", nulls_equal=True)
                self._replace({day}, pl.concat([others, new.get(day, none)]))

    def _check_keys(self, days: set[Day]) -> None:
        if not self.audit.blocked:
            output.check_unique_key(self.audit, self.view, days)

    def _replace(self, days: set[Day], rows: pl.DataFrame) -> None:
        """Only a day whose rows differ is written, and a row that stays the same keeps its stamp."""
        output.check_rules(self.audit, self.model, rows)
        spec, stamp, values = self.model.spec, self.model.stamp, fingerprint(rows.columns)
        stored = self.view.on_days(days)
        if stored.files:
            old = stored.scan().select(values, stamp, *spec.partition_columns).collect()
            rows = rows.with_columns(values)
            both = pl.concat(
                frame.select("_fingerprint", *spec.partition_columns, _count=count)
                for frame, count in ((old, -1), (rows, 1))
            )
            changed = spec.days_in(both.filter(pl.col("_count").sum().over("_fingerprint") != 0))
            stamps = old.select("_fingerprint", stamp).unique("_fingerprint")
            rows = rows.filter(spec.on_days(changed)).join(stamps, on="_fingerprint", how="left")
            rows = rows.with_columns(pl.col(stamp).fill_null(self._now))
        else:
            changed, rows = spec.days_in(rows), rows.with_columns(pl.lit(self._now).alias(stamp))
        self.audit.same_days |= days - changed
        if self.audit.blocked:
            return
        written = self.table.write(rows if spec.sort_by else rows.sort(spec.key))
        self.view = self.view.without(self.view.on_days(changed)).plus(written)
        self.changed_days |= changed
