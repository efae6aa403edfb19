"""A lake with a past, and what Iceberg's own reader finds in it."""

import contextlib
import datetime as dt
import json
from pathlib import Path
from unittest import mock

from medallion_assets.layers.bronze.batches import BatchWriter
from medallion_assets.operations.maintain import maintain
from medallion_assets.operations.verify import verify

NOW = dt.datetime.now(dt.UTC)
DAILY = {
    "sql": "select day, sum(amount)::bigint as total from t group by all",
    "inputs": {"t": {"table": "test_clean.t", "by": "partition"}},
    "key": ["day"],
    "partition": "day",
    "columns": {"day": "date", "total": "long"},
}


def ago(days):
    return (NOW - dt.timedelta(days)).date()


def row(id, days_ago, amount=1):
    return {"id": id, "day": str(ago(days_ago)), "amount": amount}


def sales(house, format="events", gold=None, **options):
    house.source({"id": "long", "day": "date", "amount": "long"}, format=format, partition="day", **options)
    house.product({"agg_daily": DAILY | (gold or {})})


@contextlib.contextmanager
def arriving(days_ago):
    start = BatchWriter.__init__

    def earlier(writer, *arguments, **named):
        start(writer, *arguments, **named)
        writer.ingested_at -= dt.timedelta(days_ago)

    with mock.patch.object(BatchWriter, "__init__", earlier):
        yield


def feed(house, *records, days_ago=0, **options):
    house.land(*records, **options)
    with arriving(days_ago):
        return house.run()


def tidy(house, *, problems=0, **options):
    report = maintain(house.workspace(), **{"grace": dt.timedelta()} | options)
    assert len(report.problems) == problems, report.problems
    return report


def assert_verified(house):
    verdicts = verify(house.workspace())
    assert [(each.table, each.summary, each.problems) for each in verdicts if not each.ok] == []
    return {each.table: each.notes for each in verdicts}


def live_files(house, table):
    return [task.file.file_path.removeprefix("file://") for task in house.iceberg(table).scan().plan_files()]


def stored(house):
    lake = house.root / "lake"
    return {
        path
        for layer in ("bronze", "silver", "enriched", "gold", "ledger")
        for path in (lake / layer).rglob("*")
        if path.is_file()
    }


def referenced(house):
    """By pyiceberg's account, not the product's."""
    found = set()
    for table in map(house.iceberg, house.snapshots()):
        found |= {table.metadata_location, *(entry.metadata_file for entry in table.metadata.metadata_log)}
        for snapshot in table.snapshots():
            found |= {snapshot.manifest_list, *(manifest.manifest_path for manifest in snapshot.manifests(table.io))}
            found |= {task.file.file_path for task in table.scan(snapshot_id=snapshot.snapshot_id).plan_files()}
            if name := snapshot.summary.get("medallion.progress-file"):
                found.add(f"{table.location()}/{name}")
            if parts := snapshot.summary.get("medallion.progress-parts"):
                found |= {f"{table.location()}/{name}" for name in parts.split(",")}
    return {Path(path.removeprefix("file://")) for path in found}


def everything(house):
    return {name: sorted(json.dumps(each, default=str) for each in house.rows(name)) for name in house.snapshots()}
