"""Readers of whole files. Each yields frames of Bronze's columns, with a row as a JSON object in `payload`.

A reader raises RefusedFileError for a file that it cannot read in full and without guessing.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import polars as pl

from medallion_assets.contract.source_tables import Source
from medallion_assets.layers.bronze.streams import as_utf8, peek, unzipped
from medallion_resources.errors import RefusedFileError

Kind = Literal["line", "csv", "avro", "parquet"]
_FOREIGN = {
    b"PK\x03\x04": "a zip archive or an Excel workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"%PDF-": "a PDF",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"BZh91AY": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
}


def kind_of(path: Path, name: str, *, is_extract: bool) -> Kind:
    """What a file holds, by its first bytes, and by its name only where they do not say."""
    suffix = Path(name.lower().removesuffix(".gz")).suffix
    with unzipped(path.open("rb")) as stream:
        head = peek(stream)
        if head.startswith(b"Obj\x01"):
            return "avro"
        if head.startswith(b"PAR1"):
            return "parquet"
        for magic, what in _FOREIGN.items():
            if head.startswith(magic):
                raise RefusedFileError(f"is {what}. Deliver CSV, JSON Lines, Avro or Parquet, plain or gzip")
        if head and suffix in (".avro", ".parquet"):
            raise RefusedFileError(f"does not start as {suffix[1:].title()} files do. Deliver it again, or rename it")
        if head and name.lower().endswith(".gz") and stream.seekable():
            raise RefusedFileError("does not start as gzip files do. Deliver it again, or rename it")
        text = peek(as_utf8(stream, None))
    looks_like_json = text.lstrip().startswith((b"{", b"["))
    if b"\x00" in text and not (looks_like_json or b'\n{"' in text):
        raise RefusedFileError("is not text. Deliver CSV, JSON Lines, Avro or Parquet, plain or gzip")
    if suffix in (".csv", ".tsv"):
        return "csv"
    return "csv" if is_extract and not looks_like_json and suffix not in (".json", ".jsonl", ".ndjson") else "line"


def read(kind: Kind, path: Path, source: Source) -> Iterator[pl.DataFrame]:
    # Imported as needed, since most runs need one reader or none.
    match kind:
        case "line":
            from medallion_assets.layers.bronze.readers.json_file import read_json

            return read_json(path, source)
        case "csv":
            from medallion_assets.layers.bronze.readers.csv_file import read_csv

            return read_csv(path, source)
        case "avro":
            from medallion_assets.layers.bronze.readers.avro_file import read_avro

            return read_avro(path, source)
        case "parquet":
            from medallion_assets.layers.bronze.readers.parquet_file import read_parquet

            return read_parquet(path, source)
