"""Merging extracts: history takes every row, and a key's current row is its latest, by batch day and then arrival."""

from collections.abc import Collection, Sequence
from typing import Any

import polars as pl

from medallion_assets.contract.days import Day
from medallion_assets.layers import tasks
from medallion_assets.layers.bronze.deliveries import Delivery
from medallion_assets.layers.silver import order
from medallion_assets.layers.silver.draft import Merged
from medallion_assets.layers.silver.intake import Intake
from medallion_assets.layers.silver.merge import Merger
from medallion_assets.layers.silver.splitter import IDENTITY


def latest_versions(versions: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    """From history rows, and current rows that stand for their key's history."""
    return (
        versions.with_columns(_updated_at=pl.coalesce(pl.col("^_updated_at$"), "_ingested_at"))
        .sort(*key, "_batch_day", *IDENTITY)
        .with_columns(pl.col("_ingested_at").min().over(key))
        .filter(order.ends_key(key))
    )


def present(keys: pl.DataFrame, delivered: pl.DataFrame, refused: pl.Series, key_text: pl.Expr) -> pl.DataFrame:
    """The keys that the latest day's files hold, be it in a quarantined row."""
    marked = keys.join(delivered.unique().with_columns(_delivered=True), on=keys.columns, how="left")
    in_quarantine = key_text.is_in(refused.implode()) if len(refused) else pl.lit(False)
    return marked.filter(pl.col("_delivered") | in_quarantine).select(keys.columns)


class ExtractMerger(Merger):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._from_history = False
        self._live: list[int] = []
        self._refused = pl.Series(dtype=pl.String)

    def touch_days(self, days: Collection[Day]) -> None:
        self._from_history = True
        super().touch_days(days)

    def prepare(self, intake: Intake) -> Merged | None:
        if self.source.contract.mode != "full":
            return None
        was_live = self.progress.delivery.live
        self.progress.delivery, self._refused = tasks.one(self.lake, self._delivered, intake)
        self._live = self.progress.delivery.live
        if self._redoing or self._live != was_live:
            self.touch(self.current.base)
            if len(self._refused):
                self.touch(self.history.base, self.splitter.key_text.is_in(self._refused.implode()))
        return None

    def _delivered(self, intake: Intake) -> tuple[Delivery, pl.Series]:
        """The latest delivery, and the keys of its rows that are in quarantine."""
        delivery = self.progress.delivery.after(intake.new_records())
        live = self.quarantine.view.matching(pl.DataFrame({"_batch": delivery.live}, schema={"_batch": pl.Int64}))
        return delivery, live.select(pl.col("key").drop_nulls().unique()).collect().to_series()

    def merge(self, rows: pl.DataFrame | None, touched: pl.DataFrame | None) -> Merged:
        rows = self.history.base.spec.empty() if rows is None else rows.sort(*self.key, *IDENTITY)
        affected = keys = self.keys_of(rows, touched)
        if self.source.contract.mode == "full":
            is_live = pl.col("_batch").is_in(self._live)
            earlier = (
                self.history.base.between("_batch", min(self._live, default=0), None).matching(keys).filter(is_live)
            )
            delivered = self.keys_of(rows.filter(is_live), earlier.select(self.key).collect())
            keys = present(keys, delivered, self._refused, self.splitter.key_text)
        # A current row stands for its key's history, which grows by a whole table a day.
        known = (
            (self.current.base.of(()) if self._from_history or self._redoing else self.current.base)
            .matching(keys)
            .collect()
        )
        older = self.history.base.matching(keys.join(known, on=self.key, how="anti")).collect()
        versions = pl.concat([known, older, rows.join(keys, on=self.key, how="semi")], how="diagonal")
        return Merged(latest_versions(versions, self.key), affected, self.history.table.write(rows))
