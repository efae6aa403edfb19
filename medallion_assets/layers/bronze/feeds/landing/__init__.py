"""Files in a landing folder."""

import datetime as dt
import hashlib

import polars as pl

from medallion_assets.contract.source import SourceContract
from medallion_assets.lake.table import Table
from medallion_assets.layers.bronze.batches import BatchWriter
from medallion_assets.layers.bronze.feeds.base import Advance, Feed, Unread
from medallion_assets.layers.bronze.feeds.landing.file_marks import FileMarks
from medallion_assets.layers.bronze.feeds.landing.folder import LandingFiles
from medallion_assets.layers.bronze.progress import PULLED
from medallion_assets.runtime.outcome import Outcome
from medallion_assets.runtime.waiting import doubts_of
from medallion_resources.landing import LandingFile


class LandingFeed(Feed):
    _read: LandingFiles | None = None

    @staticmethod
    def serves(contract: SourceContract) -> bool:
        return not contract.kind.is_database

    def unread(self, bronze: Table, now: dt.datetime, *, with_time: bool) -> Unread:
        folder = self._folder(bronze)
        arrivals = {file: _arrival(file, now) for file in folder.pending()}
        unread = Unread(unit="files", since=min(arrivals.values(), default=None))
        for file in sorted(arrivals, key=arrivals.__getitem__):
            unread.items.append(f"{file.name} {file.stamp}")
            if mark := folder.marks.get(file.name):
                unread.growing[f"{file.name} {mark.stamp}"] = arrivals[file]
        for name in folder.no_longer_awaited():
            unread.items.append(f"{name} removed")
            unread.growing[f"{name} removed"] = now
        unread.count = len(unread.items)
        return unread

    def stamp(self) -> str | None:
        landing, source = self.workspace.landing, self.source
        found, today = self._read.found if self._read else landing.files(source.source, source.table), None
        if source.contract.mode == "full":
            if doubts_of(self.workspace.lake, source.name):
                return None
            # What a day's extract lacks counts too.
            found = [*found, *landing.uploads(source.source, source.table)]
            today = dt.datetime.now(dt.UTC).date()
        stamps = [(file.name, file.stamp, file.problem) for file in found]
        return hashlib.sha256(repr([today, stamps]).encode()).hexdigest()

    def read(self, bronze: Table, writer: BatchWriter, outcome: Outcome) -> Advance:
        folder = self._read = self._folder(bronze, to_ingest=True)
        folder.ingest(writer, outcome)
        outcome.notes += folder.left_for_later()
        outcome.notes += folder.note_missing(writer)
        return folder.advance()

    def acknowledge(self, bronze: Table, outcome: Outcome) -> None:
        if self._read and "records" not in outcome.counts:  # there was no commit
            self._read.note_stamps()

    def start_anew(self, bronze: Table, actor: str | None) -> list[str]:
        if pending := self._folder(bronze).pending():
            return [f"The landing files not read yet ({len(pending)}) count as the new epoch's."]
        return []

    def place_of(self, records: pl.DataFrame) -> str | None:
        if records.height and records["_landing_file"].fill_null(PULLED).eq(PULLED).all():
            return None
        return f"the landing files in {self.workspace.landing.address(self.source.source, self.source.table)}"

    def _folder(self, bronze: Table, *, to_ingest: bool = False) -> LandingFiles:
        return LandingFiles(self.workspace, self.source, FileMarks(bronze), to_ingest=to_ingest)


def _arrival(file: LandingFile, now: dt.datetime) -> dt.datetime:
    try:
        return min(file.arrived_at(), now)
    except OSError:
        return now
