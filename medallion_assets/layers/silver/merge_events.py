"""Merging events: the first to arrive under a key stays."""

from bisect import bisect_left, bisect_right
from collections import Counter

import polars as pl
from pyiceberg.manifest import DataFile

from medallion_assets.contract.days import date_of
from medallion_assets.lake.parquet import EPOCH
from medallion_assets.lake.view import View, day_of
from medallion_assets.layers.silver import order
from medallion_assets.layers.silver.draft import Merged
from medallion_assets.layers.silver.merge import Merger
from medallion_assets.layers.silver.splitter import IDENTITY


class EventMerger(Merger):
    def merge(self, rows: pl.DataFrame | None, touched: pl.DataFrame | None) -> Merged:
        assert rows is not None, "events have no history to fold again"
        stored = self._within_window(rows).matching(rows.select(self.key)).collect()
        events = pl.concat([stored.with_columns(_new=False), rows.with_columns(_new=True)], how="diagonal")
        events = events.sort(*self.key, *IDENTITY)
        alone = events.select(order.starts_key(self.key) & order.ends_key(self.key)).to_series()
        if alone.all():
            return Merged(events)
        firsts, conflicts, duplicates = self._settle(events.filter(~alone))
        refused = conflicts.with_columns(_reason=pl.lit("conflicting_duplicate"), _column=pl.lit(None, pl.String))
        accepted = pl.concat([events.filter(alone & pl.col("_new")), firsts]).sort(self.key)
        return Merged(accepted, refused=self.splitter.to_quarantine(refused), counts=Counter(duplicates=duplicates))

    def _within_window(self, rows: pl.DataFrame) -> View:
        """A repeat has its original's event time, so this finds it however late it comes."""
        window = self.source.contract.dedupe_window.days + 1
        days = rows.select(self.source.current.day.unique()).to_series()
        if days.has_nulls():
            return self.current.base
        numbers = sorted(days.to_physical())

        def is_near(file: DataFile) -> bool:
            if (day := date_of(day_of(file))) is None:
                return True
            number = (day - EPOCH).days
            return bisect_left(numbers, number - window) < bisect_right(numbers, number + window)

        return self.current.base.where(is_near)

    def _settle(self, events: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame, int]:
        """Of events that share keys, in arrival order: the new ones that stay, the conflicts, how many repeat."""
        contract, new = self.source.contract, pl.col("_new")
        values = pl.struct(list(contract.columns))
        firsts, conflicts, duplicates = [], [], 0
        # Beyond the window an event is another one, and is first in its turn.
        while events.height:
            is_first = order.starts_key(self.key)
            first = pl.when(is_first).then(pl.int_range(pl.len())).forward_fill()
            near = pl.lit(True)
            if contract.partition:
                apart = (pl.col(contract.partition) - pl.col(contract.partition).gather(first)).abs()
                near = (apart <= contract.dedupe_window).fill_null(True)
            same = pl.all_horizontal(pl.col(name).eq_missing(pl.col(name).gather(first)) for name in contract.columns)
            # A stored event beyond the first one's window may have its own repeat here.
            has_twin = (~new).any().over(values)
            judged = events.with_columns(_first=is_first, _same=same, _near=near & ~has_twin)
            firsts.append(events.filter(judged["_first"] & new))
            duplicates += judged.filter(~pl.col("_first") & new & pl.col("_same")).height
            conflicts.append(events.filter(new & ~judged["_same"] & judged["_near"]))
            events = events.filter(~judged["_first"] & ~(new & (judged["_same"] | judged["_near"])))
        return pl.concat(firsts), pl.concat(conflicts), duplicates
