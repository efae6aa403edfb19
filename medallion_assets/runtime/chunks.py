"""Reading Bronze a bounded chunk at a time."""

from collections.abc import Iterator

import polars as pl

from medallion_assets.contract.source_columns import IDENTITY
from medallion_assets.lake.view import View

CHUNK_ROWS = 160_000
CHUNK_STORED_BYTES = 4 << 20


def chunks_of(bronze: View) -> Iterator[View]:
    """A file of this size is one block of input, so two are still small unpacked, and share a chunk's fixed cost."""
    waiting = None
    for part in bronze.in_parts(CHUNK_ROWS, CHUNK_STORED_BYTES):
        is_block = len(part.files) == 1 and part.files[0].file_size_in_bytes < 2 * CHUNK_STORED_BYTES
        if waiting and is_block and waiting.rows + part.rows <= CHUNK_ROWS:
            yield waiting.plus(part.files)
            waiting = None
            continue
        if waiting:
            yield waiting
            waiting = None
        if is_block:
            waiting = part
        else:
            yield part
    if waiting:
        yield waiting


def records_in(bronze: View, rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """The records that these rows name, without their Kafka headers."""
    wanted = rows.select(IDENTITY)
    for chunk in chunks_of(bronze.holding(wanted)):
        found = chunk.scan().drop("headers").join(wanted.lazy(), on=IDENTITY, how="semi", maintain_order="left")
        if (records := found.collect()).height:
            yield records
