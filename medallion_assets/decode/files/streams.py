"""Opening a file's content, whatever it was compressed or encoded with."""

import codecs
import io
import zipfile
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, cast

import webencodings

from medallion_assets.decode.files.compression import DAMAGE, ZIP, Compression, compression_in, only_member
from medallion_resources.errors import RefusedFileError

# Silver decodes one Bronze file at a time, so this bounds its memory too.
# From 32 MiB on, the C library would map fresh pages for every block.
CHUNK_BYTES = 30 << 20
# A file may unzip to this many times its size, and to the floor in any case. Real logs stay under 200.
MAX_EXPANSION = 500
EXPANSION_FLOOR = 64 << 20
MAX_FILE_BYTES = 64 << 30
TOO_DENSE = f"to over {MAX_EXPANSION} times its size, or over {MAX_FILE_BYTES >> 30} GiB. If it is real data,"
NAME_THE_CHARSET = "Save it as UTF-8, or name its character set with `charset`, such as windows-1252"

_MAX_BLOCK_LINES = 1 << 20
_SAMPLE_STEP = 4093  # a prime, so that lines of one length do not fall into step with it


class CutShortError(RefusedFileError):
    """A text that stops in the middle of a record, as it does while it is being written."""

    def __init__(self, line: int, fix: str = "Deliver it again") -> None:
        super().__init__(f"ends in the middle of line {line}. {fix}")


class WrongCharsetError(RefusedFileError):
    """A text with bytes that its character set does not have."""


class _Filter(io.RawIOBase):
    """Bytes that an iterator gives, as a stream."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._rest:
            if (block := next(self._blocks, None)) is None:
                return 0
            self._rest = memoryview(block)
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


def peek(stream: IO[bytes], count: int = 4096) -> bytes:
    return cast("io.BufferedReader[io.RawIOBase]", stream).peek(count)[:count]


@contextmanager
def unzipped(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    """The content of a file that may be compressed, going by its first bytes and not its name."""
    with stream:
        compression = compression_in(stream)
        yield io.BufferedReader(_Filter(_unpacked(stream, compression)), 1 << 16) if compression else stream


@contextmanager
def open_text(path: Path, charset: str | None) -> Iterator[IO[bytes]]:
    """A file's text, unpacked, as UTF-8."""
    with unzipped(path.open("rb")) as stream:
        if peek(stream).startswith(b"PK\x03\x04"):
            raise RefusedFileError("is an Excel workbook or another office document. Save it as CSV")
        yield as_utf8(stream, charset)


def content_suffix(path: Path, name: str) -> str:
    """That of the name which the file would have once unpacked, such as `.csv`."""
    with path.open("rb") as raw:
        compression = compression_in(raw)
        if compression is ZIP:
            with _unpacking(ZIP), zipfile.ZipFile(raw) as archive:
                name = only_member(archive).filename
    return Path(name.lower().removesuffix(compression.suffix if compression else "")).suffix


def check_expansion(stream: IO[bytes]) -> None:
    """Unpacking costs little beside reading, so a file that starts suspiciously dense is unpacked once first."""
    with stream, suppress(*DAMAGE):
        compression = compression_in(stream)
        head = peek(stream)
        if compression is ZIP:
            size = stream.seek(0, io.SEEK_END)
            with zipfile.ZipFile(stream) as archive:
                _check_size(only_member(archive).file_size, size)
        elif compression and compression.unpack_head:
            dense = len(head) * MAX_EXPANSION // 2
            if len(compression.unpack_head(head, dense)) == dense:
                deque(_unpacked(stream, compression), maxlen=0)


def blocks(stream: IO[bytes], size: int) -> Iterator[bytes]:
    """Blocks of up to `size` bytes; smaller ones where lines are so short that a block's rows would fill the memory."""
    while block := stream.read(size):
        if has_too_many_lines(block):
            yield from (block[at : at + _MAX_BLOCK_LINES] for at in range(0, len(block), _MAX_BLOCK_LINES))
        else:
            yield block


def has_too_many_lines(block: bytes) -> bool:
    # A sample clears nearly every block, and spares counting all of it.
    estimate = block[::_SAMPLE_STEP].count(b"\n") * _SAMPLE_STEP
    return estimate > _MAX_BLOCK_LINES and block.count(b"\n") > _MAX_BLOCK_LINES


def is_plain_utf8(head: bytes, charset: str | None) -> bool:
    """Whether a text that starts so is read as the bytes that it has."""
    marks = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    return charset in (None, "utf-8") and not head.startswith(marks)


def as_utf8(stream: IO[bytes], charset: str | None, errors: str = "strict") -> IO[bytes]:
    """Text as UTF-8 with no byte order mark. It is read by its byte order mark, else as `charset`, else as UTF-8."""
    return io.BufferedReader(_Filter(_transcoded(stream, charset or "utf-8", errors)), 1 << 16)


def log_as_utf8(stream: IO[bytes], charset: str | None) -> IO[bytes]:
    """As `as_utf8`, but a broken UTF-8 character stays, so that it costs a log only its own record."""
    if peek(stream, 3) == codecs.BOM_UTF8:
        stream.read(3)
        return stream
    return stream if is_plain_utf8(peek(stream), charset) else as_utf8(stream, charset)


def _unpacked(stream: IO[bytes], compression: Compression) -> Iterator[bytes]:
    total = 0
    with _unpacking(compression), compression.reader(stream) as content:
        while block := content.read(1 << 20):
            total += len(block)
            _check_size(total, stream.tell())
            yield block


def most_unpacked(packed: int, floor: int = 0) -> int:
    return min(max(floor or EXPANSION_FLOOR, packed * MAX_EXPANSION), MAX_FILE_BYTES)


def ends_early(what: str) -> RefusedFileError:
    return RefusedFileError(
        f"is {what} file that ends early. If it is still being written, run again later; if not, deliver it again"
    )


def _check_size(unpacked: int, packed: int) -> None:
    if unpacked > most_unpacked(packed):
        raise RefusedFileError(f"unzips {TOO_DENSE} unzip it and deliver it in parts")


@contextmanager
def _unpacking(compression: Compression) -> Iterator[None]:
    try:
        yield
    except EOFError:
        raise ends_early(f"a {compression.name}") from None
    except DAMAGE:
        raise RefusedFileError(f"is a damaged {compression.name} file. Deliver it again") from None


def _transcoded(stream: IO[bytes], charset: str, errors: str) -> Iterator[bytes]:
    decoder, line = webencodings.IncrementalDecoder(charset, errors), 1
    block = None
    while block != b"":
        block = stream.read(1 << 20)
        try:
            text = decoder.decode(block, final=not block).encode()
        except UnicodeDecodeError as error:
            encoding = decoder.encoding
            line += encoding.codec_info.decode(error.object[: error.start], "replace")[0].count("\n")
            if not block:
                raise CutShortError(line, "Deliver it again, or name its character set with `charset`") from None
            raise WrongCharsetError(f"is not {encoding.name.upper()} text on line {line}. {NAME_THE_CHARSET}") from None
        line += text.count(b"\n")
        yield text
