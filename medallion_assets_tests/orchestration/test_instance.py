"""Dagster's storage: what ours holds beside the stock one, and as a killed process leaves it."""

import contextlib
import shutil
import sqlite3

import dagster as dg
import pytest

from medallion_assets_tests.orchestration import shop

HALF_MADE = {
    "no table": None,
    "some tables": ["drop table alembic_version", "drop table asset_check_executions", "drop table asset_keys"],
    "no table of revisions": ["drop table alembic_version"],
    "no revision": ["delete from alembic_version"],
}


@pytest.mark.parametrize("state", HALF_MADE)
def test_a_run_finishes_an_event_log_that_was_left_half_made(house, state):
    shop.orders(house)
    shop.daily(house)
    shop.instance_of(house).dispose()
    index = house.root / ".dagster/history/runs/index.db"
    if (statements := HALF_MADE[state]) is None:
        for file in index.parent.iterdir():
            file.unlink()
        index.touch()
    else:
        with contextlib.closing(sqlite3.connect(index)) as connection:
            connection.executescript(";".join(statements))
    house.land(shop.order(1, 1, 10))

    house.cli("run")

    assert shop.totals(house) == {1: 10}
    with shop.instance_of(house) as instance:
        assert "2026-03-01" in instance.get_materialized_partitions(shop.key(shop.DAILY))


def test_the_events_of_a_run_give_the_same_check_results_in_the_stock_storage(house, tmp_path):
    shop.orders(house)
    shop.daily(house)
    house.land(shop.order(1, 1, 10))
    house.cli("run")
    with shop.instance_of(house) as instance:
        [run] = instance.get_runs()
        events = instance.all_logs(run.run_id)
    shutil.rmtree(house.root / ".dagster")
    (tmp_path / "stock").mkdir()
    (tmp_path / "stock/dagster.yaml").write_text("telemetry: {enabled: false}")
    result = dg.AssetCheckEvaluation(shop.key(shop.DAILY), "freshness", passed=False)

    def stored(instance):
        with instance:
            for event in events:
                instance.event_log_storage.store_event(event)
            for _ in range(2):
                instance.report_runless_asset_event(result)
            with instance.event_log_storage.index_connection() as connection:
                found = connection.exec_driver_sql("select * from asset_check_executions order by id")
                rows = [dict(row, create_timestamp=None) for row in found.mappings()]
        for row in rows[-2:]:  # these have the time at which they were reported
            del row["evaluation_event"], row["evaluation_event_timestamp"]
        return rows

    ours = stored(shop.instance_of(house))
    assert {"PLANNED", "SUCCEEDED", "FAILED"} == {row["execution_status"] for row in ours}
    assert ours == stored(dg.DagsterInstance.from_config(str(tmp_path / "stock")))
