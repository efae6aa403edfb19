"""Building the candidate state of a model's table."""

import datetime as dt
from collections.abc import Collection, Mapping

import polars as pl

from medallion_assets.contract.model_tables import ModelTable
from medallion_assets.contract.spec import Day
from medallion_assets.lake.changes import fingerprint
from medallion_assets.lake.lake import Lake
from medallion_assets.lake.progress import Progress
from medallion_assets.lake.table import Table
from medallion_assets.layers.audit import Audit
from medallion_assets.layers.declared_checks import State
from medallion_assets.layers.derived import output
from medallion_assets.layers.derived.inputs import Inputs
from medallion_assets.layers.derived.runner import run_model


class ModelProgress(Progress):
    model: str = ""  # the digest of the code that the rows were built with
    rules: str = ""  # the row rules that they were held to


class Build:
    """The model runs once for each day, so a day's rows cannot depend on which other days were built with it."""

    def __init__(self, lake: Lake, model: ModelTable, table: Table, states: Mapping[str, State], audit: Audit) -> None:
        self.lake, self.model, self.table, self.audit = lake, model, table, audit
        self.inputs = Inputs(model, states)
        self.view = table.view
        self.changed_days: set[Day] = set()
        self._before = table.progress_as(ModelProgress)
        self._now = dt.datetime.now(dt.UTC)

    def run(self, rebuild_days: Collection[Day]) -> State:
        """Rebuild the stale days and those asked for. The state has no candidate if there is nothing to commit."""
        before = self._before
        same_code = (before.model, before.rules) == (self.model.recipe.digest, self.model.rules_digest)
        stale = self.inputs.stale_days(before.inputs) if same_code else None
        if stale is None or stale or rebuild_days:
            self.lake.keep_recipe(self.model.recipe)
            if self.model.day_inputs:
                self._build_days(
                    {*self.inputs.all_days(), *self.view.by_day()} if stale is None else {*stale, *rebuild_days}
                )
            else:
                self._build_whole()
        if same_code and before.inputs == self.inputs.marks and not (self.changed_days or self.table.pending_evolution):
            return State(self.table)
        progress = before.after_changing(self.changed_days)
        progress.inputs, progress.model, progress.rules = (
            self.inputs.marks,
            self.model.recipe.digest,
            self.model.rules_digest,
        )
        return State(self.table, (self.view, progress))

    def rows_for(self, frames: Mapping[str, pl.DataFrame]) -> pl.DataFrame | None:
        """What the model makes of these inputs, or None if that is not the contract's shape."""
        return output.typed_rows(self.audit, self.model, run_model(self.model.code, frames))

    def _build_whole(self) -> None:
        self.audit.ran("schema")
        if (rows := self.rows_for(self.inputs.whole())) is not None:
            days = {*rows.select(self.model.spec.day.unique()).to_series(), *self.view.by_day()}
            self._replace(days, rows)
            output.check_unique_key(self.audit, self.view, days)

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
        stamped = (
            new.filter(spec.day.is_in(pl.Series(list(changed), dtype=pl.Date).implode(), nulls_equal=True))
            .join(old.select("_fingerprint", stamp).unique("_fingerprint"), on="_fingerprint", how="left")
            .with_columns(pl.col(stamp).fill_null(self._now))
            .sort(spec.key)
        )
        self.view = self.view.without(self.view.on_days(changed)).plus(self.table.write(stamped))
        self.changed_days |= changed
