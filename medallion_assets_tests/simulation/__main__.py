"""python -m medallion_assets_tests.simulation [--schedules N] [--first SEED] [--kills N] [--points]"""

import argparse
import os
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import pytest


def main():
    parser = argparse.ArgumentParser(description="Crash a lake on purpose, and compare it with a plain model.")
    parser.add_argument("--schedules", type=int, default=500, help="How many seeded fault schedules.")
    parser.add_argument("--kills", type=int, default=20, help="How many real SIGKILLs of a run, and of a worker.")
    parser.add_argument("--first", type=int, default=0, help="The first seed.")
    parser.add_argument("--points", action="store_true", help="List each kind of point, with the faults that hit it.")
    options = parser.parse_args()
    if os.environ.get("PYTHONHASHSEED") != "0":
        # The order of a set of table names decides which point comes when.
        os.execve(
            sys.executable, [sys.executable, "-m", __package__, *sys.argv[1:]], os.environ | {"PYTHONHASHSEED": "0"}
        )
    os.environ.setdefault("POLARS_MAX_THREADS", "1")  # the tables are tiny, and idle threads spin
    import medallion_assets_tests.conftest  # noqa: F401  (clears the settings that name a real project)

    # In memory, where the tests keep their files too.
    with tempfile.TemporaryDirectory(prefix="medallion-crashes-", dir=os.environ.get("PYTEST_DEBUG_TEMPROOT")) as name:
        folder = Path(name).resolve()
        failed = play(folder, range(options.first, options.first + options.schedules), options.points)
        if options.kills:
            from medallion_assets_tests.simulation.processes import kill_runs, kill_workers

            kills = kill_runs(folder / "killed", options.kills, options.first)
            print(f"{len(kills)} real kills lost and doubled nothing. They came after {sorted(kills)} new files.")
            kills = kill_workers(folder / "workers", options.kills, options.first)
            print(f"So did {len(kills)} kills of the warm worker, after at most {sorted(kills)} new files.")
    return int(bool(failed))


def play(folder, seeds, with_points):
    from medallion_assets_tests.simulation.faults import MODES
    from medallion_assets_tests.simulation.schedule import Schedule, Stage

    stage, passed, hit, failed, started = Stage(folder), set(), Counter(), [], time.process_time()
    for seed in seeds:
        schedule = Schedule(stage, seed)
        try:
            schedule.play()
        except (Exception, pytest.fail.Exception):
            failed.append(seed)
            print(*schedule.log, traceback.format_exc(), sep="\n")
            print(f"FAILED. Replay with: --first {seed} --schedules 1 --kills 0\n", flush=True)
        passed |= schedule.passed
        hit += schedule.hit
    if not seeds:
        return failed
    for operation, point in sorted(passed) if with_points else ():
        print(f"{operation:<13}{point:<34}" + "  ".join(f"{mode} {hit[operation, point, mode]:<3}" for mode in MODES))
    kinds = {point for _, point in passed}
    print(
        f"{len(seeds) - len(failed)} of {len(seeds)} schedules passed, with {hit.total():,} faults, in "
        f"{time.process_time() - started:.0f} CPU-s. They hit {len({key[1] for key in hit})} of {len(kinds)} kinds of "
        f"point, and {len({key[:2] for key in hit})} of {len(passed)} when each operation's are counted apart."
    )
    return failed


sys.exit(main())
