"""Deciding what is new in a table's landing folder, and reading it."""

import contextlib
import datetime as dt
import hashlib
import json
import re
import time
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import polars as pl

from medallion_assets.contract.source_tables import Source
from medallion_assets.layers.bronze import readers
from medallion_assets.layers.bronze.batches import BatchWriter
from medallion_assets.layers.bronze.charsets import JsonCharset
from medallion_assets.layers.bronze.deliveries import note_awaited
from medallion_assets.layers.bronze.lines import LineReader
from medallion_assets.layers.bronze.progress import BronzeProgress, FileMark
from medallion_assets.layers.bronze.readers.names import check_has_key
from medallion_assets.layers.bronze.streams import MAX_FILE_BYTES, CutShortError, as_utf8, check_expansion, unzipped
from medallion_assets.layers.framing import kafka_coordinates
from medallion_assets.layers.suppression.kept_files import Withheld, copy_without
from medallion_assets.layers.suppression.screen import Screen, screen_for
from medallion_assets.layers.workspace import Workspace
from medallion_resources.errors import RefusedFileError
from medallion_resources.landing import LandingFile
from medallion_resources.store import Store

# How long a cut last line is left for its writer to finish.
SETTLE_SECONDS = 300


class StillBeingWrittenError(Exception):
    """The file changed while it was read."""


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
        listed = workspace.landing.files(source.source, source.table)
        self._listed = [file for file in listed if file.path.name != marker]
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
                missing[file.name] = _day_in_path(file.name) or undated.date()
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
        return f"landing/{self.source.source}/{self.source.table}/{file.name}"

    def ingest(self, file: LandingFile, writer: BatchWriter) -> None:
        if file.problem:
            raise RefusedFileError(f"{file.problem}. Mend or remove it")
        if file.size > MAX_FILE_BYTES:
            raise RefusedFileError(f"is larger than {MAX_FILE_BYTES >> 30} GiB. Deliver it in parts")
        with contextlib.ExitStack() as stack:
            with _reading(file):
                fetched = stack.enter_context(file.fetched(self._lake.scratch("")))
            self._ingest_fetched(fetched, writer)

    def _ingest_fetched(self, file: LandingFile, writer: BatchWriter) -> None:
        is_extract = self.source.contract.format == "extract"
        with _reading(file):
            check_expansion(file.open())
            kind = readers.kind_of(file.path, file.name, is_extract=is_extract)
        # A blank file is no batch, even of a full extract: it is what a failed export leaves.
        if kind is None or (kind == "line" and not is_extract):
            self.marks[file.name] = self._ingest_log(file, writer).model_copy(update={"blank": kind is None})
        else:
            self.marks[file.name] = self._ingest_whole(file, kind, writer)

    @property
    def has_moved(self) -> bool:
        """Whether more has been read than is committed, be it only blank lines."""
        return any(not mark.has_read_as_much_as(self._committed.get(name)) for name, mark in self.marks.items())

    def note_stamps(self) -> None:
        """Call when there is nothing to commit."""
        touched = {name: mark.model_dump() for name, mark in self.marks.items() if mark != self._committed.get(name)}
        if touched:
            self._lake.store.write(self._stamps_file, json.dumps(touched))

    @cached_property
    def _screen(self) -> Screen | None:
        return screen_for(self._workspace, self.source)

    def _has_marker(self, file: LandingFile) -> bool:
        marker = self.source.contract.marker
        return marker is None or file.name in self.marks or file.has_sibling(marker)

    def _may_be_new(self, file: LandingFile) -> bool:
        mark = self.marks.get(file.name)
        return mark is None or mark.stamp != file.stamp or (mark.waiting and _has_settled(file))

    def _ingest_log(self, file: LandingFile, writer: BatchWriter) -> FileMark:
        old = self.marks.get(file.name)
        with contextlib.ExitStack() as stack:

            def from_the_start() -> LineReader:
                return LineReader(as_utf8(stack.enter_context(unzipped(file.open())), self.source.contract.charset))

            with _reading(file):
                reader = from_the_start()
                if old:
                    reader.skip(old.size, old.lines)
                    if reader.sha256 != old.sha256:
                        reader, old = from_the_start(), None
            charset = JsonCharset(file.path, self.source.contract)
            given_up = None

            def chunks() -> Iterator[pl.DataFrame]:
                nonlocal given_up
                with _reading(file):
                    for chunk in reader.chunks():
                        yield charset.as_utf8(_without_given_up_line(chunk, old))
                cut = hashlib.sha256(reader.cut_line).hexdigest()
                if old and (old.size, old.cut_line_sha256) == (reader.size, cut):
                    given_up = cut
                elif reader.cut_line and (_has_settled(file) or file.name.lower().endswith(".gz")):
                    given_up = cut
                    yield reader.cut_line_record()

            writer.add(self._with_origin(chunk, file, "line") for chunk in chunks())
        waiting = bool(reader.cut_line) and given_up is None
        return FileMark(
            stamp=file.stamp,
            sha256=reader.sha256,
            size=reader.size,
            lines=reader.lines,
            cut_line_sha256=given_up,
            waiting=waiting,
        )

    def _with_origin(self, chunk: pl.DataFrame, file: LandingFile, kind: readers.Kind) -> pl.DataFrame:
        encoding = "line" if kind == "json" else kind
        coordinates = kafka_coordinates(chunk["payload"], self.source.contract) if encoding == "line" else None
        located = chunk if coordinates is None else chunk.hstack(coordinates)
        located = located.with_columns(_file=pl.lit(file.name), _encoding=pl.lit(encoding))
        return self._screen(located) if self._screen else located

    def _ingest_whole(self, file: LandingFile, kind: readers.Kind, writer: BatchWriter) -> FileMark:
        with _reading(file), file.open() as stream:
            sha256 = hashlib.file_digest(stream, "sha256").hexdigest()
        mark = FileMark(stamp=file.stamp, sha256=sha256, size=file.size)
        if file.name in self.marks and self.marks[file.name].sha256 == sha256:
            return mark
        day = _day_in_path(file.name) or writer.ingested_at.date()
        bronze = self.source.bronze
        kept = f"bronze/{bronze.namespace}/{bronze.short_name}/files/batch_day={day}/{sha256}/{_safe_name(file.path)}"

        def chunks() -> Iterator[pl.DataFrame]:
            rows, withheld = 0, Withheld()
            with _reading(file):
                for chunk in readers.read(kind, file.path, self.source):
                    if not rows and kind in ("line", "json") and self.source.contract.mode == "full":
                        check_has_key(chunk["payload"], self.source.contract)
                    rows += chunk.height
                    yield withheld.noting(self._with_origin(chunk, file, kind), kept)
            if not rows:
                # A full extract with no rows says that every key is gone.
                yield pl.DataFrame({"_encoding": ["empty"], "_kept_file": [kept]})
            if withheld.records.is_empty():
                _keep(file, self._lake.store, kept)
            else:
                self._keep_without(file, kept, withheld.records)

        writer.add((chunk.with_columns(_file=pl.lit(file.name)) for chunk in chunks()), day)
        self._read[file.name] = day
        return mark

    def _keep_without(self, file: LandingFile, kept: str, withheld: pl.DataFrame) -> None:
        with contextlib.ExitStack() as stack:
            with _reading(file):
                copy = stack.enter_context(copy_without(file.path, file.name, self.source, withheld))
            if file.changed_since_listing():
                raise StillBeingWrittenError
            self._lake.store.put(kept, copy)


@contextlib.contextmanager
def _reading(file: LandingFile) -> Iterator[None]:
    """Tells a file that is bad from one that is not finished."""
    try:
        yield
    except (RefusedFileError, OSError) as error:
        if file.changed_since_listing() or (isinstance(error, CutShortError) and not _has_settled(file)):
            raise StillBeingWrittenError from None
        if isinstance(error, OSError):
            raise RefusedFileError(
                f"cannot be read ({error.strerror or str(error).partition('. ')[0]}). Mend or remove it"
            ) from None
        raise


def _without_given_up_line(chunk: pl.DataFrame, old: FileMark | None) -> pl.DataFrame:
    """A writer that starts again may end its cut line as it is. Bronze has that line already."""
    if old and old.cut_line_sha256 and chunk.height and chunk["_line"][0] == old.lines + 1:
        return chunk.slice(int(hashlib.sha256(chunk["payload"][0]).hexdigest() == old.cut_line_sha256))
    return chunk


def _has_settled(file: LandingFile) -> bool:
    return time.time() - file.modified_at > SETTLE_SECONDS


def _day_in_path(name: str) -> dt.date | None:
    days = re.findall(r"=(\d{4}-\d\d-\d\d)/", name)
    try:
        return dt.date.fromisoformat(days[-1]) if days else None
    except ValueError:
        raise RefusedFileError(f"is in a folder for {days[-1]}, which is no date. Rename the folder") from None


def _safe_name(path: Path) -> str:
    return re.sub(r"[^\w.+=-]", "_", path.name, flags=re.ASCII)[-100:]


def _keep(file: LandingFile, store: Store, name: str) -> None:
    # The name holds the content's hash, so a copy that is there is the same file, or that file after an erasure.
    is_new = not store.exists(name)
    try:
        if is_new:
            store.put(name, file.path)
    except FileNotFoundError:
        if not file.changed_since_listing():
            raise
    if file.changed_since_listing():
        store.delete([name] * is_new)
        raise StillBeingWrittenError
