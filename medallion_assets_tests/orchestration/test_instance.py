"""Dagster's storage, as a process leaves it that was killed while making it."""

import contextlib
import sqlite3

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
