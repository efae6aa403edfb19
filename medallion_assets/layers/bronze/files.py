"""Deciding what is new in a table's landing folder."""

import contextlib
import datetime as dt
import json
from dataclasses import replace

from medallion_assets.contract.source_tables import Source
from medallion_assets.layers.bronze.batch_day import day_in_path, seems_dated
from medallion_assets.layers.bronze.batches import BatchWriter
from medallion_assets.layers.bronze.deliveries import note_awaited
from medallion_assets.layers.bronze.file_names import stored_name
from medallion_assets.layers.bronze.file_reader import FileReader, has_settled
from medallion_assets.layers.bronze.ingest import ingest
from medallion_assets.layers.bronze.progress import BronzeProgress, FileMark
from medallion_assets.layers.outcome import Outcome
from medallion_assets.layers.suppression.screen import screen_for
from medallion_assets.layers.workspace import Workspace
from medallion_resources.errors import RefusedFileError
from medallion_resources.landing import LandingFile


class LandingFiles:
    """A table's landing files, set against what Bronze has read of them."""

    def __init__(self, workspace: Workspace, source: Source, progress: BronzeProgress) -> None:
        self.source = source
        self.marks = dict(progress.files)
        self.awaited = progress.awaited
        self._committed = progress.files
        self._read: dict[str, dt.date] = {}
        self._workspace, self._lake = workspace, workspace.lake
        marker = source.contract.marker
        self._listed, self.real_names = [], {}
        for file in workspace.landing.files(source.source, source.table):
            if file.path.name != marker:
                # One that was read before the source had subjects must not look new.
                name = file.name if file.name in self.marks else stored_name(file.name, source.contract)
                self._listed.append(file if name == file.name else replace(file, name=name))
                self.real_names[name] = file.name
        self._files = [file for file in self._listed if file.size or file.problem]
        # A file that was touched but not changed is worth no commit, so its new stamp is noted beside the table.
        self._stamps_file = f"state/{source.bronze.name}.stamps.json"
        with contextlib.suppress(ValueError):
            for name, noted in json.loads(self._lake.store.read(self._stamps_file) or "{}").items():
                mark, committed = FileMark.model_validate(noted), self.marks.get(name)
                if mark.has_read_as_much_as(committed):
                    self.marks[name] = mark

    def pending(self) -> list[LandingFile]:
        """The files that may hold something new. No file is opened to tell."""
        return [file for file in self._files if self._has_marker(file) and self._may_be_new(file)]

    def no_longer_awaited(self) -> list[str]:
        """The files that held up a full extract's deletions, and were removed. That is work for a sync, too."""
        return sorted(self.awaited.keys() - {file.name for file in self._missing()})

    def note_missing(self, writer: BatchWriter) -> list[str]:
        """Call once the pending files were tried. Returns what the operator should know."""
        if self.source.contract.mode != "full":
            return []
        missing, files = {}, self._missing()
        for file in files:
            # A blank file raises no alarm, so an old one must not hold up all later days.
            undated = (
                dt.datetime.fromtimestamp(file.modified_at, dt.UTC) if self._is_blank(file) else writer.ingested_at
            )
            with contextlib.suppress(RefusedFileError):
                missing[file.name] = day_in_path(file.name, self.source.contract) or undated.date()
        self.awaited = note_awaited(writer, self.awaited, self._read, missing)
        return [
            f"{self.label(file)} is {'blank' if self._is_blank(file) else 'not read'}, so the extract of "
            f"{self.awaited[file.name]} deletes no key until that file is read or removed."
            for file in files
            if file.name in self.awaited
        ]

    def _missing(self) -> list[LandingFile]:
        # A marker says that the writer is done, and then a blank file is a part with no rows.
        blank_is_whole = self.source.contract.marker is not None
        return [
            file
            for file in self._listed
            if not self._has_marker(file) or (not blank_is_whole if self._is_blank(file) else self._may_be_new(file))
        ]

    def _is_blank(self, file: LandingFile) -> bool:
        mark = self.marks.get(file.name)
        return not (file.size or file.problem) or bool(mark and mark.blank and mark.stamp == file.stamp)

    def left_for_later(self) -> list[str]:
        marker = self.source.contract.marker
        return [
            f"{self.label(file)} waits for {marker}." if not self._has_marker(file) else
            f"{self.label(file)} ends in the middle of a line, which is left for its writer to finish."
            for file in self._files
            if not self._has_marker(file) or (file.name in self.marks and self.marks[file.name].waiting)
        ]  # fmt: skip

    def label(self, file: LandingFile) -> str:
        return f"landing/{self.source.source}/{self.source.table}/{self.real_names[file.name]}"

    def ingest(self, writer: BatchWriter, outcome: Outcome) -> None:
        """Read the pending files."""
        if not (pending := self.pending()):
            return
        lake = self._lake
        reader = FileReader(lake, self.source, screen_for(self._workspace, self.source), lake.cluster is not None)
        for file, tried in zip(pending, ingest(lake, reader, writer, pending, self.marks), strict=True):
            if tried.mark:
                self.marks[file.name] = tried.mark
                self._read |= {file.name: tried.day} if tried.day else {}
            elif tried.refusal:
                outcome.refused.append(f"{self.label(file)} {tried.refusal}.")
            else:
                outcome.notes.append(f"{self.label(file)} is still being written, and is left for later.")
        undated = [file for file in pending if file.name in self._read and seems_dated(file.name)]
        if undated and self.source.contract.format == "extract":
            outcome.notes.append(
                f"{self.label(undated[0])} counts as today's extract, as does any other file in such a folder. "
                "To give it its own day, name the folder batch_date=YYYY-MM-DD."
            )

    @property
    def has_moved(self) -> bool:
        """Whether more has been read than is committed, be it only blank lines."""
        return any(not mark.has_read_as_much_as(self._committed.get(name)) for name, mark in self.marks.items())

    def note_stamps(self) -> None:
        """Call when there is nothing to commit."""
        touched = {name: mark.model_dump() for name, mark in self.marks.items() if mark != self._committed.get(name)}
        if touched:
            self._lake.store.write(self._stamps_file, json.dumps(touched))

    def _has_marker(self, file: LandingFile) -> bool:
        marker = self.source.contract.marker
        return marker is None or file.name in self.marks or file.has_sibling(marker)

    def _may_be_new(self, file: LandingFile) -> bool:
        mark = self.marks.get(file.name)
        return mark is None or mark.stamp != file.stamp or (mark.waiting and has_settled(file))
