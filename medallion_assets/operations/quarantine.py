"""Quarantined records, beside what they were in Bronze."""

from typing import NamedTuple

import polars as pl

from medallion_assets.contract.source_columns import IDENTITY, PLACE_COLUMNS
from medallion_assets.contract.source_tables import Source
from medallion_assets.runtime.workspace import Workspace


class Quarantined(NamedTuple):
    counts: pl.DataFrame  # reason, column, records
    records: pl.DataFrame  # the newest ones, each with its `payload`


def quarantined(workspace: Workspace, source: Source, reason: str | None, limit: int) -> Quarantined:
    rows = workspace.lake.table(source.quarantine).view.scan()
    rows = rows.drop("_batch_day", *PLACE_COLUMNS, "_old_key", strict=False)
    rows = rows if reason is None else rows.filter(reason=reason)
    newest = rows.top_k(limit, by=IDENTITY).collect()
    raw = workspace.lake.table(source.bronze).view.matching(newest.select(IDENTITY)).select(*IDENTITY, "payload")
    return Quarantined(counts_by_reason(rows), newest.join(raw.collect(), on=IDENTITY, how="left").sort(IDENTITY))


def counts_by_reason(rows: pl.LazyFrame) -> pl.DataFrame:
    counts = rows.group_by("reason", "column").agg(records=pl.len())
    return counts.sort("records", "reason", "column", descending=[True, False, False]).collect()
