"""A JSON Lines file that is one batch."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from medallion_assets.contract.source_tables import Source
from medallion_assets.layers.bronze.lines import LineReader
from medallion_assets.layers.bronze.streams import as_utf8, unzipped
from medallion_resources.errors import RefusedFileError


def read_json(path: Path, source: Source) -> Iterator[pl.DataFrame]:
    with unzipped(path.open("rb")) as stream:
        reader = LineReader(as_utf8(stream, source.contract.charset))
        yield from reader.chunks()
    if reader.cut_line:
        raise RefusedFileError(
            f"ends in the middle of line {reader.lines + 1}. "
            "If it is still being written, run again later; if not, deliver it again"
        )
