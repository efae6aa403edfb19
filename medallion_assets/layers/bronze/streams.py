"""Opening a file's content, whatever it was compressed or encoded with."""

import codecs
import gzip
import io
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, cast

from medallion_resources.errors import RefusedFileError

# A file may unzip to this many times its size, and to the floor in any case. Real logs stay under 200.
MAX_EXPANSION = 500
EXPANSION_FLOOR = 64 << 20
MAX_FILE_BYTES = 64 << 30
_BOMS = [
    (codecs.BOM_UTF32_LE, "utf-32"), (codecs.BOM_UTF32_BE, "utf-32"), (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"), (codecs.BOM_UTF16_BE, "utf-16"),
]  # fmt: skip

_MAX_BLOCK_LINES = 1 << 20


class CutShortError(RefusedFileError):
    """A text that stops in the middle of a record, as it does while it is being written."""

    def __init__(self, line: int, mend: str = "Deliver it again") -> None:
        super().__init__(f"ends in the middle of line {line}. {mend}")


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
    """The content of a file that may be gzip, going by its first bytes and not its name."""
    with stream:
        yield io.BufferedReader(_Filter(_gunzip(stream)), 1 << 16) if peek(stream, 2) == b"\x1f\x8b" else stream


def check_expansion(stream: IO[bytes]) -> None:
    """Unzipping costs little beside reading, so a gzip file that starts suspiciously dense is unzipped once first."""
    with stream, suppress(zlib.error):
        head = peek(stream)
        if len(zlib.decompressobj(wbits=31).decompress(head)) * 2 > len(head) * MAX_EXPANSION:
            deque(_gunzip(stream), maxlen=0)


def blocks(stream: IO[bytes], size: int) -> Iterator[bytes]:
    """Blocks of up to `size` bytes; smaller ones where lines are so short that a block's rows would fill the memory."""
    while block := stream.read(size):
        # A sample clears nearly every block, and spares counting all of it.
        if block[::251].count(b"\n") * 251 <= _MAX_BLOCK_LINES or block.count(b"\n") <= _MAX_BLOCK_LINES:
            yield block
        else:
            yield from (block[at : at + _MAX_BLOCK_LINES] for at in range(0, len(block), _MAX_BLOCK_LINES))


def marked_charset(head: bytes) -> str | None:
    """The character set that a text's first bytes give away, if it is not plain UTF-8."""
    for mark, name in _BOMS:
        if head.startswith(mark):
            return name
    even, odd = head[0:64:2], head[1:64:2]
    if len(odd) >= 2 and 0 not in even and odd.count(0) * 2 > len(odd):
        return "utf-16-le"
    if len(odd) >= 2 and 0 not in odd and even.count(0) * 2 > len(even):
        return "utf-16-be"
    return None


def as_utf8(stream: IO[bytes], charset: str | None) -> IO[bytes]:
    """Text as UTF-8 with no byte order mark. UTF-8 itself passes through unchecked, so a broken character survives."""
    charset = marked_charset(peek(stream)) or charset
    if charset in (None, "utf-8", "utf-8-sig"):
        if peek(stream, 3) == codecs.BOM_UTF8:
            stream.read(3)
        return stream
    return io.BufferedReader(_Filter(_transcode(stream, charset)), 1 << 16)


def _gunzip(stream: IO[bytes]) -> Iterator[bytes]:
    total = 0
    try:
        with gzip.GzipFile(fileobj=stream) as content:
            while block := content.read(1 << 20):
                total += len(block)
                if total > min(max(EXPANSION_FLOOR, stream.tell() * MAX_EXPANSION), MAX_FILE_BYTES):
                    raise RefusedFileError(
                        f"unzips to over {MAX_EXPANSION} times its size, or over {MAX_FILE_BYTES >> 30} GiB. "
                        "If it is real data, unzip it and deliver it in parts"
                    )
                yield block
    except EOFError:
        raise RefusedFileError(
            "is a gzip file that ends early. If it is still being written, run again later; if not, deliver it again"
        ) from None
    except (gzip.BadGzipFile, zlib.error):
        raise RefusedFileError("is a damaged gzip file. Deliver it again") from None


def _transcode(stream: IO[bytes], charset: str) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(charset)()
    try:
        while block := stream.read(1 << 20):
            yield decoder.decode(block).encode()
        yield decoder.decode(b"", final=True).encode()
    except UnicodeError:
        raise RefusedFileError(
            f"is not valid {charset} text. Save it as UTF-8, or name its character set with `charset`"
        ) from None
