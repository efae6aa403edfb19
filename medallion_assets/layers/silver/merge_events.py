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
from medallion_assets.layers.silver.horizon import is_kept
from medallion_assets.layers.silver.merge import Merger
from medallion_assets.layers.silver.splitter import IDENTITY


class EventMerger(Merger):
    def merge(self, rows: pl.DataFrame | None, touched: pl.DataFrame | None) -> Merged:
        if rows is None:
            return Merged(self.source.current.empty())
        # Of a day that `retain_rows` has removed, nothing tells a late event from a repeat.
        kept = rows.filter(is_kept(self.source.current, self.progress.kept_from)) if self.progress.kept_from else rows
        merged = self._merge(kept) if kept.height else Merged(self.source.current.empty())
        merged.counts["removed"] = rows.height - kept.height
        return merged

    def _merge(self, rows: pl.DataFrame) -> Merged:
        stored = self._within_window(rows).matching(rows.select(self.key)).collect()
        events = pl.concat([stored.with_columns(_new=False), rows.with_columns(_new=True)], how="diagonal")
        # Only the few events that may share a key need an order.
        alone = events.select(pl.struct(self.key).hash().is_unique()).to_series()
        if alone.all():
            return Merged(self._in_order(events))
        firsts, conflicts, duplicates = self._settle(events.filter(~alone).sort(*self.key, *IDENTITY))
        refused = conflicts.with_columns(_reason=pl.lit("conflicting_duplicate"), _column=pl.lit(None, pl.String))
        accepted = pl.concat([events.filter(alone & pl.col("_new")), firsts])
        return Merged(
            self._in_order(accepted),
            refused=self.splitter.to_quarantine(refused),
            counts=Counter(duplicates=duplicates),
        )

    def _in_order(self, events: pl.DataFrame) -> pl.DataFrame:
        """A table that has its own order is sorted as it is written."""
        rows = events.select(self.source.current.schema.names())
        return rows if self.source.current.sort_by else rows.sort(self.key)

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
            # The contract may have gained a column since the first came.
            same |= pl.col("_raw_sha256").eq_missing(pl.col("_raw_sha256").gather(first))
            # A stored event beyond the first one's window may have its own repeat here.
            has_twin = (~new).any().over(values)
            judged = events.with_columns(_first=is_first, _same=same, _near=near & ~has_twin)
            firsts.append(events.filter(judged["_first"] & new))
            duplicates += judged.filter(~pl.col("_first") & new & pl.col("_same")).height
            conflicts.append(events.filter(new & ~judged["_same"] & judged["_near"]))
            events = events.filter(~judged["_first"] & ~(new & (judged["_same"] | judged["_near"])))
        return pl.concat(firsts), pl.concat(conflicts), duplicates
