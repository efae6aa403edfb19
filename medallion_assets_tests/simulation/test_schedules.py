import os
import subprocess
import sys
from unittest import mock

import pytest

from medallion_assets.lake.table import Table
from medallion_assets_tests.simulation.faults import FALSE_FAILURE, KILL_AFTER, KILL_BEFORE, Fault, Injector
from medallion_assets_tests.simulation.schedule import Schedule, Stage
from medallion_assets_tests.support import CHECKOUT, Killed, marking_deletes
from medallion_resources.errors import MedallionError


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    return Stage(tmp_path_factory.mktemp("stage"))


@pytest.mark.slow
def test_seeded_schedules_of_faults_lose_and_double_nothing():
    command = [sys.executable, "-m", "medallion_assets_tests.simulation", "--schedules", "3", "--kills", "0"]
    done = subprocess.run(
        command, cwd=CHECKOUT, env=os.environ | {"PYTHONHASHSEED": "0"}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "3 of 3 schedules passed" in done.stdout


def test_a_simulated_kill_lets_no_handler_tidy_up(stage):
    schedule = Schedule(stage, 0)
    schedule.deliver()
    lake = schedule.house.root / "lake"
    before = set(lake.rglob("*.parquet"))
    with pytest.raises(Killed), Injector(lake, Fault(KILL_BEFORE, 1)).armed():
        schedule.house.run()
    assert set(lake.rglob("*.parquet")) > before


def test_the_small_tables_of_a_schedule_get_position_deletes(stage):
    schedule = Schedule(stage, 0)
    schedule.deliver()
    with marking_deletes(), Injector(schedule.house.root / "lake").armed() as injector:
        schedule.house.run()
    assert {f"write {layer} delete file" for layer in ("silver", "enriched", "gold")} <= set(injector.passed)


def forgetting_progress(table, view, progress, commit=Table.commit, **named):
    """Commits Bronze's rows first, and how far it has read after them."""
    if table.spec.layer == "bronze":
        table = commit(table, view, table.progress())
    return commit(table, view, progress, **named)


def tidying_after_a_failure(table, view, progress, commit=Table.commit, **named):
    """Takes a commit that reports failure for one that did not land."""
    new = view.without(table.view).paths
    try:
        return commit(table, view, progress, **named)
    except Exception:
        for path in new:
            table.io.delete(path)
        raise


@pytest.mark.parametrize(("bug", "mode"), [(forgetting_progress, KILL_AFTER), (tidying_after_a_failure, FALSE_FAILURE)])
def test_a_planted_bug_is_found_by_the_fault_that_shows_it(stage, bug, mode):
    schedule = Schedule(stage, 0)
    schedule.deliver()
    with mock.patch.object(Table, "commit", bug):
        assert not schedule.attempt("run", schedule.house.run, Fault(mode, 0, commits_only=True))
    with pytest.raises((AssertionError, MedallionError), match=r"Bronze|raw_app|test_clean"):
        schedule.settle()
