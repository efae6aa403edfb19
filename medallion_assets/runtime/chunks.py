"""Reading Bronze a bounded chunk at a time."""

from collections.abc import Iterator

import polars as pl

from medallion_assets.contract.source_columns import IDENTITY
from medallion_assets.lake.view import View

CHUNK_ROWS = 160_000
CHUNK_STORED_BYTES = 4 << 20
CHUNK_BLOCKS = 2


def chunks_of(bronze: View, blocks: int = CHUNK_BLOCKS) -> Iterator[View]:
    """A file of this size is one block of input, so a few are still small unpacked, and share a chunk's fixed cost."""
    waiting = bronze.of(())
    for part in bronze.in_parts(CHUNK_ROWS, CHUNK_STORED_BYTES):
        joined = waiting.plus(part.files)
        are_blocks = all(file.file_size_in_bytes < 2 * CHUNK_STORED_BYTES for file in joined.files)
        if waiting.files and not (are_blocks and len(joined.files) <= blocks and joined.rows <= CHUNK_ROWS):
            yield waiting
            joined = part
        waiting = joined
    if waiting.files:
        yield waiting


def records_in(bronze: View, rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """The records that these rows name, without their Kafka headers."""
    wanted = rows.select(IDENTITY)
    for chunk in chunks_of(bronze.holding(wanted)):
        found = chunk.scan().drop("headers").join(wanted.lazy(), on=IDENTITY, how="semi", maintain_order="left")
        if (records := found.collect()).height:
            yield records
