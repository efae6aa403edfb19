"""The tasks of a build: running the model for some days, and writing those whose rows differ."""

import datetime as dt
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl
from pyiceberg.manifest import DataFile

from medallion_assets.contract.days import Day, in_order
from medallion_assets.contract.model_tables import ModelTable
from medallion_assets.lake.changes import fingerprint, same_rows
from medallion_assets.lake.table import Table
from medallion_assets.layers.audit import Audit
from medallion_assets.layers.derived import output
from medallion_assets.layers.derived.inputs import Inputs, below
from medallion_assets.layers.derived.runner import run_model

# What these inputs come to, or None if that is not the contract's shape.
RowsFor = Callable[[Mapping[str, pl.DataFrame]], pl.DataFrame | None]


@dataclass
class Built:
    days: set[Day] = field(default_factory=set)
    changed: set[Day] = field(default_factory=set)  # those whose files give way to these
    files: list[DataFile] = field(default_factory=list)


def model_rows(audit: Audit, model: ModelTable, frames: Mapping[str, pl.DataFrame]) -> pl.DataFrame | None:
    return output.typed_rows(audit, model, run_model(model.code, frames))


@dataclass(frozen=True)
class DayBuilder:
    """Each task gives None if the model's rows do not have the contract's shape."""

    model: ModelTable
    table: Table
    inputs: Inputs
    audit: Audit
    rows_for: RowsFor
    now: dt.datetime

    def whole(self, horizon: dt.date | None) -> Built | None:
        if (rows := self.rows_for(self.inputs.whole())) is None:
            return None
        days = {*self.model.spec.days_in(rows), *self.table.view.by_day()}
        if gone := below(horizon, days):
            days, rows = days - gone, rows.filter(~self.model.spec.on_days(gone))
        return self._replace(days, rows)

    def group(self, days: list[Day], only: pl.DataFrame | None = None) -> Built | None:
        """With `only`, just the rows that have those values of `per`."""
        self.audit.ran("schema", days=days)
        parts = [self.model.spec.empty().drop(self.model.stamp)]
        for day, frames in self.inputs.each_day(days, only):
            if (rows := self.rows_for(self._whole_inputs | frames)) is None:
                return None
            parts.append(output.rows_of_day(self.audit, self.model, rows, day))
        if only is None:
            return self._replace(set(days), pl.concat(parts))
        return self._replace_values(set(days), pl.concat(parts), only)

    @cached_property
    def _whole_inputs(self) -> dict[str, pl.DataFrame]:
        return self.inputs.whole()

    def _replace_values(self, days: set[Day], rows: pl.DataFrame, values: pl.DataFrame) -> Built:
        """Put the rows in place of those that have these values of `per`."""
        spec, on = self.model.spec, values.columns
        self.audit.offend(
            "schema",
            f"the model gives rows for values of {', '.join(on)} that its input lacks, so `per` does not hold",
            rows.join(values, on=on, how="anti", nulls_equal=True),
        )
        stored = self.table.view.on_days(days).scan().select(rows.columns)
        old = spec.by_day(stored.join(values.lazy(), on=on, how="semi", nulls_equal=True).collect())
        new, none = spec.by_day(rows), rows.clear()
        built = Built(days)
        for day in in_order(old.keys() | new.keys()):
            if not same_rows(old.get(day, none), new.get(day, none), rows.columns):
                others = (
                    self.table.view.on_days([day]).read(rows.columns).join(values, on=on, how="anti", nulls_equal=True)
                )
                of_day = self._replace({day}, pl.concat([others, new.get(day, none)]))
                built.changed |= of_day.changed
                built.files += of_day.files
        return built

    def _replace(self, days: set[Day], rows: pl.DataFrame) -> Built:
        """Only a day whose rows differ is written, and a row that stays the same keeps its stamp."""
        output.check_rules(self.audit, self.model, rows)
        spec, stamp, values = self.model.spec, self.model.stamp, fingerprint(rows.columns)
        stored = self.table.view.on_days(days)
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
            rows = rows.with_columns(pl.col(stamp).fill_null(self.now))
        else:
            changed, rows = spec.days_in(rows), rows.with_columns(pl.lit(self.now).alias(stamp))
        self.audit.same_days |= days - changed
        if self.audit.blocked:
            return Built(days)
        return Built(days, changed, self.table.write(rows if spec.sort_by else rows.sort(spec.key)))
