"""ClickHouse and plain pyiceberg read every layer as Medallion does, whole and through filters."""

import subprocess
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from pyiceberg.expressions import EqualTo

from medallion_assets.lake import parquet
from medallion_assets.operations.query import add_lake_views
from medallion_assets.operations.replay.bounds import Bounds
from medallion_assets.operations.replay.promote import approve_replay
from medallion_assets.operations.replay.start import start_replay
from medallion_assets_tests.compatibility.write_lake import opened, order
from medallion_assets_tests.operations.erase.support import forget
from medallion_assets_tests.services.programs import program
from medallion_assets_tests.support import change, invoke
from medallion_resources import duck

pytestmark = pytest.mark.services
FILTERS = {
    "raw_app.orders": [("_landing_file", "later.jsonl"), ("_kafka_partition", 0), ("_batch", 1)],
    "test_quarantine.orders": [("reason", "invalid_json")],
    "test_clean.orders": [("remark", "apple"), ("id", 101)],
    "test_clean.orders_history": [("remark", "apple"), ("_op", "u")],
    "test_enriched.valued": [("id", 101)],
    "test_mart.daily": [("day", "2026-03-08")],
}


def by_clickhouse(house, questions, folder):
    queries = []
    for number, (name, condition) in enumerate(questions):
        table = house.iceberg(name)
        metadata = table.metadata_location.removeprefix(f"{table.location()}/")
        path = table.location().removeprefix("file://")
        source = f"icebergLocal('{path}', settings iceberg_metadata_file_path = '{metadata}')"
        queries.append(
            f"insert into function file('{folder}/{number}', Parquet) from {source} select * where {condition}"
        )
    # chdb shares dbt's environment.
    python = Path(program("dbt")).resolve().with_name("python")
    script = "import chdb, sys\nfor query in sys.argv[1:]: chdb.query(query)"
    subprocess.run([python, "-c", script, *queries], cwd=folder, check=True, timeout=300)
    return [pq.read_table(folder / str(number), arrow_extensions_enabled=False) for number in range(len(questions))]


def in_order(relation):
    """As text, so that an engine's own choice of types does not matter. ClickHouse has no null list, and no bytes."""
    texts = [
        f'hex("{name}")' if name in ("payload", "key") else f'''nullif("{name}"::varchar, '[]')'''
        for name in relation.columns
    ]
    return relation.select(", ".join(texts)).order("all").fetchall()


def test_other_engines_read_every_layer_after_a_migration_a_merge_a_replay_an_erasure_and_maintenance(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(parquet, "ROW_GROUP_ROWS", 2)
    house = opened(1, tmp_path)
    notes = ["apple", "z" * 5000, "melon", "melon"]
    created = [order("c", 1000 + n, 100 + n, 8, 2 - (n == 3), "1.00", note=note) for n, note in enumerate(notes)]
    house.land(*created, table="orders", name="late.jsonl")
    house.run()
    house.land(order("u", 1010, 101, 8, 2, "5.00", note=notes[1]), table="orders", name="later.jsonl")
    house.run()
    replay = start_replay(house.workspace(), "test_clean.orders", Bounds()).replay
    approve_replay(house.workspace(), replay.id, "finance")
    forget(house, 1)
    invoke(house, "maintain", "--grace", "0")

    assert_read_alike(house, FILTERS, tmp_path)


def test_other_engines_leave_out_the_rows_that_are_marked_deleted(house, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "ROW_GROUP_ROWS", 500)
    house.source({"id": "long", "day": "date", "amount": "long"}, partition="day")
    house.product({"fact": {"sql": "select id, day, amount from test_clean.t", "key": ["id"]}})
    house.land(*(change("c", n + 1, {"id": n, "day": f"2026-03-0{1 + n % 2}", "amount": n}) for n in range(12_000)))
    house.run()
    for lsn, keys in ((20_000, range(0, 12_000, 97)), (40_000, range(5, 12_000, 101))):
        house.land(*(change("u", lsn + n, {"id": n, "day": "2026-03-02", "amount": -1}) for n in keys))
        house.land(*(change("d", lsn + n + 1, before={"id": n + 1}) for n in keys))
        house.run()
    filters = {
        name: [("id", 9700), ("amount", -1), ("day", "2026-03-01")] for name in ("test_clean.t", "test_mart.fact")
    }
    assert all(len(house.iceberg(name).inspect.delete_files()) for name in filters)
    assert_read_alike(house, filters, tmp_path)


def assert_read_alike(house, filters, tmp_path):
    asked = [(name, each) for name in house.snapshots() for each in (None, *filters.get(name, ()))]
    questions = [(name, f"{each[0]} = {each[1]!r}" if each else "true") for name, each in asked]
    with duck.connect() as connection:
        add_lake_views(connection, house.workspace(), all_layers=True)
        for (name, each), (_, condition), clickhouse in zip(
            asked, questions, by_clickhouse(house, questions, tmp_path), strict=True
        ):
            expected = connection.sql(f"from {name} where {condition}")
            rows = in_order(expected)
            assert rows or not each, (name, condition)
            pyiceberg = house.iceberg(name).scan(EqualTo(*each) if each else "true").to_arrow()
            for read in (clickhouse, pyiceberg):
                assert read.column_names == expected.columns
                assert in_order(connection.from_arrow(read)) == rows, (name, condition)
