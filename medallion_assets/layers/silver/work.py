"""The tasks of a Silver run: splitting a chunk, merging a range of keys, writing what was refused."""

import copy
import datetime as dt
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import polars as pl
from pyiceberg.manifest import DataFile

from medallion_assets.decode.splitter import Split
from medallion_assets.lake.horizon import is_kept
from medallion_assets.lake.table import Table
from medallion_assets.lake.view import View
from medallion_assets.layers.silver import checks
from medallion_assets.layers.silver.draft import Merged
from medallion_assets.layers.silver.intake import Intake
from medallion_assets.layers.silver.merger import Merger
from medallion_assets.layers.silver.rewrite import Placed, place
from medallion_assets.layers.silver.staging import KeyRange
from medallion_assets.runtime.audit import Audit
from medallion_assets.runtime.parallel import meanwhile
from medallion_assets.runtime.spill import Slice, Spiller, read_each
from medallion_resources.synced_io import note_as_read


@dataclass
class Taken:
    """What a chunk came to, beside the rows that it has staged."""

    records: int = 0
    control: int = 0
    unknown_fields: set[str] = field(default_factory=set)
    repeatable: bool = True
    refused: list[Slice] = field(default_factory=list)
    source_time: dt.datetime | None = None


@dataclass
class Quarantined:
    files: list[DataFile] = field(default_factory=list)
    reasons: Counter[tuple[str, str | None]] = field(default_factory=Counter)


@dataclass
class RangeResult:
    """What a range of keys came to."""

    history: list[DataFile]
    quarantined: Quarantined
    counts: Counter[str]
    found: object  # what its audit collected
    placed: Placed


def split_chunk(merger: Merger[Any], spiller: Spiller, intake: Intake, files: tuple[DataFile, ...]) -> Taken:
    records = intake.read(intake.bronze.of(files))
    note_as_read(file.file_path for file in files)
    return take_split(merger, spiller, (records.height, merger.splitter.split(records))) if records.height else Taken()


def take_split(merger: Merger[Any], spiller: Spiller, part: tuple[int, Split]) -> Taken:
    records, split = part
    if records:
        merger.take(split)
    refused = spiller.put_all([split.quarantine] if split.quarantine.height else [])
    return Taken(records, split.control, split.unknown_fields, split.repeatable, refused, split.source_time)


def write_history(merger: Merger[Any], merged: Merged) -> list[DataFile]:
    return [] if merged.history is None else merger.history.table.write(merged.history)


def quarantine_spilled(table: Table, slices: list[Slice]) -> Quarantined:
    spilled = read_each(slices)
    return _quarantine(table, pl.concat(spilled[each] for each in slices))


def _quarantine(table: Table, rows: pl.DataFrame | None) -> Quarantined:
    if rows is None:
        return Quarantined()
    counts = rows.group_by("reason", "column").len().iter_rows()
    return Quarantined(table.write(rows), Counter({(reason, column): count for reason, column, count in counts}))


@dataclass(frozen=True)
class RangeTasks:
    merger: Merger[Any]
    audit: Audit
    spiller: Spiller
    view: View  # of the current table
    is_all: bool  # whether one task has all the keys

    def merge(self, keys: KeyRange) -> RangeResult:
        return self._finish(self.merger.merge(keys.read(keys.changes), keys.read(keys.touched)))

    def merge_again(self, keys: KeyRange) -> RangeResult:
        return self._finish(self.merger.merge_again(self.merger.keys_of(keys.read(keys.touched))))

    def _finish(self, merged: Merged) -> RangeResult:
        # Ranges run side by side, and their findings are to be added in order.
        merger, audit = self.merger, copy.copy(self.audit)
        if merged.incomplete is not None:
            lacks = "history lacks a value that the connector left out; it is null, or if required, its row waits"
            audit.offend("values_available", lacks, merged.incomplete)
        rows = checks.without_incomplete(audit, merger.source, merged.current, merger.splitter.digest)
        if merger.progress.kept_from:
            # History still has the keys of the days that `retain_rows` has removed.
            rows = rows.filter(is_kept(merger.source.current, merger.progress.kept_from))
        with meanwhile(partial(write_history, merger, merged)) as history:
            placed = place(merger.current.table, self.view, self.spiller, rows, merged.replaces, is_all=self.is_all)
            quarantined = _quarantine(merger.quarantine.table, merged.refused)
        return RangeResult(history.result(), quarantined, merged.counts, audit.collected(), placed)
