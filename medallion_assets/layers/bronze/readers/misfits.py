"""Saving the cells of a CSV row that does not fit its header, by their places.

A full extract must not take its key for gone, and an erasure must know whose the row is, whenever that was marked.
"""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from medallion_assets.contract.source import SourceContract
from medallion_assets.layers import json_text
from medallion_assets.layers.bronze.charsets import charset_of
from medallion_assets.layers.bronze.readers.csv_layout import Layout, find_layout, head_of
from medallion_assets.layers.bronze.readers.names import Names


def with_keys(chunks: Iterator[pl.DataFrame], path: Path, contract: SourceContract) -> Iterator[pl.DataFrame]:
    """Sets `key` on such rows. A later cell may have shifted, so a full extract's key counts only if it comes first."""
    layout = None
    for chunk in chunks:
        rows = chunk["payload"].bin.starts_with(b"[").arg_true()
        keys = pl.repeat(None, chunk.height, dtype=pl.Binary, eager=True)
        if len(rows):
            layout = layout or find_layout(head_of(path, charset_of(path, contract.charset)), contract)
            keys = keys.scatter(rows, _keys(chunk["payload"][rows], layout, contract))
        yield chunk.with_columns(key=keys)


def _keys(payloads: pl.Series, layout: Layout, contract: SourceContract) -> pl.Series:
    names, dialect = Names(contract), layout.dialect
    fields = names.fields(layout.header.cells)
    doubtful = contract.key if contract.mode == "full" and names.missing_key(fields[: len(contract.key)]) else ()
    wanted = {name: n for n, name in enumerate(fields) if names.column(name) and names.columns[name] not in doubtful}
    if not wanted:
        return payloads.clear(len(payloads))
    text = json_text.screen(payloads)[0].str.json_decode(pl.List(pl.String)).list.first()
    cells = dialect.cells(text).fill_null(text.str.split(dialect.delimiter))
    found = {name: dialect.values(cells.list.get(n, null_on_oob=True)) for name, n in wanted.items()}
    return pl.DataFrame(found).to_struct().struct.json_encode().cast(pl.Binary).set(text.is_null(), None)
