"""What each format does with a run's typed rows."""

from abc import ABC, abstractmethod
from collections.abc import Collection

import polars as pl

from medallion_assets.contract.spec import Day
from medallion_assets.lake.view import View
from medallion_assets.layers.silver.draft import CurrentRows, Log, Merged
from medallion_assets.layers.silver.progress import SilverProgress
from medallion_assets.layers.silver.splitter import IDENTITY, Splitter
from medallion_assets.layers.silver.staging import BUCKET_ROWS, Staging


class Merger(ABC):
    """`take` and `merge` are called from several threads, each with its own rows or keys."""

    def __init__(
        self, splitter: Splitter, staging: Staging, progress: SilverProgress, current: CurrentRows, logs: dict[str, Log]
    ) -> None:
        self.splitter = splitter
        self.source = splitter.source
        self.key = list(splitter.source.contract.key)
        self.staging = staging
        self.progress = progress
        self.current = current
        self._logs = logs
        self._redoing = False

    @property
    def history(self) -> Log:
        return self._logs["history"]

    @property
    def quarantine(self) -> Log:
        return self._logs["quarantine"]

    def take(self, rows: pl.DataFrame) -> None:
        self.staging.add(rows)

    def withdraw(self, records: pl.DataFrame) -> int:
        """Remove what these Bronze records gave, as they are to be split again. Returns how many had given a row."""
        self._redoing = True
        given = [records.clear()]

        def note(rows: pl.DataFrame) -> None:
            given.append(rows.select(IDENTITY))

        def note_and_fold_again(rows: pl.DataFrame) -> None:
            note(rows)
            self._withdrawn(rows)

        self.quarantine.withdraw(records, note)
        if "history" in self._logs:
            self.history.withdraw(records, note_and_fold_again)
        else:
            self.current.withdraw(records, note)
        rows = pl.concat(given)
        self.progress.implied_deletes -= rows.height - rows.n_unique()
        return rows.n_unique()

    def _withdrawn(self, history: pl.DataFrame) -> None:
        self.staging.touch(history.select(self.key).drop_nulls().unique())

    def prepare(self, new_records: pl.LazyFrame) -> Merged | None:
        """Once all rows are taken: settle whatever concerns every key."""
        return None

    @abstractmethod
    def merge(self, rows: pl.DataFrame | None, touched: pl.DataFrame | None) -> Merged:
        """One range of keys, against the tables as they were before the run."""

    def finish(self) -> Merged | None:
        """Once every range is merged: settle whatever spans ranges."""
        return None

    def touch(self, view: View, where: pl.Expr | None = None) -> None:
        for part in view.in_parts(BUCKET_ROWS):
            rows = part.scan() if where is None else part.scan().filter(where)
            self.staging.touch(rows.select(self.key).drop_nulls().unique().collect())

    def touch_days(self, days: Collection[Day]) -> None:
        """Fold again every key that is on these days, or ever was."""
        if "history" in self._logs:
            self.touch(self.current.base.on_days(days))
            self.touch(self.history.base, self.source.current.on_days(days))

    def keys_of(self, *frames: pl.DataFrame | None) -> pl.DataFrame:
        """With any repeats, which do no harm in a search."""
        return pl.concat(frame.select(self.key) for frame in frames if frame is not None)
