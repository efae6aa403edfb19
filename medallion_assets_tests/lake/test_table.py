import datetime as dt
import json
import shutil
from decimal import Decimal
from unittest import mock

import polars as pl
import pytest

from medallion_assets.contract.spec import TableSpec, engine_column
from medallion_assets.lake import history, refs
from medallion_assets.lake.lake import Lake
from medallion_assets.lake.progress import Progress
from medallion_assets_tests.shop import money, open_shop, order, revenue
from medallion_assets_tests.support import Lakehouse
from medallion_resources.errors import MedallionError
from medallion_resources.iceberg import Warehouse

NUMBERS = TableSpec("test.numbers", "silver", (engine_column("n", "long", "A number."),), "Numbers.")


@pytest.fixture
def lake(tmp_path):
    return Lake(Warehouse(tmp_path))


def append(table, number, progress=None):
    return table.commit(table.view.plus(table.write(pl.DataFrame({"n": [number]}))), progress or Progress())


def test_a_stale_commit_fails_and_loses_nothing(lake):
    with lake.writing(NUMBERS) as one, lake.writing(NUMBERS) as other:
        append(one, 1)
        with pytest.raises(MedallionError, match="Something else wrote"):
            append(other, 2)
    assert lake.load(NUMBERS.name).scan().to_arrow()["n"].to_pylist() == [1]


def test_snapshots_manifests_and_metadata_files_stay_few_and_every_row_stays(lake):
    for number in range(30):
        with lake.writing(NUMBERS) as table:
            append(table, number)
    stored = lake.load(NUMBERS.name)
    assert sorted(stored.scan().to_arrow()["n"].to_pylist()) == list(range(30))
    assert len(stored.snapshots()) <= history.RECENT_SNAPSHOTS + 2
    assert len(stored.current_snapshot().manifests(stored.io)) < 15
    assert len(list(lake.folder.rglob("*.metadata.json"))) == 6


def test_thinning_keeps_each_days_last_snapshot_and_certified_ones_for_the_period(lake, monkeypatch):
    monkeypatch.setattr(history, "RECENT_SNAPSHOTS", 100)
    for number in range(7):
        with lake.writing(NUMBERS) as table:
            ids = [snapshot.snapshot_id for snapshot in append(table, number).stored.snapshots()]
    tags = {0: f"{refs.CERTIFIED}a", 2: f"{refs.CERTIFIED}b", 3: f"{refs.RELEASE}c", 1: "theirs"}
    metadata = lake.set_refs(NUMBERS.name, *(refs.tag(name, ids[place]) for place, name in tags.items())).metadata
    noon = dt.datetime.now(dt.UTC).replace(hour=0, minute=0).timestamp() * 1000
    ages = dict(zip(ids, [40, 39, 5, 5, 5, 0, 0], strict=True))

    def aged(entries):
        return [e.model_copy(update={"timestamp_ms": int(noon - ages[e.snapshot_id] * 86_400_000)}) for e in entries]

    metadata = metadata.model_copy(
        update={"snapshots": aged(metadata.snapshots), "snapshot_log": aged(metadata.snapshot_log)}
    )
    monkeypatch.setattr(history, "RECENT_SNAPSHOTS", 1)
    assert history.thinned(metadata, dt.timedelta(days=30)) == [ids[0], ids[3], ids[5]]


def test_large_progress_goes_to_a_file_that_the_summary_names(lake):
    progress = Progress().after_changing(dt.date(2020, 1, 1) + dt.timedelta(n) for n in range(500))
    with lake.writing(NUMBERS) as table:
        summary = append(table, 1, progress).snapshot.summary
    assert len(json.dumps(summary.additional_properties)) < 1000
    assert lake.table(NUMBERS).progress() == progress


def test_missing_progress_is_an_error_and_never_zero(house):
    open_shop(house).land(order(1, 1, 1, 10))
    house.run()
    house.iceberg("raw_app.t").append(house.iceberg("raw_app.t").scan().to_arrow().slice(0, 0))
    with pytest.raises(MedallionError, match=r"another tool.*Roll it back to snapshot \d+"):
        house.run()


def test_the_footers_of_a_table_whose_columns_changed_are_read_once(house):
    house.source({"id": "long"}, format="events")
    house.land({"id": 1})
    house.run()
    house.source({"id": "long", "note": "string"}, format="events")
    house.land({"id": 2, "note": "a"})
    house.run()
    house.workspace().table("test_clean.t").view.read()
    with mock.patch("pyarrow.parquet.read_schema", side_effect=AssertionError):
        rows = house.workspace().table("test_clean.t").view.read(["id", "note"])
    assert sorted(rows.rows()) == [(1, None), (2, "a")]


def test_a_newer_format_is_refused(house):
    open_shop(house).land(order(1, 1, 1, 10))
    house.run()
    house.write("lake/format.json", '{"format": 99}')
    with pytest.raises(MedallionError, match=r"format version 99.*Upgrade"):
        house.run()


def test_a_copied_project_never_writes_into_the_original(tmp_path):
    house = open_shop(Lakehouse(tmp_path / "first"))
    house.land(order(1, 1, 1, 10))
    house.run()
    copy = Lakehouse(shutil.copytree(house.root, tmp_path / "copy"))
    copy.land(order(2, 2, 1, 10), name="more.jsonl")
    before = set(house.root.rglob("*"))
    with pytest.raises(MedallionError, match="moved or copied"):
        copy.run()
    assert set(house.root.rglob("*")) == before


@pytest.mark.parametrize("name", ["it's a [lake] *", "50% #1", "données day=2020-01-01"])
def test_a_project_may_be_in_any_folder(tmp_path, name):
    house = open_shop(Lakehouse(tmp_path / name))
    for number in (1, 2):
        house.land(order(number, 1, 1, number, "u"))
        house.run()
    assert house.gold("select revenue from test_mart.daily") == [(Decimal(2),)]
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_silver_table_that_was_dropped_is_built_again_from_bronze(house):
    open_shop(house).land(order(1, 1, 1, 10), order(2, 1, 1, 11, "u"))
    house.run()
    house.catalog().drop_table("test_clean.t")
    house.run()
    assert len(house.rows("test_clean.t_history")) == 2
    assert revenue(house) == money({1: 11})
