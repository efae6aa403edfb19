"""Verifying a source that `retain_rows` has removed records or days from."""

from collections.abc import Iterator

import polars as pl

from medallion_assets.lake.table import FILE_ROWS
from medallion_assets.lake.view import View
from medallion_assets.operations.verify.folds import Changes, Events, Expected, Extracts


def without_records(applied: View, removed_through: int) -> Iterator[pl.DataFrame]:
    """The rows whose Bronze records are gone. They count as stored, so that what follows from them is judged."""
    for part in applied.between("_batch", None, removed_through).in_parts(FILE_ROWS) if removed_through else ():
        if (rows := part.scan().filter(pl.col("_batch") <= removed_through).collect()).height:
            yield rows


def expected_of_kept_days(fold: Changes | Events | Extracts, ranges: Iterator[pl.DataFrame], kept: pl.Expr) -> Expected:
    if not isinstance(fold, Events):
        yield from ((name, rows.filter(kept) if name == "current" else rows) for name, rows in fold.expected(ranges))
        return
    # An event that was refused as a conflict stays so when the one that it conflicted with is gone.
    for rows in ranges:
        yield "conflicts", rows.filter("_refused", ~pl.col("_stored"))
        yield from fold.expected(iter([rows.filter(pl.col("_stored") | (kept & ~pl.col("_refused")))]))
