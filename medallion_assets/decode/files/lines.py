"""Reading JSON Lines as bytes. Nothing is parsed here, so nothing is lost."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from medallion_assets.decode import json_text
from medallion_assets.decode.files.streams import CHUNK_BYTES, blocks, has_too_many_lines
from medallion_assets.runtime.parallel import ahead
from medallion_resources.errors import RefusedFileError
from medallion_resources.landing import LandingFile

MAX_LINE_BYTES = 256 << 20
_PROBE_BYTES = 1 << 16
_SMALL_BLOCK_BYTES = 1 << 16


@dataclass(frozen=True)
class Span:
    """Whole lines of a landing file, which have been counted, and which any worker can read by themselves."""

    file: LandingFile
    start: int
    size: int
    checksum: int
    lines_before: int
    height: int


class LineReader:
    """Reads a stream once, and keeps count of how far it has taken it."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.size = 0
        self.lines = 0
        self.cut_line = b""  # a last line with no end that is not whole JSON; it is not counted as taken
        self._stream = stream
        self._rest = b""  # what follows the last line break
        self._hash = xxhash.xxh3_128()
        self._block, self._block_start = b"", 0

    @property
    def checksum(self) -> str:
        return self._hash.hexdigest()

    def skip(self, size: int, lines: int) -> None:
        while self.size < size and (block := self._stream.read(min(CHUNK_BYTES, size - self.size))):
            self._take(block)
        self.lines = lines

    def chunks(self, *, is_small: bool = False) -> Iterator[pl.DataFrame]:
        """Frames of `payload` and `_line`. Blank lines are no records. A small stream is worth no second thread."""
        self._block_start = self.size
        for whole in self._whole_lines() if is_small else ahead(self._whole_lines()):
            self._block = whole
            records, lines = records_in(self._block, self.lines)
            yield records
            self.lines += lines
            self._block_start += len(self._block) - 1
        self._block, rest = b"", self._rest
        if not rest:
            return
        last = pl.Series([rest.removesuffix(b"\r")], dtype=pl.Binary)
        if not rest.strip(b" \t\r\x1a") or _is_whole(rest):
            self._take(rest)
            yield _numbered(last, self.lines)
        else:
            self.cut_line = rest

    def cut_line_record(self) -> pl.DataFrame:
        return _numbered(pl.Series([self.cut_line], dtype=pl.Binary), self.lines)

    def span_of(self, file: LandingFile, chunk: pl.DataFrame) -> Span | None:
        """Where the chunk that was just given lies in the stream. None for a last line with no end."""
        if not self._block:
            return None
        checksum = xxhash.xxh3_64_intdigest(self._block)
        return Span(file, self._block_start, len(self._block) - 1, checksum, self.lines, chunk.height)

    def _whole_lines(self) -> Iterator[bytes]:
        for block in blocks(self._stream, CHUNK_BYTES):
            end = block.rfind(b"\n") + 1
            if len(self._rest) + (block.find(b"\n") if end else len(block)) > MAX_LINE_BYTES:
                raise RefusedFileError(f"has a line of over {MAX_LINE_BYTES >> 20} MiB. Write one record to a line")
            if not end:
                self._rest += block
                continue
            # The leading line break keeps Polars from taking the first bytes for a compression header.
            whole = b"".join((b"\n", self._rest, memoryview(block)[:end]))
            self._rest = block[end:]
            self._take(memoryview(whole)[1:])
            yield whole
            if len(block) == CHUNK_BYTES and self._stream.seekable():
                yield from self._whole_lines_in_place()

    def _whole_lines_in_place(self) -> Iterator[bytes]:
        """Each block is read from the line break before it to its own last one, which spares copying it."""
        stream, probe = self._stream, min(_PROBE_BYTES, CHUNK_BYTES)
        start, self._rest = stream.tell() - len(self._rest), b""
        while True:
            stream.seek(start + CHUNK_BYTES - probe)
            end = stream.read(probe).rfind(b"\n") + 1
            stream.seek(start - 1)
            whole = stream.read(1 + CHUNK_BYTES - probe + end) if end else b""
            if not whole.endswith(b"\n") or has_too_many_lines(whole):
                stream.seek(start)
                return
            self._take(memoryview(whole)[1:])
            start += len(whole) - 1
            yield whole

    def _take(self, block: bytes | memoryview) -> None:
        self._hash.update(block)
        self.size += len(block)


def records_in(block: bytes, lines_before: int) -> tuple[pl.DataFrame, int]:
    """Of whole lines after a leading line break. Also gives how many lines they are."""
    payloads = _split(block)[1:]
    return _numbered(payloads, lines_before), len(payloads)


def _numbered(payloads: pl.Series, lines_before: int) -> pl.DataFrame:
    numbers = pl.int_range(lines_before + 1, lines_before + 1 + len(payloads), dtype=pl.Int64)
    rows = payloads.to_frame("payload").with_columns(_line=numbers)
    # White space sorts before all that is printed, and to compare reads less than `starts_with` does.
    odd = rows.filter(pl.col("payload") < b"!")
    if odd.is_empty():
        return rows
    blank = odd.filter(pl.Series(pc.match_substring_regex(odd["payload"].to_arrow(), r"^[ \t\r\x1a]*$")))
    return rows.filter(~pl.col("_line").is_in(blank["_line"].implode()))


def _is_whole(line: bytes) -> bool:
    text, reasons = json_text.screen(pl.Series([line.decode(errors="replace").encode()]))
    if reasons[0]:
        return False
    # A number may go on, and anything else that parses is at its end.
    return not line[-1:].isdigit() and bool(json_text.extract(text, ["/op"])[json_text.VALID][0])


def _split(block: bytes) -> pl.Series:
    if len(block) > _SMALL_BLOCK_BYTES:
        with contextlib.suppress(pl.exceptions.ComputeError):
            return pl.read_lines(block).to_series().cast(pl.Binary)
    # Polars takes long to start, and refuses a block with a broken character. Arrow splits any bytes.
    lines = pc.split_pattern(pa.array([block.replace(b"\r\n", b"\n")], pa.large_binary()), b"\n").values
    return pl.Series(lines[:-1])
