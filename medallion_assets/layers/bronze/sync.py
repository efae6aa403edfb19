"""Bringing a Bronze table up to date with its input, in one commit."""

from functools import partial

import polars as pl

from medallion_assets.contract.days import NO_REGION, local_clock
from medallion_assets.contract.source import SourceContract
from medallion_assets.contract.source_tables import Source
from medallion_assets.decode.envelopes.plain_rows import read_columns
from medallion_assets.lake.view import View
from medallion_assets.layers.bronze.batches import BatchWriter
from medallion_assets.layers.bronze.feeds import feeds_of, stamp_of
from medallion_assets.layers.bronze.progress import BronzeProgress
from medallion_assets.runtime import tasks
from medallion_assets.runtime.audit import Audit
from medallion_assets.runtime.outcome import Outcome
from medallion_assets.runtime.waiting import wait
from medallion_assets.runtime.workspace import Workspace
from medallion_resources.errors import FeedError


def sync_bronze(workspace: Workspace, source: Source) -> Outcome:
    lake, spec = workspace.lake, source.bronze
    feeds = feeds_of(workspace, source)
    for feed in feeds:
        feed.prepare()
    with lake.lock(spec.name), lake.writing(spec) as table:
        progress = table.progress_as(BronzeProgress)
        writer = BatchWriter(table, progress.batch, partial(placed, contract=source.contract))
        audit, outcome = Audit(lake, spec), Outcome([])
        fields: dict[str, object] = {}
        has_moved, committed = False, table.view.of(())
        for feed in feeds:
            try:
                advance = feed.read(table, writer, outcome)
            except FeedError as error:
                outcome.refused.append(str(error))
                continue
            fields |= advance.progress
            has_moved |= advance.has_moved
            if advance.committed:
                committed = advance.committed
            if advance.doubt:
                wait(audit, advance.doubt)
        outcome.outside_stamp = stamp_of(feeds)

        written = table.view.of(writer.finish())
        _audit(audit, written, writer.records, outcome.refused)
        if audit.blocked:
            outcome.tables.append(audit.close(table))
            return outcome
        days = set(written.by_day())
        if written.files or has_moved:
            progress = progress.after_changing(days).model_copy(update=fields | {"batch": writer.last_batch})
            table = table.commit(table.view.plus(written.files), progress)
            outcome.counts["records"] = written.rows
        if committed.files:
            days |= set(committed.by_day())
            audit.ran("rows_written", "ingested_at_set", days=days)
            outcome.counts["records"] = committed.rows
        for feed in feeds:
            feed.acknowledge(table, outcome)
        outcome.tables.append(audit.close(table, days))
        return outcome


def placed(records: pl.DataFrame, contract: SourceContract) -> pl.DataFrame:
    """Bronze's rows with `_region`, `_event_day` and `_event_hour`, if the contract asks for them."""
    time, region = contract.bronze.event_time, contract.region
    if not (time and region):
        return records
    clock = local_clock(pl.col(time), pl.col(region), contract.zones)
    places = read_columns(records, contract, [time, region]).select(_region=region, _clock=clock)
    return records.with_columns(places).select(
        pl.exclude("_region", "_event_day", "_event_hour", "_clock"),
        _region=pl.when(pl.col("_clock").is_not_null()).then("_region").otherwise(pl.lit(NO_REGION)),
        _event_day=pl.coalesce(pl.col("_clock").dt.date(), pl.col("_ingested_at").dt.date()),
        _event_hour=pl.col("_clock").dt.hour().cast(pl.Int32),
    )


def _audit(audit: Audit, written: View, records: int, refused: list[str]) -> None:
    audit.ran("input_readable")
    for sentence in refused:
        audit.fail("input_readable", sentence.removesuffix("."))
    audit.ran("rows_written", "ingested_at_set", days=set(written.by_day()))
    if written.rows != records:
        audit.fail("rows_written", f"{records:,} records were read, and {written.rows:,} written")
    if written.files and (unset := tasks.one(audit.lake, _without_time, written)):
        audit.fail("ingested_at_set", "records have no _ingested_at", unset)


def _without_time(written: View) -> int:
    return int(written.scan().select(pl.col("_ingested_at").null_count()).collect().item())
