"""A source's Silver tables with one run's work on top, not yet audited or committed."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import polars as pl
from pyiceberg.manifest import DataFile

from medallion_assets.contract.spec import Day
from medallion_assets.lake.changes import fingerprint
from medallion_assets.lake.table import FILE_ROWS, Table
from medallion_assets.lake.view import View
from medallion_assets.layers.parallel import map_ordered
from medallion_assets.layers.silver.splitter import IDENTITY

# A day's files below this size are folded into its next write, so that small runs do not pile them up.
_SMALL_FILE_ROWS = 20_000


@dataclass
class Merged:
    """What one range of keys comes to."""

    current: pl.DataFrame  # the new current rows
    replaces: pl.DataFrame | None = None  # the keys whose old rows go
    history: list[DataFile] = field(default_factory=list)
    written: list[DataFile] | None = None  # if set, `current` is only what these files of new rows leave over
    refused: pl.DataFrame | None = None  # quarantine rows
    incomplete: pl.DataFrame | None = None  # rows with a value that history lacks
    counts: Counter[str] = field(default_factory=Counter)


def _without_records(table: Table, view: View, records: pl.DataFrame, removed: Callable[[pl.DataFrame], None]) -> View:
    """The view without the rows that these Bronze records gave, which `removed` is shown a part at a time."""
    found = view.holding(records)
    paths = found.scan(with_path=True).join(records.lazy(), on=IDENTITY, how="semi").select(pl.col("_path").unique())
    for part in found.at_paths(paths.collect().to_series()).in_parts(FILE_ROWS):
        rows = part.read()
        removed(rows.join(records, on=IDENTITY, how="semi"))
        view = view.without(part).plus(table.write(rows.join(records, on=IDENTITY, how="anti", maintain_order="left")))
    return view


class Log:
    """An append-only table, history or quarantine, less whatever a stopped run left above the mark."""

    def __init__(self, table: Table, mark: int) -> None:
        self.table = table
        above = table.view.between("_batch", mark + 1, None)
        straddling = above.between("_batch", None, mark)
        kept = table.write(straddling.scan().filter(pl.col("_batch") <= mark).collect())
        self.base = self.view = table.view.without(above).plus(kept)

    def add(self, files: list[DataFile]) -> None:
        self.view = self.view.plus(files)

    def withdraw(self, records: pl.DataFrame, removed: Callable[[pl.DataFrame], None]) -> None:
        self.base = self.view = _without_records(self.table, self.view, records, removed)

    @property
    def changed_days(self) -> set[Day]:
        before = self.table.view
        return {*self.view.without(before).by_day(), *before.without(self.view).by_day()}


class CurrentRows:
    """The current table. Only the files that hold a changed key are rewritten."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.base = self.view = table.view
        self.changed_days: set[Day] = set()
        self._key = list(table.spec.key)

    def withdraw(self, records: pl.DataFrame, removed: Callable[[pl.DataFrame], None]) -> None:
        left = _without_records(self.table, self.view, records, removed)
        self.changed_days |= self.view.without(left).by_day().keys()
        self.base = self.view = left

    def write_ahead(self, merged: Merged) -> Merged:
        """Write the days that fill a file, if the range replaces no stored row. That changes nothing here yet."""
        if merged.replaces is not None and self.base.holding(merged.replaces).files:
            return merged
        rows = merged.current.select(self.table.spec.schema.names())
        days = self.table.spec.by_day(rows).values()
        files = [file for part in days if part.height >= _SMALL_FILE_ROWS for file in self.table.write(part)]
        left = pl.concat([rows.clear(), *(part for part in days if part.height < _SMALL_FILE_ROWS)])
        return replace(merged, current=left, replaces=None, written=files)

    def add(self, files: list[DataFile]) -> None:
        self.view = self.view.plus(files)
        self.changed_days |= self.view.of(files).by_day().keys()

    def apply(self, rows: pl.DataFrame, replaces: pl.DataFrame | None) -> None:
        """Put these rows in place of those keys."""
        spec = self.table.spec
        rows = rows.select(spec.schema.names())
        hit, leaving = self.view.of(()), rows.select(self._key).clear()
        if replaces is not None and (found := self._files_with(replaces)).files:
            whole_row = fingerprint(rows.columns)
            old = found.matching(replaces, with_path=True).select(*self._key, "_path", whole_row).collect()
            new = rows.with_columns(whole_row)
            # A row that is there twice is not as it should be, though its values are.
            same = old.filter(pl.len().over(self._key) == 1).join(new, on="_fingerprint", how="semi")
            rows = new.join(same, on="_fingerprint", how="anti", maintain_order="left").drop("_fingerprint")
            gone = old.join(same, on="_fingerprint", how="anti")
            hit, leaving = found.at_paths(gone["_path"].unique()), gone.select(self._key)

        arriving = spec.by_day(rows)
        days = {*arriving, *hit.by_day()}
        rewritten = hit.plus(self._small_files(self.view.without(hit).on_days(days), arriving))
        by_day = rewritten.by_day()

        def rewrite(day: Day) -> list[DataFile]:
            return self._rewrite(by_day.get(day, hit.of(())), leaving, arriving.get(day, rows.clear()))

        self.view = self.view.without(rewritten).plus(file for files in map_ordered(rewrite, days) for file in files)
        self.changed_days |= days

    def _small_files(self, view: View, arriving: dict[Day, pl.DataFrame]) -> Iterator[DataFile]:
        """Those to fold into their day's next write. This run's own go only into one as large, or it would crawl."""
        stored = self.base.paths
        for day, part in view.by_day().items():
            rows = len(arriving.get(day, ()))
            for file in sorted(part.files, key=lambda file: file.record_count):
                if file.record_count < (
                    _SMALL_FILE_ROWS if file.file_path in stored else min(_SMALL_FILE_ROWS, 2 * rows)
                ):
                    rows += file.record_count
                    yield file

    def _files_with(self, keys: pl.DataFrame) -> View:
        candidates = self.view.holding(keys)
        if not candidates.files:
            return candidates
        return candidates.at_paths(
            candidates.matching(keys, with_path=True).select(pl.col("_path").unique()).collect().to_series()
        )

    def _rewrite(self, old: View, leaving: pl.DataFrame, arriving: pl.DataFrame) -> list[DataFile]:
        """A few files at a time, in key order, so that each new file covers a narrow range of keys."""
        if not old.files:
            return self.table.write(arriving)
        lead = self._key[0]
        bounds = {file.file_path: old.bounds(file, lead) for file in old.files}
        if all(bounds.values()):
            old = old.of(sorted(old.files, key=lambda file: bounds[file.file_path] or ()))
        *earlier, last = old.in_parts(FILE_ROWS)
        files, arriving = [], arriving.sort(lead)
        for part in (*earlier, last):
            kept = part.read().join(leaving, on=self._key, how="anti")
            count = arriving.height
            if part is not last:
                count = int(arriving[lead].search_sorted(kept[lead].top_k(1), "right").sum())
            files += self.table.write(pl.concat([kept, arriving.head(count)]).sort(self._key))
            arriving = arriving.slice(count)
        return files
