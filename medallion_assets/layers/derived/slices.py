"""The tasks of a build: running the model for some days, some keys or all, and writing the rows that differ."""

import contextlib
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

from medallion_assets.contract.days import Day, day_in, in_order, is_one_of
from medallion_assets.contract.model_tables import ModelTable
from medallion_assets.lake.lake import Lake
from medallion_assets.layers.derived import output
from medallion_assets.layers.derived.inputs import Inputs
from medallion_assets.layers.derived.replacing import Built, Replacer
from medallion_assets.layers.derived.runner import SPILL_PER_MEMORY, Given, Runner, Stored, scratch_folder
from medallion_assets.runtime.audit import Audit
from medallion_assets.runtime.memory import out_of_memory

# Comparing and writing rows takes a few copies of them.
_PART_OF_MEMORY = 0.125


class ModelRows:
    """What a model gives, in its contract's shape."""

    def __init__(self, lake: Lake, model: ModelTable, scratch: Path | None = None) -> None:
        """It spills into the lake's scratch folder, unless it is given another."""
        self.lake, self.model, self._scratch = lake, model, scratch
        self.runs = 1  # how often the model may run over the same rows

    @property
    def runner(self) -> Runner:
        return Runner(self.model.code, self.model.short_names, self.model.memory, self.scratch)

    @property
    def scratch(self) -> Path:
        return self._scratch or self.lake.scratch("models")

    def of(self, given: Given, audit: Audit, keep: pl.Expr | None = None) -> pl.DataFrame | None:
        """Those that `keep` is true of. None, with a finding, if they do not have that shape."""
        return output.typed_rows(audit, self.model, self.runner.run(given), keep)

    def in_parts(self, given: Given, audit: Audit) -> Iterator[pl.DataFrame | None]:
        """The same for a result of any size, where the inputs are too large for memory."""
        if not any(isinstance(each, Stored) for each in given.values()):
            yield self.of(given, audit)
            return
        size = 0.0
        with contextlib.closing(self.runner.parts(given)) as parts:
            for part in parts:
                size += part.estimated_size()
                if size > SPILL_PER_MEMORY * self.model.memory:
                    raise out_of_memory(self.model.code, self.model.memory)
                yield output.typed_rows(audit, self.model, part)


@dataclass(frozen=True)
class SliceBuilder:
    """Each task gives None if the model's rows do not have the contract's shape."""

    rows: ModelRows
    inputs: Inputs
    replacer: Replacer

    @property
    def model(self) -> ModelTable:
        return self.rows.model

    def whole(self) -> Built | None:
        with scratch_folder(self.rows.scratch) as folder:
            result = _Result(folder, _PART_OF_MEMORY * self.model.memory)
            for part in self.rows.in_parts(self.inputs.whole(), self.replacer.audit):
                if part is None:
                    return None
                result.add(part)
            return self._replace_all(result)

    def group(self, days: list[Day], only: pl.DataFrame | None = None) -> Built | None:
        """With `only`, just the rows that have those values of `per`."""
        self.replacer.audit.ran("schema", days=days)
        if (rows := self.rows_of(days, only, self.replacer.audit)) is None:
            return None
        if only is None:
            return self.replacer.days(set(days), rows)
        return self.replacer.values(self.replacer.table.view.on_days(days), only, rows)

    def keys(self, values: pl.DataFrame) -> Built | None:
        if (rows := self.rows_of(None, values, self.replacer.audit)) is None:
            return None
        view, key = self.replacer.table.view, list(self.model.spec.key)
        built = self.replacer.values(view, values, rows)
        # Rows that share a key then share the slice too, and all of the slice's rows are here.
        if values.columns[0] in key and rows.n_unique(key) == rows.height:
            built.settled |= view.of(built.files).paths
        return built

    def rows_of(self, days: Collection[Day] | None, values: pl.DataFrame | None, audit: Audit) -> pl.DataFrame | None:
        given = self.read_whole | self.inputs.read(self.inputs.selections(days, values))
        rows = self.rows.of(given, audit, self.is_within(days, values))
        if rows is not None and values is not None and values.width > 1:
            return rows.join(values, on=values.columns, how="semi", nulls_equal=True)
        return rows

    def is_within(self, days: Collection[Day] | None, values: pl.DataFrame | None) -> pl.Expr:
        conditions = [] if days is None else [output.on_days(self.model.spec, days)]
        if values is not None:
            conditions += [is_one_of(pl.col(each.name), each) for each in values]
        return pl.all_horizontal(conditions)

    @cached_property
    def read_whole(self) -> dict[str, pl.DataFrame | Stored]:
        return self.inputs.whole(self.inputs.plan.whole)

    def _replace_all(self, result: "_Result") -> Built:
        spec, built = self.model.spec, Built()
        if not result.is_spilled:
            made = result.scan().collect()
            days = {*spec.days_in(made), *self.replacer.table.view.by_day()}
            gone = days - self.inputs.buildable(days)
            return self.replacer.days(days - gone, made.filter(~spec.on_days(gone)) if gone else made)
        counted = result.scan().group_by(spec.day_columns).len().collect()
        sizes = dict.fromkeys(self.replacer.table.view.by_day(), 0)
        sizes |= {day_in(*day): rows for *day, rows in counted.iter_rows()}
        most = result.rows_per_part
        group: set[Day] = set()
        for day in in_order(self.inputs.buildable(sizes)):
            if sizes[day] > most:
                rows = result.scan().filter(spec.on_days([day]))
                built.add(self.replacer.large_day(day, rows, math.ceil(sizes[day] / most)))
                continue
            if sum(sizes[each] for each in group) + sizes[day] > most:
                built.add(self.replacer.days(group, result.scan().filter(spec.on_days(group)).collect()))
                group = set()
            group.add(day)
        built.add(self.replacer.days(group, result.scan().filter(spec.on_days(group)).collect()))
        return built


class _Result:
    """A model's rows: in memory, and in files once further parts outgrow it."""

    def __init__(self, folder: Path, most: float) -> None:
        self._folder, self._most = folder, most
        self._kept: list[pl.DataFrame] = []
        self._files: list[Path] = []
        self._rows, self._size = 0, 0.0

    @property
    def is_spilled(self) -> bool:
        return bool(self._files)

    @property
    def rows_per_part(self) -> int:
        return max(int(self._rows * self._most / self._size), 1)

    def add(self, part: pl.DataFrame) -> None:
        if self._size > self._most:
            self._files.append(self._folder / f"{len(self._files)}.parquet")
            pl.concat(self._kept).write_parquet(self._files[-1], compression="lz4")
            self._kept = []
        self._kept.append(part)
        self._rows += part.height
        self._size += part.estimated_size()

    def scan(self) -> pl.LazyFrame:
        kept = pl.concat(self._kept).lazy()
        if not self._files:
            return kept
        return pl.concat([pl.scan_parquet(self._files, glob=False, hive_partitioning=False), kept])
