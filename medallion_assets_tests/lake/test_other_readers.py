"""What other Iceberg readers and catalogs rely on, as plain pyiceberg sees it."""

import datetime as dt
import json
from pathlib import Path
from unittest import mock

import polars as pl
import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.expressions import EqualTo
from pyiceberg.table.update import RemoveSnapshotsUpdate

from medallion_assets.contract.spec import TableSpec, engine_column
from medallion_assets.lake import history, parquet, sweep
from medallion_assets.lake.lake import Lake
from medallion_assets.lake.progress import Progress
from medallion_assets.operations.maintain import maintain
from medallion_assets_tests.lake.test_table import NUMBERS, append
from medallion_resources.iceberg import Warehouse

DAY_MS = 86_400_000


@pytest.fixture
def lake(tmp_path):
    return Lake(Warehouse(tmp_path))


def commit(lake, number):
    with lake.writing(NUMBERS) as table:
        return append(table, number).snapshot_id


def edit_metadata(lake, edit):
    file = Path(lake.load(NUMBERS.name).metadata_location.removeprefix("file://"))
    edit(metadata := json.loads(file.read_text()))
    file.write_text(json.dumps(metadata))


def let_a_day_pass(metadata):
    for entry in (*metadata["snapshots"], *metadata["snapshot-log"]):
        entry["timestamp-ms"] -= DAY_MS
    if start := metadata["properties"].get(history.LOG_START):
        metadata["properties"][history.LOG_START] = str(int(start) - DAY_MS)
    for tag in sorted(name for name in metadata["refs"] if name.startswith("end-of-")):
        day = dt.date.fromisoformat(tag.removeprefix("end-of-"))
        metadata["refs"][f"end-of-{day - dt.timedelta(1)}"] = metadata["refs"].pop(tag)


def test_a_long_value_hides_no_row_of_its_file(lake, monkeypatch):
    monkeypatch.setattr(parquet, "ROW_GROUP_ROWS", 2)
    kinds = {"text": "string", "data": "binary", "nested": "struct<text: string>", "short": "string"}
    spec = TableSpec("test.notes", "silver", tuple(engine_column(name, kind, "") for name, kind in kinds.items()), "")
    rows = pl.DataFrame({"text": ["apple", "z" * 5000, "melon", "melon"], "short": [None, None, "a", "b"]})
    with lake.writing(spec) as table:
        files = table.write(rows.with_columns(data=pl.col("text").cast(pl.Binary), nested=pl.struct("text")))
        table = table.commit(table.view.plus(files), Progress())
    for name, value in {"text": "apple", "data": b"apple", "nested.text": "apple"}.items():
        assert table.stored.scan(EqualTo(name, value)).to_arrow().num_rows == 1, name
    assert table.view.bounds(files[0], "short") == ("a", "b")


def test_time_travel_lands_on_the_right_snapshot_or_on_none_and_each_day_has_a_tag(lake, monkeypatch):
    monkeypatch.setattr(history, "RECENT_SNAPSHOTS", 2)
    days, published = [], []
    for _ in range(3):
        if days:
            edit_metadata(lake, let_a_day_pass)
        published = [(snapshot_id, moment - DAY_MS) for snapshot_id, moment in published]
        for number in range(5):
            published.append((commit(lake, number), lake.load(NUMBERS.name).metadata.snapshot_log[-1].timestamp_ms))
        days.append(published[-1])
    stored = lake.load(NUMBERS.name)
    found = {snapshot_id: stored.snapshot_as_of_timestamp(moment) for snapshot_id, moment in published}
    assert [each.snapshot_id == wanted for wanted, each in found.items() if each] == [True] * 3
    for (snapshot_id, _), age in zip(days, (2, 1), strict=False):
        day = dt.datetime.now(dt.UTC).date() - dt.timedelta(age)
        assert stored.snapshot_by_name(f"end-of-{day}").snapshot_id == snapshot_id
    assert history.thinned(stored.metadata, dt.timedelta(days=30)) == [published[-3][0]]
    assert days[0][0] in history.thinned(stored.metadata, dt.timedelta(hours=2))


def test_an_earlier_day_stays_when_another_tool_has_trimmed_the_log(lake, monkeypatch):
    monkeypatch.setattr(history, "RECENT_SNAPSHOTS", 1)
    earlier = commit(lake, 1)
    edit_metadata(lake, let_a_day_pass)
    commit(lake, 2)
    edit_metadata(lake, lambda metadata: metadata["snapshot-log"].pop(0))
    for number in (3, 4, 5):
        commit(lake, number)
    assert lake.load(NUMBERS.name).snapshot_by_id(earlier)


def test_each_removal_names_one_snapshot(lake):
    ids = [commit(lake, number) for number in range(4)]
    with mock.patch.object(SqlCatalog, "commit_table", autospec=True, side_effect=SqlCatalog.commit_table) as spy:
        sweep.expire(lake, NUMBERS.name, ids[:3])
    removals = [update.snapshot_ids for update in spy.call_args.args[3] if isinstance(update, RemoveSnapshotsUpdate)]
    assert sorted(removals) == sorted([each] for each in ids[:3])


def test_compaction_is_a_replace(house):
    house.source({"id": "long"}, format="events")
    for number in range(3):
        house.land({"id": number})
        house.run()
    maintain(house.workspace())
    summary = house.iceberg("raw_app.t").current_snapshot().summary
    assert (summary.operation.value, summary["total-records"], summary["total-data-files"]) == ("replace", "3", "1")
