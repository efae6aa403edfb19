"""Which days of a model's table a change rebuilds, and what the model sees for each."""

import datetime as dt
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property

import polars as pl

from medallion_assets.contract.days import Day, date_of, in_order, region_of, shifted
from medallion_assets.contract.links import join_anchors
from medallion_assets.contract.model_tables import ModelTable
from medallion_assets.contract.product import Input
from medallion_assets.lake.progress import Mark
from medallion_assets.lake.view import View
from medallion_assets.layers.declared_checks import State

GROUP_ROWS = 1_000_000
# What an enriched row takes over from the Silver row that it stems from.
PROOF = ["_batch", "_ordinal", "_raw_sha256", "_splitter"]


def window(read: Input, days: Collection[Day]) -> set[Day]:
    """The days of an input that the model sees for these days of its own."""
    return shifted(days, -read.lookback, read.lookahead)


def below(horizon: dt.date | None, days: Iterable[Day]) -> set[Day]:
    return {day for day in days if horizon and (date_of(day) or horizon) < horizon}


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

    @cached_property
    def horizon(self) -> dt.date | None:
        """The first day that can still be built: `retain_rows` has removed input that earlier ones need."""
        return max(
            (
                first + dt.timedelta(read.lookback)
                for name, read in self.reads.items()
                if (first := self.states[name].progress.kept_from) and self._model.spec.partition
            ),
            default=None,
        )

    def horizon_with(self, kept_from: dt.date | None) -> dt.date | None:
        """The later of that, and the horizon of the model's own table."""
        return max(filter(None, (self.horizon, kept_from)), default=None)

    def all_days(self) -> set[Day]:
        days = {day for name, read in self.by_day.items() for day in self.reach(read, self.states[name].view.by_day())}
        return days - below(self.horizon, days)

    def stale_days(self, seen: Mapping[str, Mark]) -> set[Day] | None:
        """The days that changes since those marks rebuild. None for the whole table."""
        stale: set[Day] = set()
        for name, read in self.reads.items():
            state, since = self.states[name], seen.get(read.table)
            changed = state.days_changed(since)
            if since is None or changed is None or (changed and read.by is None):
                return None
            if read.by == "partition":
                stale |= self.reach(read, changed)
            elif changed:
                keys = state.changed_values(since, read.join_columns)
                if keys is None:
                    return None
                stale |= self.days_joining(name, keys)
        return stale

    def changed_per(self, seen: Mapping[str, Mark]) -> pl.DataFrame | None:
        """The values of `per` that changes since those marks touch. None if whole days must be built."""
        per, found = self._model.contract.per, {}
        for name, read in self.reads.items():
            state, since = self.states[name], seen.get(read.table)
            if not per or since is None or (days := state.days_changed(since)) is None:
                return None
            if days and read.table not in found:
                # Telling a large change apart would cost more than building its days.
                if not self._has_per(name) or (values := state.changed_values(since, per, GROUP_ROWS)) is None:
                    return None
                found[read.table] = values
        return pl.concat(found.values()).unique() if found else None

    def days_joining(self, name: str, keys: pl.DataFrame) -> set[Day]:
        days: set[Day] = set()
        for anchor in self.anchors[name]:
            view, read = self.states[anchor].view, self.reads[anchor]
            rows = view.matching(keys)
            if read.by == "partition":
                days |= self.reach(read, view.spec.days_in(rows))
            else:
                days |= self.days_joining(anchor, rows.select(read.join_columns).unique().collect())
        return days

    def whole(self) -> dict[str, pl.DataFrame]:
        """The inputs that are read whole."""
        return self._model.constants | {
            name: self.states[name].view.read(self._columns(name))
            for name, read in self.reads.items()
            if read.by is None
        }

    def groups(self, days: Collection[Day]) -> Iterator[list[Day]]:
        """Runs of days that fit in memory together."""
        sizes = [(self.states[name].view.spec, self.states[name].view.rows_by_day()) for name in self.by_day]
        group: list[Day] = []
        rows = 0
        # Region by region, so that neighbouring days share what is read.
        for day in sorted(in_order(days), key=lambda day: region_of(day) or ""):
            size = sum(rows_by_day.get(each, 0) for spec, rows_by_day in sizes for each in spec.own_days([day]))
            if group and rows + size > GROUP_ROWS:
                yield group
                group, rows = [], 0
            group.append(day)
            rows += size
        if group:
            yield group

    def each_day(
        self, days: list[Day], only: pl.DataFrame | None = None
    ) -> Iterator[tuple[Day, dict[str, pl.DataFrame]]]:
        """The partition and key inputs of each day that has rows, `only` those values of `per` if it is given.

        Files are read once for all the days.
        """
        loaded, parts = {}, {}
        for name, read in self.by_day.items():
            parts[name] = self._by_day(name, self.states[name].view.on_days(window(read, days)), only)
            loaded[name] = pl.concat([self._empty(name), *parts[name].values()])
        for name in self.anchors:
            loaded[name] = (
                self.states[name].view.matching(self._join_keys(name, loaded)).select(self._columns(name)).collect()
            )
        for day in days:
            frames = {}
            for name, read in self.by_day.items():
                seen = in_order(self.states[name].view.spec.own_days(window(read, [day])) & parts[name].keys())
                frames[name] = pl.concat([self._empty(name), *(parts[name][each] for each in seen)])
            if any(frame.height for frame in frames.values()):
                for name in self.anchors:
                    frames[name] = loaded[name].join(
                        self._join_keys(name, frames), on=self.reads[name].join_columns, how="semi"
                    )
                yield day, frames

    def _by_day(self, name: str, view: View, only: pl.DataFrame | None) -> dict[Day, pl.DataFrame]:
        scans = {day: part.scan().select(self._columns(name)) for day, part in view.by_day().items()}
        if only is not None:
            scans = {
                day: rows.join(only.lazy(), on=only.columns, how="semi", nulls_equal=True, maintain_order="left")
                for day, rows in scans.items()
            }
        return dict(zip(scans, pl.collect_all(scans.values()), strict=True))

    def _empty(self, name: str) -> pl.DataFrame:
        return self.states[name].view.spec.empty().select(self._columns(name))

    def reach(self, read: Input, days: Iterable[Day]) -> set[Day]:
        """The model's days that see these days of an input."""
        return self._model.spec.own_days(shifted(days, -read.lookahead, read.lookback))

    def _has_per(self, name: str) -> bool:
        """A joined row's own values are those of the rows that it joins only if it joins on them."""
        theirs, ours, read = self.states[name].table.spec.schema, self._model.spec.schema, self.reads[name]
        return all(
            theirs.get(column) == ours[column] and (read.by == "partition" or column in read.join_columns)
            for column in self._model.contract.per
        )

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
        visible = self._model.visible_columns(spec, name)
        # A row can stem only from an input whose key the model sees, or from the first.
        may_be_origin = name == next(iter(self.reads)) or not self.reads[name].columns or set(spec.key) <= set(visible)
        proof = PROOF if may_be_origin else PROOF[:1]
        return list(dict.fromkeys([*visible, *(c for c in proof if c in spec.by_name and self._model.is_enriched)]))
