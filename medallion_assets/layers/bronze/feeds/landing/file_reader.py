"""Reading one landing file into a batch."""

import contextlib
import datetime as dt
import hashlib
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import polars as pl
import xxhash

from medallion_assets.contract.source_tables import Source
from medallion_assets.decode.envelopes.folder_fields import check_folders
from medallion_assets.decode.envelopes.framing import kafka_coordinates
from medallion_assets.decode.envelopes.messages import TOTAL
from medallion_assets.decode.files.base import FileFormat
from medallion_assets.decode.files.compression import compression_of
from medallion_assets.decode.files.formats import open_file
from medallion_assets.decode.files.key_conflicts import KeyConflicts
from medallion_assets.decode.files.lines import LineReader, Span, records_in
from medallion_assets.decode.files.streams import (
    CHUNK_BYTES,
    MAX_FILE_BYTES,
    CutShortError,
    check_expansion,
    is_plain_utf8,
    log_as_utf8,
    peek,
    unzipped,
)
from medallion_assets.decode.files.totals import Read, TotalsRows
from medallion_assets.decode.folders import day_in_path, folder_values
from medallion_assets.lake.lake import Lake
from medallion_assets.layers.bronze.batches import BatchWriter
from medallion_assets.layers.bronze.progress import FileMark
from medallion_assets.layers.suppression.kept_files import Withheld, copy_without
from medallion_assets.layers.suppression.screen import Screen
from medallion_resources.errors import MedallionError, RefusedFileError
from medallion_resources.landing import Landing, LandingFile
from medallion_resources.store import Store

# How long a cut last line is left for its writer to finish.
SETTLE_SECONDS = 300
_MOST_BESIDE = 1000
_SMALL_FILE_BYTES = 1 << 20


class StillBeingWrittenError(Exception):
    """The file changed while it was read."""


@dataclass(frozen=True)
class FileReader:
    lake: Lake
    source: Source
    screen: Screen | None
    landing: Landing
    on_workers: bool  # if so, a large log is only surveyed here, and others write its spans

    def read(self, file: LandingFile, old: FileMark | None, writer: BatchWriter) -> tuple[FileMark, dt.date | None]:
        """Also gives the batch day of a file that was read whole."""
        if file.problem:
            raise RefusedFileError(f"{file.problem}. Fix or remove it")
        if file.size > MAX_FILE_BYTES:
            raise RefusedFileError(f"is larger than {MAX_FILE_BYTES >> 30} GiB. Deliver it in parts")
        with contextlib.ExitStack() as stack:
            with _reading(file):
                fetched = stack.enter_context(file.fetched(self.lake.scratch("")))
            with _reading(fetched):
                check_expansion(fetched.open())
                contract = self.source.contract
                content = open_file(fetched.path, file.name, self.source, folder_values(file.name, contract))
            # A blank file is no batch, even of a full extract: it is what a failed export leaves.
            if content is None or (content.may_grow and not contract.kind.is_extract):
                mark = self._ingest_log(fetched, file, old, writer)
                return replace(mark, blank=content is None), None
            return self._ingest_whole(fetched, content, old, writer)

    def read_span(self, span: Span) -> pl.DataFrame:
        try:
            block = b"\n" + span.file.read_range(span.start, span.size)
        except OSError:
            block = b""
        if xxhash.xxh3_64_intdigest(block) != span.checksum:
            raise MedallionError(
                f"The landing file {span.file.name} was replaced while it was read, or a worker cannot read it. "
                f"{self.source.bronze.name} stays as it was; run again."
            )
        return self._log_records(records_in(block, span.lines_before)[0], span.file)

    def _ingest_log(
        self, file: LandingFile, listed: LandingFile, old: FileMark | None, writer: BatchWriter
    ) -> FileMark:
        with contextlib.ExitStack() as stack:

            def from_the_start() -> LineReader:
                return LineReader(log_as_utf8(stack.enter_context(unzipped(file.open())), self.source.contract.charset))

            with _reading(file):
                reader = from_the_start()
                if old:
                    reader.skip(old.size, old.lines)
                    if reader.checksum != old.checksum:
                        reader, old = from_the_start(), None
            given_up = None

            def chunks() -> Iterator[pl.DataFrame | Span]:
                nonlocal given_up
                with _reading(file):
                    by_span = self.on_workers and file.size - reader.size > CHUNK_BYTES and self._is_plain(file)
                    for chunk in reader.chunks(is_small=file.size < _SMALL_FILE_BYTES):
                        taken = _without_given_up_line(chunk, old)
                        span = reader.span_of(listed, chunk) if by_span and taken is chunk else None
                        yield span or taken
                cut = hashlib.sha256(reader.cut_line).hexdigest()
                if old and (old.size, old.cut_line_sha256) == (reader.size, cut):
                    given_up = cut
                elif reader.cut_line and (has_settled(file) or _is_compressed(file)):
                    given_up = cut
                    yield reader.cut_line_record()

            writer.add(each if isinstance(each, Span) else self._log_records(each, file) for each in chunks())
        waiting = bool(reader.cut_line) and given_up is None
        return FileMark(
            stamp=file.stamp,
            checksum=reader.checksum,
            size=reader.size,
            lines=reader.lines,
            cut_line_sha256=given_up,
            waiting=waiting,
        )

    def _is_plain(self, file: LandingFile) -> bool:
        """Whether its bytes are its text, so that it can be read from the middle."""
        with file.open() as raw:
            return not compression_of(peek(raw)) and is_plain_utf8(peek(raw), self.source.contract.charset)

    def _log_records(self, lines: pl.DataFrame, file: LandingFile) -> pl.DataFrame:
        return self._screened(self._located(lines.with_columns(_encoding=pl.lit("line")), file))

    def _located(self, chunk: pl.DataFrame, file: LandingFile) -> pl.DataFrame:
        if chunk["_encoding"].first() == "line":
            coordinates = kafka_coordinates(chunk["payload"], self.source.contract)
            chunk = chunk if coordinates is None else chunk.hstack(coordinates)
        check_folders(chunk, file.name, self.source.contract)
        return chunk.with_columns(_landing_file=pl.lit(file.name))

    def _screened(self, records: pl.DataFrame) -> pl.DataFrame:
        return self.screen(records) if self.screen else records

    def _records_of(self, file: LandingFile, content: FileFormat) -> Iterator[pl.DataFrame]:
        """Of a file that is one batch. It can still be refused after its last record."""

        def as_written() -> Iterator[pl.DataFrame]:
            return (self._located(chunk, file) for chunk in content.records())

        totals = TotalsRows(self.source.contract, as_written, self._files_beside(file), file.name)

        def as_stored() -> Iterator[pl.DataFrame]:
            return map(self._screened, totals.marked())

        conflicts = KeyConflicts(self.source, content.unit)
        for records in as_stored():
            conflicts.note(records)
            yield records
        conflicts.check(as_stored)

    def _files_beside(self, file: LandingFile) -> Iterator[Read]:
        """Those of its batch day: the ones before it, from the nearest, and then the ones after it."""
        contract, listed = self.source.contract, self.landing.files(self.source.source, self.source.table)
        at = next((number for number, each in enumerate(listed) if each.name == file.name), len(listed))
        day = day_in_path(file.name, contract)
        for other in [*reversed(listed[:at]), *listed[at + 1 :]][:_MOST_BESIDE]:
            with contextlib.suppress(RefusedFileError):
                if not other.problem and day_in_path(other.name, contract) == day:
                    yield partial(self._records_beside, other)

    def _records_beside(self, file: LandingFile) -> Iterator[pl.DataFrame]:
        with file.fetched(self.lake.scratch("")) as fetched:
            content = open_file(fetched.path, file.name, self.source, folder_values(file.name, self.source.contract))
            yield from content.records() if content else ()

    def _ingest_whole(
        self, file: LandingFile, content: FileFormat, old: FileMark | None, writer: BatchWriter
    ) -> tuple[FileMark, dt.date | None]:
        with _reading(file), file.open() as stream:
            sha256 = hashlib.file_digest(stream, "sha256").hexdigest()
        mark = FileMark(stamp=file.stamp, checksum=sha256, size=file.size)
        if old and old.checksum == sha256:
            return mark, None
        day = day_in_path(file.name, self.source.contract) or writer.ingested_at.date()
        bronze = self.source.bronze
        kept = f"bronze/{bronze.namespace}/{bronze.short_name}/files/batch_day={day}/{sha256}/{_safe_name(file.name)}"

        def chunks() -> Iterator[pl.DataFrame]:
            rows, withheld = 0, Withheld()
            with _reading(file):
                for chunk in self._records_of(file, content):
                    rows += int((chunk["_encoding"] != TOTAL).sum())
                    yield withheld.noting(chunk, kept)
            if not rows:
                # A full extract with no rows says that every key is gone.
                yield pl.DataFrame({"_encoding": ["empty"], "_kept_file": [kept]})
            # What lies beside its records cannot be screened for erased people.
            if withheld.records.is_empty() and not (self.screen and content.holds_more):
                _keep(file, self.lake.store, kept)
            else:
                self._keep_without(file, kept, withheld.records)

        writer.add((chunk.with_columns(_landing_file=pl.lit(file.name)) for chunk in chunks()), day)
        return mark, day

    def _keep_without(self, file: LandingFile, kept: str, withheld: pl.DataFrame) -> None:
        with contextlib.ExitStack() as stack:
            with _reading(file):
                copy = stack.enter_context(copy_without(file.path, file.name, self.source, withheld))
            if file.changed_since_listing():
                raise StillBeingWrittenError
            self.lake.store.put(kept, copy)


@contextlib.contextmanager
def _reading(file: LandingFile) -> Iterator[None]:
    """Tells a file that is bad from one that is not finished."""
    try:
        yield
    except (RefusedFileError, OSError) as error:
        if file.changed_since_listing() or (isinstance(error, CutShortError) and not has_settled(file)):
            raise StillBeingWrittenError from None
        if isinstance(error, OSError):
            why = error.strerror or str(error).partition(". ")[0]
            raise RefusedFileError(f"cannot be read ({why}). Fix or remove it") from None
        raise


def _without_given_up_line(chunk: pl.DataFrame, old: FileMark | None) -> pl.DataFrame:
    """A writer that starts again may end its cut line as it is. Bronze has that line already."""
    if old and old.cut_line_sha256 and chunk.height and chunk["_line"][0] == old.lines + 1:
        return chunk.slice(int(hashlib.sha256(chunk["payload"][0]).hexdigest() == old.cut_line_sha256))
    return chunk


def _is_compressed(file: LandingFile) -> bool:
    with file.open() as raw:
        return compression_of(peek(raw)) is not None


def has_settled(file: LandingFile) -> bool:
    return time.time() - file.modified_at > SETTLE_SECONDS


def _safe_name(name: str) -> str:
    return re.sub(r"[^\w.+=-]", "_", name.rpartition("/")[2], flags=re.ASCII)[-100:]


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
