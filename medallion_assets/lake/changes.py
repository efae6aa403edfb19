"""What differs between two states of a table."""

import math
from collections.abc import Sequence

import polars as pl

from medallion_assets.lake.progress import Mark
from medallion_assets.lake.table import Table
from medallion_assets.lake.view import View


def fingerprint(columns: Sequence[str]) -> pl.Expr:
    """128 bits for a row's values. It is never stored, since Polars may hash otherwise in another release."""
    row = pl.struct(columns)
    return (row.hash(1).cast(pl.UInt128) * pl.lit(2**64, pl.UInt128) + row.hash(2).cast(pl.UInt128)).alias(
        "_fingerprint"
    )


def same_rows(one: pl.DataFrame, other: pl.DataFrame, columns: Sequence[str]) -> bool:
    if one.height != other.height:
        return False
    return one.select(fingerprint(columns).sort()).equals(other.select(fingerprint(columns).sort()))


def changed_values(
    table: Table, now: View, since: Mark, columns: Sequence[str], max_rows: float = math.inf
) -> pl.DataFrame | None:
    """These columns' old and new values in every row that changed.

    None if the old state is no longer kept, or if the new files hold more than `max_rows`.
    """
    before = table.at_version(since.version) if since.uuid == table.uuid else None
    if before is None or now.without(before.view).rows > max_rows:
        return None
    old, new = (
        one.without(other).scan().select(*columns, fingerprint(table.spec.model_columns))
        for one, other in ((before.view, now), (now, before.view))
    )
    differing = [one.join(other, on="_fingerprint", how="anti") for one, other in ((old, new), (new, old))]
    return pl.concat(differing).select(columns).unique().collect()
