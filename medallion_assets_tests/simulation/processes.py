"""Real processes, killed by the operating system."""

import os
import shutil
import signal
import subprocess
import time

from filelock import FileLock

from medallion_assets_tests.simulation.schedule import Schedule, Stage
from medallion_assets_tests.support import MEDALLION

_FILES_OF_A_RUN = 45


def launch(house, *arguments):
    return subprocess.Popen(
        [MEDALLION, *arguments], cwd=house.root, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def finish(process):
    printed = process.communicate(timeout=600)[0]
    assert process.returncode == 0, printed
    assert "Traceback" not in printed, printed


def kill_runs(folder, count, seed):
    """Kill `medallion run` that many times, each once it has made some new files. Returns those numbers."""
    schedule, kills = Schedule(Stage(folder), seed), []
    house, dice = schedule.house, schedule.dice
    for _ in range(5 * count + 5):
        schedule.deliver()
        # One in five dies while Dagster makes its storage.
        if is_first := len(kills) % 5 == 1:
            shutil.rmtree(house.root / ".dagster", ignore_errors=True)
        number = dice.randint(1, 6 if is_first else _FILES_OF_A_RUN)
        if _killed_after(house, ".dagster" if is_first else "lake", number):
            kills.append(number)
        for lock in house.root.rglob("*.lock"):
            with FileLock(lock, timeout=0):
                pass
        schedule.check("run")
        if len(kills) == count:
            break
    assert len(kills) == count, "the runs ended before they could be killed"
    house.cli("run")
    schedule.assert_settled()
    return kills


def _killed_after(house, folder, number):
    def files():
        return {f"{top}/{name}" for top, _, names in os.walk(house.root / folder) for name in names}

    before, new, deadline = files(), set(), time.monotonic() + 600
    with launch(house, "run") as process:
        try:
            while len(new) < number and process.poll() is None:
                assert time.monotonic() < deadline, "the run hangs, perhaps on a lock"
                time.sleep(0.005 if new else 0.05)
                new |= files() - before
        finally:
            process.kill()
        if process.wait() != -signal.SIGKILL:
            finish(process)
    return process.returncode == -signal.SIGKILL
