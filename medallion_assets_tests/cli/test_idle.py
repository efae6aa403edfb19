"""A run pays only for the tables that may have work."""

import subprocess
import sys

import pytest

from medallion_assets_tests.orchestration import shop
from medallion_assets_tests.orchestration.shop import DAILY, NOTES, note, order, totals
from medallion_assets_tests.support import invoke

IDLE = """
import sys
from medallion_assets.cli.run import run_project
assert run_project(None) == 0
assert "dagster" not in sys.modules
"""


@pytest.mark.slow
def test_only_due_tables_are_in_a_run_and_with_none_dagster_is_not_imported(house):
    shop.orders(house, checks={"tiny": {"sql": "select * from t where amount > 5", "severity": "warn"}})
    shop.notes(house)
    shop.daily(house)
    house.land(order(1, 1, 10))
    house.land(note(1), table="notes")
    invoke(house, "run")
    house.land(order(2, 1, 5))
    invoke(house, "run")
    assert totals(house) == {1: 15}

    written = {path: path.stat().st_mtime_ns for path in house.root.rglob("*") if path.suffix == ".json"}
    idle = subprocess.run([sys.executable, "-c", IDLE], cwd=house.root, capture_output=True, text=True, check=True)
    assert "Nothing new" in idle.stdout
    assert "test_clean.t tiny" in idle.stdout
    assert written == {path: path.stat().st_mtime_ns for path in house.root.rglob("*") if path.suffix == ".json"}
    with shop.instance_of(house) as instance:
        second, first = instance.get_runs()
    assert shop.key(NOTES) in first.asset_selection
    assert shop.key(NOTES) not in second.asset_selection
    assert shop.key(DAILY) in second.asset_selection
