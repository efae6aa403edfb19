"""Telling the character set of a text that has no byte order mark."""

import codecs
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

from medallion_assets.contract.source import SourceContract
from medallion_assets.layers.bronze.streams import marked_charset, peek, unzipped
from medallion_resources.errors import RefusedFileError

_ASCII = bytes(range(128))
# What Western text lacks: unassigned bytes, long runs of accents, and a capital or a symbol within a word.
_NOT_WESTERN = re.compile(
    rb"[\x81\x8d\x8f\x90\x9d]|[\x80-\x84\x86-\x90\x98-\x9f\xa1-\xff]{4}|[\xfd-\xff]{2}|[a-z][\x82\x8e\x9f]"
    rb"|[a-z][\x83\x84\x86-\x8c\x98\x9b\xa1-\xac\xaf\xb1-\xb3\xb6\xb8-\xd6\xd8-\xde][a-z]"
    rb"|[A-Z][\x82-\x84\x86-\x89\x8b\x9b\x9f\xa1-\xa5\xb1-\xb3\xb9][a-z]"
)


@dataclass
class _Survey:
    sound: int = 0  # characters beyond ASCII that are good UTF-8
    broken: int = 0  # bytes that are not
    first_line: int = 0  # of a broken byte
    several_lines: bool = False
    western: bool = True

    @property
    def is_utf8(self) -> bool:
        """Other character sets seldom make good UTF-8 by chance, so this is UTF-8, be it with a few broken bytes."""
        return self.sound * 2 >= self.broken

    @property
    def is_windows(self) -> bool:
        return self.western and self.sound * 20 < self.broken


def charset_of(path: Path, declared: str | None) -> str | None:
    """The character set to read a file in. None for UTF-8, and where its first bytes tell."""
    if declared:
        return declared
    survey = _survey(path)
    if survey.is_utf8:
        return None
    if survey.is_windows:
        return "cp1252"
    raise RefusedFileError(
        f"is neither UTF-8 nor Windows-1252 text, from line {survey.first_line}. "
        "Save it as UTF-8, or name its character set in the contract, as in `charset: windows-1251`"
    )


class JsonCharset:
    """JSON Lines are UTF-8, unless several of a file's lines are plainly Windows-1252 and none says otherwise."""

    def __init__(self, path: Path, contract: SourceContract) -> None:
        self._path = path
        # A connector writes UTF-8, so anything else in its output is damage.
        self._may_differ = contract.charset is None and contract.format != "debezium"

    def as_utf8(self, chunk: pl.DataFrame) -> pl.DataFrame:
        if not self._may_differ or _is_utf8(chunk["payload"]) or not self._is_windows:
            return chunk
        text = b"\n".join(chunk["payload"].to_list()).decode("cp1252", errors="replace")
        return chunk.with_columns(payload=pl.Series(text.split("\n")).cast(pl.Binary))

    @cached_property
    def _is_windows(self) -> bool:
        survey = _survey(self._path)
        return survey.is_windows and survey.several_lines


def _is_utf8(payloads: pl.Series) -> bool:
    try:
        payloads.cast(pl.String)
    except pl.exceptions.ComputeError:
        return False
    return True


def _survey(path: Path) -> _Survey:
    survey, lines = _Survey(), 0
    with unzipped(path.open("rb")) as stream:
        if marked_charset(peek(stream)):
            return survey
        # Each block ends with a line, so that no character is cut in two.
        while block := stream.read(1 << 20) + stream.readline(1 << 24):
            if not block.isascii():
                _add(survey, block, lines)
            lines += block.count(b"\n")
    return survey


def _add(survey: _Survey, block: bytes, lines_before: int) -> None:
    sound = block.decode(errors="ignore")
    survey.sound += len(sound) - (len(block) - len(block.translate(None, _ASCII)))
    try:
        codecs.utf_8_decode(block)
    except UnicodeDecodeError as error:
        later = block[error.start :].partition(b"\n")[2]
        survey.several_lines |= bool(survey.broken) or not later.isascii()
        survey.first_line = survey.first_line or lines_before + block.count(b"\n", 0, error.start) + 1
        survey.broken += len(block) - len(sound.encode())
        survey.western = survey.western and not _NOT_WESTERN.search(block)
