import subprocess
import sys

import pytest

from medallion_assets_tests.simulation.processes import finish, kill_runs, kill_workers
from medallion_assets_tests.simulation.schedule import Schedule, Stage

# Says when its imports are done and waits for the word, so that the racers really meet.
RACER = """
import sys
import medallion_assets.operations.erase, medallion_assets.operations.maintain
from medallion_assets.cli import main
if sys.argv[1] == "run":
    import medallion_assets.orchestration.launch
print(flush=True)
input()
main()
"""


@pytest.mark.slow
def test_a_run_that_is_killed_leaves_no_lock_and_costs_only_a_rerun(tmp_path):
    assert len(kill_runs(tmp_path, 2, seed=0)) == 2


@pytest.mark.slow
def test_a_warm_worker_that_is_killed_leaves_no_lock_or_run_and_costs_only_a_rerun(tmp_path):
    assert len(kill_workers(tmp_path, 3, seed=0)) == 3


@pytest.mark.slow
def test_two_runs_maintenance_and_an_erasure_at_once_lose_and_double_nothing(tmp_path):
    schedule = Schedule(Stage(tmp_path), seed=0)
    for _ in range(3):
        schedule.deliver()
    commands = [["run"], ["run"], ["maintain"], ["erase", "customer", "3", "--by", "tests", "--yes"]]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    racers = [
        subprocess.Popen([sys.executable, "-c", RACER, *each], cwd=schedule.house.root, **pipes) for each in commands
    ]
    try:
        for racer in racers:
            racer.stdout.readline()
        for racer in racers:
            print(file=racer.stdin, flush=True)
        for racer in racers:
            finish(racer)
    finally:
        for racer in racers:
            racer.kill()
    schedule.asked = schedule.erased = {3}
    schedule.assert_settled()
