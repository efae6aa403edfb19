"""Which days of a model's table a change rebuilds, and what the model sees for each."""

import datetime as dt
from collections.abc import Collection, Iterator, Mapping

import polars as pl

from medallion_assets.contract.links import join_anchors
from medallion_assets.contract.model_tables import ModelTable
from medallion_assets.contract.spec import Day
from medallion_assets.lake.progress import Mark, in_order
from medallion_assets.layers.declared_checks import State

GROUP_ROWS = 1_000_000
# What an enriched row takes over from the Silver row that it stems from.
PROOF = ["_batch", "_ordinal", "_raw_sha256", "_splitter"]


def shifted(days: Collection[Day], first: int, last: int) -> set[Day]:
    """The days that lie from `first` to `last` days after one of these."""
    ordinals = {day.toordinal() + offset for day in days if day for offset in range(first, last + 1)}
    dated: set[Day] = {dt.date.fromordinal(n) for n in ordinals if 1 <= n <= dt.date.max.toordinal()}
    return dated | ({None} & set(days))


class Inputs:
    """A model's inputs, each in one state for the whole step."""

    def __init__(self, model: ModelTable, states: Mapping[str, State]) -> None:
        self._model = model
        self.reads = model.contract.inputs
        self.by_day = model.day_inputs
        self.states = {name: states[read.table] for name, read in self.reads.items()}
        self.anchors = join_anchors(model, {state.table.spec.name: state.table.spec for state in self.states.values()})

    @property
    def marks(self) -> dict[str, Mark]:
        return {state.table.spec.name: state.mark for state in self.states.values()}

    def all_days(self) -> set[Day]:
        return {
            day
            for name, read in self.by_day.items()
            for day in shifted(self.states[name].view.by_day(), 0, read.lookback)
        }

    def stale_days(self, seen: Mapping[str, Mark]) -> set[Day] | None:
        """The days that changes since those marks rebuild. None for the whole table."""
        stale: set[Day] = set()
        for name, read in self.reads.items():
            state, since = self.states[name], seen.get(read.table)
            changed = state.days_changed(since)
            if since is None or changed is None or (changed and read.by is None):
                return None
            if read.by == "partition":
                stale |= shifted(changed, 0, read.lookback)
            elif changed:
                keys = state.changed_values(since, read.join_columns)
                if keys is None:
                    return None
                stale |= self.days_joining(name, keys)
        return stale

    def days_joining(self, name: str, keys: pl.DataFrame) -> set[Day]:
        days: set[Day] = set()
        for anchor in self.anchors[name]:
            view, read = self.states[anchor].view, self.reads[anchor]
            rows = view.matching(keys)
            if read.by == "partition":
                days |= shifted(set(rows.select(view.spec.day.unique()).collect().to_series()), 0, read.lookback)
            else:
                days |= self.days_joining(anchor, rows.select(read.join_columns).unique().collect())
        return days

    def whole(self) -> dict[str, pl.DataFrame]:
        """The inputs that are read whole."""
        return {
            name: self.states[name].view.read(self._columns(name))
            for name, read in self.reads.items()
            if read.by is None
        }

    def groups(self, days: Collection[Day]) -> Iterator[list[Day]]:
        """Runs of days that fit in memory together."""
        sizes = [self.states[name].view.rows_by_day() for name in self.by_day]
        group: list[Day] = []
        rows = 0
        for day in in_order(days):
            size = sum(each.get(day, 0) for each in sizes)
            if group and rows + size > GROUP_ROWS:
                yield group
                group, rows = [], 0
            group.append(day)
            rows += size
        if group:
            yield group

    def each_day(self, days: list[Day]) -> Iterator[tuple[Day, dict[str, pl.DataFrame]]]:
        """The partition and key inputs of each day that has rows. Files are read once for all the days."""
        loaded, parts = {}, {}
        for name, read in self.by_day.items():
            view = self.states[name].view
            loaded[name] = view.on_days(shifted(days, -read.lookback, 0)).read(self._columns(name))
            parts[name] = loaded[name].with_columns(view.spec.day).partition_by("_day", as_dict=True, include_key=False)
        for name in self.anchors:
            loaded[name] = (
                self.states[name].view.matching(self._join_keys(name, loaded)).select(self._columns(name)).collect()
            )
        for day in days:
            frames = {}
            for name, read in self.by_day.items():
                window = in_order(shifted([day], -read.lookback, 0))
                frames[name] = pl.concat(
                    [loaded[name].clear(), *(parts[name][each,] for each in window if (each,) in parts[name])]
                )
            if any(frame.height for frame in frames.values()):
                for name in self.anchors:
                    frames[name] = loaded[name].join(
                        self._join_keys(name, frames), on=self.reads[name].join_columns, how="semi"
                    )
                yield day, frames

    def _join_keys(self, name: str, frames: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
        schema = self.states[name].table.spec.schema
        types = {column: schema[column] for column in self.reads[name].join_columns}
        keys = (
            frames[anchor].select(pl.col(column).cast(kind, strict=False) for column, kind in types.items())
            for anchor in self.anchors[name]
        )
        return pl.concat(keys).unique()

    def _columns(self, name: str) -> list[str]:
        spec = self.states[name].table.spec
        proof = [column for column in PROOF if column in spec.by_name] if self._model.is_enriched else []
        return list(dict.fromkeys([*self._model.visible_columns(spec), *proof]))
