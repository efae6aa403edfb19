"""Building the candidate state of a model's table."""

import datetime as dt
from collections.abc import Callable, Collection, Mapping
from functools import cached_property

import polars as pl

from medallion_assets.contract.model_tables import ModelTable
from medallion_assets.contract.project import Project
from medallion_assets.contract.spec import Day
from medallion_assets.lake.changes import fingerprint
from medallion_assets.lake.lake import Lake
from medallion_assets.lake.progress import Progress, parse_day
from medallion_assets.lake.table import Table
from medallion_assets.lake.view import View
from medallion_assets.layers.audit import Audit
from medallion_assets.layers.declared_checks import State
from medallion_assets.layers.derived import output
from medallion_assets.layers.derived.inputs import Inputs
from medallion_assets.layers.derived.runner import run_model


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
        if stale is None or stale or rebuild_days:
            self.lake.keep_recipe(self.model.recipe)
            if not self.model.day_inputs:
                self._build_whole()
            elif stale is None:
                self._build_days({*self.inputs.all_days(), *self.view.by_day(), *rebuild_days})
            else:
                self._build_days({*stale, *rebuild_days})
        self.progress = self.before.after_changing({*self.changed_days, *map(parse_day, self.before.held)})
        self.progress.inputs = self.inputs.marks
        self.progress.model, self.progress.rules = self.model.recipe.digest, self.model.rules_digest

    @property
    def _same_code(self) -> bool:
        return (self.before.model, self.before.rules) == (self.model.recipe.digest, self.model.rules_digest)

    def _run_model(self, frames: Mapping[str, pl.DataFrame]) -> pl.DataFrame | None:
        return output.typed_rows(self.audit, self.model, run_model(self.model.code, frames))

    def _build_whole(self) -> None:
        self.audit.ran("schema")
        if (rows := self.rows_for(self.inputs.whole())) is not None:
            days = {*rows.select(self.model.spec.day.unique()).to_series(), *self.view.by_day()}
            self._replace(days, rows)
            self._check_keys(days)

    def _build_days(self, days: set[Day]) -> None:
        whole, done = self.inputs.whole(), 0
        for group in self.inputs.groups(days):
            self.lake.say(f"building {self.model.name}, day {done + 1} of {len(days)}")
            self.audit.ran("schema", days=group)
            parts = []
            for day, frames in self.inputs.each_day(group):
                if (rows := self.rows_for(whole | frames)) is None:
                    return
                parts.append(output.rows_of_day(self.audit, self.model, rows, day))
            self._replace(set(group), pl.concat(parts) if parts else self.model.spec.empty().drop(self.model.stamp))
            done += len(group)
        self._check_keys(days)

    def _check_keys(self, days: set[Day]) -> None:
        if not self.audit.blocked:
            output.check_unique_key(self.audit, self.view, days)

    def _replace(self, days: set[Day], rows: pl.DataFrame) -> None:
        """Only a day whose rows differ is written, and a row that stays the same keeps its stamp."""
        output.check_rules(self.audit, self.model, rows)
        spec, stamp, values = self.model.spec, self.model.stamp, fingerprint(rows.columns)
        old = self.view.on_days(days).scan().select(values, stamp, *filter(None, [spec.partition])).collect()
        new = rows.with_columns(values)
        both = pl.concat(
            frame.with_columns(spec.day, _count=count).select("_day", "_fingerprint", "_count")
            for frame, count in ((old, -1), (new, 1))
        )
        changed = set(
            both.group_by("_day", "_fingerprint")
            .agg(pl.col("_count").sum())
            .filter(pl.col("_count") != 0)["_day"]
            .unique()
        )
        self.audit.same_days |= days - changed
        if self.audit.blocked:
            return
        stamped = (
            new.filter(spec.day.is_in(pl.Series(list(changed), dtype=pl.Date).implode(), nulls_equal=True))
            .join(old.select("_fingerprint", stamp).unique("_fingerprint"), on="_fingerprint", how="left")
            .with_columns(pl.col(stamp).fill_null(self._now))
            .sort(spec.key)
        )
        self.view = self.view.without(self.view.on_days(changed)).plus(self.table.write(stamped))
        self.changed_days |= changed
