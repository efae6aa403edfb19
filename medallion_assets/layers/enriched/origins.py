"""Which Bronze record an enriched row stems from."""

from collections.abc import Mapping, Sequence

import polars as pl

from medallion_assets.contract.column_lineage import model_lineage
from medallion_assets.contract.days import date_of, region_of
from medallion_assets.contract.model_tables import ModelTable
from medallion_assets.contract.plan.choice import claimed_plan
from medallion_assets.contract.project import Project
from medallion_assets.lake.view import View
from medallion_assets.layers.derived.inputs import PROOF
from medallion_assets.layers.derived.planning import plan_of
from medallion_assets.layers.derived.reach import Reach

_LINEAGE = ["_origin", *PROOF]
_DAY, _PIN = ["_day", "_in_region"], ["_pin_origin", "_pin_batch"]


class Origins:
    """A row stems from the first input whose key, or else whose `per`, it has: from the newest such record.

    Of an input that is read by day, only the days that the row's own day reads count, whatever else the run was given.
    """

    def __init__(self, project: Project, model: ModelTable, views: Mapping[str, View]) -> None:
        self._model, tables = model, model.short_names
        self.sources = {name: project.source_of[table] for name, table in model.short_names.items()}
        self._keys = {name: self._key_columns(project, name, s.contract.key) for name, s in self.sources.items()}
        self._one_per_key = {name for name, key in self._keys.items() if key and project.tables[tables[name]].key}
        for name in model.day_inputs:
            self._keys[name] = self._keys[name] or {column: column for column in model.contract.per}
        self._specs = {name: view.spec for name, view in views.items()}
        plan = claimed_plan(model, self._specs) if model.day_inputs else plan_of(model, project.tables)
        self._by_day = {name for name in views if plan.is_daily and plan.reads_by_partition(name)}
        self._reach = Reach(plan, model.spec, views)

    def added_to(self, rows: pl.DataFrame, frames: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
        """For rows that have their day: their lineage, and the `_pin_origin` and `_pin_batch` that they go by."""
        rows = rows.with_columns(pl.lit(None, self._model.spec.schema[name]).alias(name) for name in _LINEAGE)
        for name, source in self.sources.items():
            key, frame = self._keys[name], frames[name]
            if not key or not rows["_origin"].has_nulls() or not {*PROOF, *key.values()} <= set(frame.columns):
                continue
            on = list(key)
            if name in self._by_day and not (name in self._one_per_key and len(self.sources) == 1):
                frame, on = self._for_each_day(name, frame), [*on, *_DAY]
            records = frame.select(
                *(pl.col(theirs).cast(rows.schema[ours], strict=False).alias(ours) for ours, theirs in key.items()),
                *on[len(key) :],
                *PROOF,
                _origin=pl.lit(source.bronze.name),
            ).drop_nulls(list(key))
            if name not in self._one_per_key:
                place = pl.col("_batch").cast(pl.Int128) * pl.lit(2**64, pl.Int128) + pl.col("_ordinal")
                records = records.filter(place == place.max().over(on)).unique(on)
            rows = _filled(rows, records, on, _LINEAGE)
        return self._pinned(rows.with_columns(_pin_origin="_origin", _pin_batch="_batch"), frames)

    def _pinned(self, rows: pl.DataFrame, frames: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
        """A row that stems from no one record, as a sum does, goes by the newest that its day reads."""
        by_day = [(name, True) for name in self.sources if name in self._by_day]
        for name, is_daily in [*by_day, *((name, False) for name in self.sources)]:
            if not rows["_pin_batch"].has_nulls() or frames[name].is_empty():
                continue
            newest = {"_pin_origin": pl.lit(self.sources[name].bronze.name), "_pin_batch": pl.col("_batch").max()}
            if is_daily:
                rows = _filled(rows, self._for_each_day(name, frames[name]).group_by(_DAY).agg(**newest), _DAY, _PIN)
            else:
                rows = rows.with_columns(pl.col(each.name).fill_null(each[0]) for each in frames[name].select(**newest))
        return rows

    def _for_each_day(self, name: str, records: pl.DataFrame) -> pl.DataFrame:
        """Each record once for each day of the model that reads it."""
        spec = self._specs[name]
        days = spec.days_in(records)
        self._reach.of_days(name, days)  # in one go
        pairs = [
            (date_of(day), region_of(day), date_of(own), region_of(own))
            for day in days
            for own in self._reach.of_days(name, [day])
        ]
        schema = {"_its_day": pl.Date, "_its_region": pl.String, "_day": pl.Date, "_in_region": pl.String}
        placed = records.with_columns(
            _its_day=spec.day, _its_region=pl.col(spec.region) if spec.region else pl.lit(None, pl.String)
        )
        return placed.join(pl.DataFrame(pairs, schema, orient="row"), on=["_its_day", "_its_region"], nulls_equal=True)

    def _key_columns(self, project: Project, name: str, key: Sequence[str]) -> dict[str, str]:
        """The model's columns that hold an input's key: under the same names, or as its own key under others."""
        contract = self._model.contract
        found = {column: column for column in key if column in contract.columns}
        if len(found) < len(key):
            lineage = model_lineage(self._model, project.tables)
            found |= {
                ours: theirs
                for ours in contract.key
                for theirs in set(key) - found.keys()
                if lineage.get(ours) == {(name, theirs)}
            }
        return found if sorted(found.values()) == sorted(key) else {}


def _filled(rows: pl.DataFrame, found: pl.DataFrame, on: list[str], columns: list[str]) -> pl.DataFrame:
    joined = rows.join(found, on=on, how="left", suffix="_found", nulls_equal=True)
    return joined.with_columns(pl.coalesce(name, f"{name}_found") for name in columns).select(rows.columns)
