"""Deciding what is new in a table's landing folder."""

import contextlib
import datetime as dt
import itertools
import re
from dataclasses import replace
from functools import cached_property

from pydantic import TypeAdapter

from medallion_assets.contract.source_tables import Source
from medallion_assets.decode.files.manifests import is_manifest
from medallion_assets.decode.folders import day_in_path, seems_dated
from medallion_assets.layers.bronze.batches import BatchWriter
from medallion_assets.layers.bronze.deliveries import REMOVED, RESENT, note_awaited, note_files
from medallion_assets.layers.bronze.feeds.base import Advance
from medallion_assets.layers.bronze.feeds.landing.file_marks import FileMarks
from medallion_assets.layers.bronze.feeds.landing.file_names import masked, stored_names
from medallion_assets.layers.bronze.feeds.landing.file_reader import FileReader, has_settled
from medallion_assets.layers.bronze.feeds.landing.ingest import ingest
from medallion_assets.layers.bronze.progress import FileMark
from medallion_assets.layers.suppression.screen import screen_for
from medallion_assets.runtime.outcome import Outcome
from medallion_assets.runtime.waiting import doubts_of
from medallion_assets.runtime.workspace import Workspace
from medallion_resources.errors import RefusedFileError
from medallion_resources.landing import LandingFile

# An empty file that says that a delivery is done is no part of it.
_TRIGGER = re.compile(r"(^|[._-])(done|ok|ready|complete|success|finished|trigger|trg|flag)(\.txt)?$", re.IGNORECASE)
_MARKS = TypeAdapter(dict[str, FileMark])


class LandingFiles:
    """A table's landing files, set against what Bronze has read of them."""

    def __init__(self, workspace: Workspace, source: Source, committed: FileMarks, *, to_ingest: bool = False) -> None:
        self.source = source
        self.marks = dict(committed.by_name)
        self.awaited = committed.progress.awaited
        self._committed = committed
        self._read: dict[str, dt.date] = {}
        self._workspace, self._lake = workspace, workspace.lake
        self._to_ingest = to_ingest
        marker = source.contract.marker
        self._listed, self.real_names = [], {}
        self.found = workspace.landing.files(source.source, source.table)
        found = [file for file in self.found if file.path.name != marker]
        found = [file for file in found if file.size or not _TRIGGER.search(file.path.name)]
        names = self._stored_names(found)
        for file in found:
            name = names[file.name]
            self._listed.append(file if name == file.name else replace(file, name=name))
            self.real_names[name] = file.name
        self._files = [file for file in self._listed if file.size or file.problem]
        # A file that was touched but not changed is worth no commit, so its new stamp is noted beside the table.
        self._stamps_file = f"state/{source.bronze.name}.stamps.json"
        stamps = {file.name: file.stamp for file in self._files}
        with contextlib.suppress(ValueError):
            for name, mark in _MARKS.validate_json(self._lake.store.read(self._stamps_file) or "{}").items():
                old = self.marks.get(name)
                is_touched = old and mark.stamp == stamps.get(name) != old.stamp
                if is_touched and mark.has_read_as_much_as(old):
                    self.marks[name] = mark

    def pending(self) -> list[LandingFile]:
        """The files that may hold something new. No file is opened to tell."""
        resent = {file.name for file in self._resent(dt.datetime.now(dt.UTC).date())}
        return [
            file for file in self._files if self._has_marker(file) and (self._may_be_new(file) or file.name in resent)
        ]

    def no_longer_awaited(self) -> list[str]:
        """The files that held up a full extract, and were removed. That is work for a sync, too."""
        unread = self.awaited.keys() - {file.name for file in self._missing()} if self.awaited else set()
        return sorted({*unread, *self._removed(self._day_in_doubt())})

    def note_missing(self, writer: BatchWriter) -> list[str]:
        """Call once the pending files were tried. Returns what the operator should know."""
        if self.source.contract.mode != "full":
            return []
        today = writer.ingested_at.date()
        resent = [file for file in self._resent(today) if not self._may_be_new(file)]
        note_files(writer, [file.name for file in resent], RESENT, today)
        for file in resent:
            self._take_as_part(file, today)
        for day in sorted(filter(None, {*self._read.values(), self._day_in_doubt()})):
            removed = self._removed(day)
            note_files(writer, removed, REMOVED, day)
            for name in removed:
                self.marks[name] = replace(self.marks[name], is_removed=True)
        missing, files = {}, self._missing()
        for file in files:
            # Neither a blank file nor an upload raises an alarm, so an old one must not hold up all later days.
            is_quiet = self._is_blank(file) or file in self._uploads
            undated = dt.datetime.fromtimestamp(file.modified_at, dt.UTC).date() if is_quiet else today
            with contextlib.suppress(RefusedFileError):
                missing[file.name] = day_in_path(file.name, self.source.contract) or undated
        self.awaited = note_awaited(writer, self.awaited, self._read, missing)
        return [
            f"{self._label(file.name)} is {self._state_of(file)}, so the extract of "
            f"{self.awaited[file.name]} deletes no key until that file is read or removed."
            for file in files
            if file.name in self.awaited
        ]

    def _removed(self, day: dt.date | None) -> list[str]:
        """That day's files that have left the folder since. They may have been withdrawn, or only archived."""
        listed = {file.name for file in self._listed}
        of_day = (name for name, mark in self.marks.items() if day and mark.day == day and not mark.is_removed)
        return [name for name in of_day if name not in listed]

    def _day_in_doubt(self) -> dt.date | None:
        if self.source.contract.mode != "full" or not doubts_of(self._lake, self.source.name):
            return None
        return max(filter(None, (mark.day for mark in self.marks.values())), default=None)

    def _state_of(self, file: LandingFile) -> str:
        if file in self._uploads:
            return "still under a temporary name"
        return "blank" if self._is_blank(file) else "not read"

    def _missing(self) -> list[LandingFile]:
        # A marker says that the writer is done, and then a blank file is a part with no rows.
        blank_is_whole = self.source.contract.marker is not None
        unread = [
            file
            for file in self._listed
            if not self._has_marker(file) or (not blank_is_whole if self._is_blank(file) else self._may_be_new(file))
        ]
        return [*unread, *self._uploads]

    @cached_property
    def _uploads(self) -> list[LandingFile]:
        """Without those that a later upload has overtaken."""
        contract = self.source.contract
        if contract.mode != "full" or contract.marker:
            return []
        finished, uploads = {file.name: file.modified_at for file in self._listed}, []
        begun = list(self._workspace.landing.uploads(self.source.source, self.source.table))
        names = self._stored_names(begun)
        for file in begun:
            name = names[file.name]
            self.real_names.setdefault(name, file.name)
            if finished.get(name, 0) <= file.modified_at:
                uploads.append(replace(file, name=name))
        return uploads

    def _resent(self, today: dt.date) -> list[LandingFile]:
        """The parts of an earlier day's extract that have come again beside today's, with no day in their path."""
        if not any(mark.day == today for mark in self.marks.values()):
            return []
        found = []
        for file in self._files:
            mark = self.marks.get(file.name)
            if mark is None or mark.blank or mark.day == today or file.problem:
                continue
            with contextlib.suppress(RefusedFileError, OSError):
                since = mark.arrived_at or dt.datetime.combine(today, dt.time(), dt.UTC)
                if day_in_path(file.name, self.source.contract) is None and file.arrived_at() > since:
                    found.append(file)
        return found

    def _take_as_part(self, file: LandingFile, day: dt.date) -> None:
        self._read[file.name] = day
        if self.source.contract.mode == "full":
            mark = self.marks[file.name]
            day_before = mark.day_before if mark.day == day else mark.day
            with contextlib.suppress(OSError):
                self.marks[file.name] = replace(mark, day=day, day_before=day_before, arrived_at=file.arrived_at())

    def _is_blank(self, file: LandingFile) -> bool:
        mark = self.marks.get(file.name)
        return not (file.size or file.problem) or bool(mark and mark.blank and mark.stamp == file.stamp)

    def left_for_later(self) -> list[str]:
        marker = self.source.contract.marker
        return [
            f"{self._label(file.name)} waits for {marker}." if not self._has_marker(file) else
            f"{self._label(file.name)} ends in the middle of a line, which is left for its writer to finish."
            for file in self._files
            if not self._has_marker(file) or (file.name in self.marks and self.marks[file.name].waiting)
        ]  # fmt: skip

    def _label(self, name: str) -> str:
        real = self.real_names[name]
        return f"landing/{self.source.source}/{self.source.table}/{real if real == name else masked(real)}"

    def ingest(self, writer: BatchWriter, outcome: Outcome) -> None:
        """Read the pending files."""
        pending = []
        for file in self.pending():
            if is_manifest(file, self.source.contract):
                self.marks[file.name] = FileMark(stamp=file.stamp, checksum="manifest", size=0)
            else:
                pending.append(file)
        self._read_files(pending, self.marks, writer, outcome)
        self._read_files(self._returned(writer.ingested_at.date()), {}, writer, outcome)
        undated = [name for name in self._read if seems_dated(name)]
        if undated and self.source.contract.kind.is_extract:
            outcome.notes.append(
                f"{self._label(undated[0])} counts as today's extract, as does any other file in such a folder. "
                "To give it its own day, name the folder batch_date=YYYY-MM-DD."
            )

    def _returned(self, today: dt.date) -> list[LandingFile]:
        """Parts that the last extract lacked, and that are back as they were. Their rows are gone, so they are new."""
        days = {day for mark in self.marks.values() for day in (mark.day, mark.day_before) if day and day < today}
        last_day = max(days, default=today)
        returned = []
        for file in self._resent(today):
            mark = self.marks[file.name]
            if mark.day and mark.day < last_day and mark.arrived_at and file.modified_at > mark.arrived_at.timestamp():
                returned.append(file)
        return returned

    def _read_files(
        self, pending: list[LandingFile], marks: dict[str, FileMark], writer: BatchWriter, outcome: Outcome
    ) -> None:
        if not pending:
            return
        lake = self._lake
        screen = screen_for(self._workspace, self.source)
        reader = FileReader(lake, self.source, screen, self._workspace.landing, lake.cluster is not None)
        for file, tried in zip(pending, ingest(lake, reader, writer, pending, marks), strict=True):
            if tried.mark:
                mark = tried.mark
                if old := self.marks.get(file.name):
                    mark = replace(mark, day=old.day, day_before=old.day_before, arrived_at=old.arrived_at)
                self.marks[file.name] = mark
                if tried.day:
                    self._take_as_part(file, tried.day)
            elif tried.refusal:
                outcome.refused.append(f"{self._label(file.name)} {tried.refusal}.")
            else:
                outcome.notes.append(f"{self._label(file.name)} is still being written, and is left for later.")

    def advance(self) -> Advance:
        """It has moved if more has been read than is committed, be it only blank lines."""
        committed = self._committed
        differing = committed.differing(self.marks)
        has_read = any(not mark.has_read_as_much_as(committed.by_name.get(name)) for name, mark in differing.items())
        has_moved = has_read or self.awaited != committed.progress.awaited or committed.needs_a_part
        return Advance(committed.progress_with(differing, may_write=has_moved) | {"awaited": self.awaited}, has_moved)

    def note_stamps(self) -> None:
        """Call when there is nothing to commit."""
        if touched := self._committed.differing(self.marks):
            self._lake.store.write(self._stamps_file, _MARKS.dump_json(touched))

    def _stored_names(self, files: list[LandingFile]) -> dict[str, str]:
        names, known = [file.name for file in files], {*self.marks, *self.awaited}
        return stored_names(self._workspace, self.source, names, known, to_store=self._to_ingest)

    def _has_marker(self, file: LandingFile) -> bool:
        marker = self.source.contract.marker
        if marker is None or file.name in self.marks:
            return True
        # Spark puts it above the folders that partition the rows.
        folders = reversed(self.real_names[file.name].split("/")[:-1])
        partitions = sum(1 for _ in itertools.takewhile(self._partitions_rows, folders))
        return any(file.has_sibling(marker, up) for up in range(partitions + 1))

    def _partitions_rows(self, folder: str) -> bool:
        try:
            return "=" in folder and day_in_path(f"{folder}/", self.source.contract) is None
        except RefusedFileError:
            return False

    def _may_be_new(self, file: LandingFile) -> bool:
        mark = self.marks.get(file.name)
        return mark is None or mark.stamp != file.stamp or (mark.waiting and has_settled(file))
