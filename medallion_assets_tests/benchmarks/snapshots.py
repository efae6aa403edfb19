"""The time of one commit to a Gold table that keeps 730 daily snapshots, each certified and each with one more day."""

import datetime as dt
import statistics
import tempfile
import time
from pathlib import Path
from unittest import mock

import polars as pl

from medallion_assets.lake import refs, snapshots
from medallion_assets.operations.maintain import maintain
from medallion_assets_tests.benchmarks._running import write_project
from medallion_assets_tests.support import Lakehouse

DAYS = 730
_TIMED = 7


def measure(scale: float) -> dict[str, float]:
    days, now = max(20, round(DAYS * scale)), dt.datetime.now(dt.UTC)
    with tempfile.TemporaryDirectory() as folder:
        write_project(Path(folder), "debezium")
        workspace = Lakehouse(folder).workspace()
        lake, spec = workspace.lake, workspace.project.tables["commerce_mart.agg_daily_revenue"]

        def commit(day: dt.date) -> float:
            """From opening the table to the end of its commit, in milliseconds."""
            rows = pl.DataFrame({"order_date": [day], "orders": 1, "revenue": 1, "updated_at": now}).cast(spec.schema)
            started = time.perf_counter()
            with lake.writing(spec) as table:
                view = table.view.without(table.view.on_days([day])).plus(table.write(rows))
                table.commit(view, table.progress().after_changing([day]))
            return (time.perf_counter() - started) * 1000

        taken = []
        for back in range(days - 1, -1, -1):
            then = now - dt.timedelta(back)

            def backdated(then=then, made=snapshots.Snapshot, **fields):
                return made(**fields, timestamp_ms=int(then.timestamp() * 1000))

            with mock.patch.object(snapshots, "Snapshot", backdated):
                taken.append(commit(then.date()))
        stored = lake.table(spec).stored
        assert len(stored.snapshots()) == days, "a daily snapshot was thinned"
        tags = (f"{kind}revenue-" for kind in (refs.RELEASE, refs.CERTIFIED))
        lake.set_refs(
            spec.name, *(refs.tag(f"{tag}{n}", s.snapshot_id) for tag in tags for n, s in enumerate(stored.snapshots()))
        )
        last = statistics.median(commit(now.date()) for _ in range(_TIMED))
        metadata = len(stored.io.new_input(lake.table(spec).stored.metadata_location))
        started = time.perf_counter()
        assert not maintain(workspace).problems
        return {
            "daily_snapshots": days,
            "tenth_commit_ms": statistics.median(taken[6:13]),
            "commit_ms": last,
            "metadata_file_kb": metadata / 1000,
            "maintenance_wall_s": time.perf_counter() - started,
        }
