"""Real processes, killed by the operating system."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time

import dagster as dg
from filelock import FileLock

from medallion_assets.layers.steps import Backlog
from medallion_assets_tests.orchestration.daemon import eventually
from medallion_assets_tests.orchestration.shop import instance_of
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
        _assert_no_lock_is_held(house)
        schedule.check("run")
        if len(kills) == count:
            break
    assert len(kills) == count, "the runs ended before they could be killed"
    house.cli("run")
    schedule.assert_settled()
    return kills


def kill_workers(folder, count, seed):
    """Kill the warm worker of `medallion dev` that many times, each once it has made some new files."""
    schedule, kills = Schedule(Stage(folder), seed), []
    house, dice = schedule.house, schedule.dice
    while len(kills) < count:
        with worker(house) as process:
            if len(kills) % 2:  # as a worker that has run before
                _wait_until_idle(house)
            before, number = _files(house, "lake"), dice.randint(1, _FILES_OF_A_RUN)
            schedule.deliver()
            _wait_for_files(house, before, number)
            process.kill()
        kills.append(number)
        _assert_no_lock_is_held(house)
        schedule.check("run")
        # After two deaths in a row, the next worker would pause before it tries again.
        if dice.random() < 0.5 or '"deaths":0' not in _worker_state(house):
            (house.root / ".dagster/worker.json").unlink(missing_ok=True)
    with worker(house), instance_of(house) as instance:
        _wait_until_idle(house)
        assert all(run.is_finished for run in instance.get_runs(dg.RunsFilter()))
    assert not list(house.root.glob("lake/locks/runs/*"))
    schedule.assert_settled()
    return kills


@contextlib.contextmanager
def worker(house):
    """As `medallion dev` starts it. It ends when its input is closed."""
    command = [sys.executable, "-m", "medallion_assets.cli.worker"]
    with subprocess.Popen(command, cwd=house.root, stdin=subprocess.PIPE) as process:
        yield process
    assert process.returncode in (0, -signal.SIGKILL)


def _worker_state(house):
    file = house.root / ".dagster/worker.json"
    return file.read_text() if file.exists() else ""


def _is_idle(house):
    if "Nothing to do" not in _worker_state(house):
        return False
    backlog = Backlog(house.workspace())
    return not any(backlog.pending(name).count for name in backlog.project.tables)


def _wait_until_idle(house):
    # Gold may be up to date before the run has ended.
    eventually(
        lambda: _is_idle(house) and "Nothing to do" in _worker_state(house), 90, explain=lambda: _worker_state(house)
    )


def _wait_for_files(house, before, number):
    """For that many new ones, or for the end of the run that makes fewer."""
    new, has_begun, deadline = set(), False, time.monotonic() + 600
    while len(new) < number:
        assert time.monotonic() < deadline, "the worker hangs, perhaps on a lock"
        time.sleep(0.005 if has_begun else 0.05)
        is_idle = "Nothing to do" in _worker_state(house)
        if is_idle and has_begun:
            return
        new |= {name for name in _files(house, "lake") - before if not name.endswith(".lock")}
        has_begun = any(name.endswith(".alive") for name in new)


def _assert_no_lock_is_held(house):
    for lock in house.root.rglob("*.lock"):
        with FileLock(lock, timeout=0):
            pass


def _files(house, folder):
    return {f"{top}/{name}" for top, _, names in os.walk(house.root / folder) for name in names}


def _killed_after(house, folder, number):
    before, new, deadline = _files(house, folder), set(), time.monotonic() + 600
    with launch(house, "run") as process:
        try:
            while len(new) < number and process.poll() is None:
                assert time.monotonic() < deadline, "the run hangs, perhaps on a lock"
                time.sleep(0.005 if new else 0.05)
                new |= _files(house, folder) - before
        finally:
            process.kill()
        if process.wait() != -signal.SIGKILL:
            finish(process)
    return process.returncode == -signal.SIGKILL
