"""What each format does with a run's typed rows."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from functools import partial

import polars as pl

from medallion_assets.contract.days import Day
from medallion_assets.lake.collector import Collected
from medallion_assets.lake.lake import Lake
from medallion_assets.lake.view import View
from medallion_assets.layers import tasks
from medallion_assets.layers.silver.draft import CurrentRows, Log, Merged
from medallion_assets.layers.silver.intake import Intake
from medallion_assets.layers.silver.progress import SilverProgress
from medallion_assets.layers.silver.splitter import IDENTITY, Splitter
from medallion_assets.layers.silver.staging import BUCKET_ROWS, Staging


def _note(given: Collected[pl.DataFrame], rows: pl.DataFrame) -> None:
    given.append(rows.select(IDENTITY))


def _touch(staging: Staging, key: list[str], where: pl.Expr | None, part: View) -> None:
    rows = part.scan() if where is None else part.scan().filter(where)
    staging.touch(rows.select(key).drop_nulls().unique().collect())


class Merger(ABC):
    """`take`, `merge` and `merge_across` are called in tasks, so they change nothing but collectors."""

    def __init__(
        self,
        lake: Lake,
        splitter: Splitter,
        staging: Staging,
        progress: SilverProgress,
        current: CurrentRows,
        logs: dict[str, Log],
    ) -> None:
        self.lake, self.splitter = lake, splitter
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
        given = Collected[pl.DataFrame]()
        note = partial(_note, given)
        self.quarantine.withdraw(records, note)
        if "history" in self._logs:
            self.history.withdraw(records, partial(self._note_and_fold_again, given))
        else:
            self.current.withdraw(records, note)
        rows = pl.concat([records.clear(), *given])
        self.progress.implied_deletes -= rows.height - rows.n_unique()
        return rows.n_unique()

    def _note_and_fold_again(self, given: Collected[pl.DataFrame], history: pl.DataFrame) -> None:
        _note(given, history)
        self._withdrawn(history)

    def _withdrawn(self, history: pl.DataFrame) -> None:
        self.staging.touch(history.select(self.key).drop_nulls().unique())

    def prepare(self, intake: Intake) -> Merged | None:
        """Once all rows are taken: settle whatever concerns every key."""
        return None

    @abstractmethod
    def merge(self, rows: pl.DataFrame | None, touched: pl.DataFrame | None) -> Merged:
        """One range of keys, against the tables as they were before the run."""

    def finish(self) -> pl.DataFrame | None:
        """Once every range is merged. Gives the points in the log, if any, at which a change spans ranges."""
        return None

    def merge_across(self, points: pl.DataFrame) -> Merged:
        """The keys of those changes, against the tables as the ranges have left them. Most formats have none."""
        return Merged(self.source.current.empty())

    def touch(self, view: View, where: pl.Expr | None = None) -> None:
        tasks.all_of(self.lake, partial(_touch, self.staging, self.key, where), view.in_parts(BUCKET_ROWS), threads=1)

    def touch_days(self, days: Collection[Day]) -> None:
        """Fold again every key that is on these days, or ever was."""
        if "history" in self._logs:
            self.touch(self.current.base.on_days(days))
            self.touch(self.history.base, self.source.current.on_days(days))

    def keys_of(self, *frames: pl.DataFrame | None) -> pl.DataFrame:
        """With any repeats, which do no harm in a search."""
        return pl.concat(frame.select(self.key) for frame in frames if frame is not None)
