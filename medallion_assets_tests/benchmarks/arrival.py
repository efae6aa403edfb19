"""From a file landing to Bronze and to gold.duckdb, under `medallion dev` with the demo's graph. Needs Linux's /proc.

python -m medallion_assets_tests.benchmarks.arrival [SCALE]
"""

import contextlib
import json
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb

from medallion_assets.cli.demo_project import DemoProject
from medallion_assets.layers.steps import Backlog
from medallion_assets_tests.orchestration.daemon import dev_server, eventually, process_tree
from medallion_assets_tests.support import Lakehouse

ARRIVALS = 12
IDLE_SECONDS = 60


def measure(scale: float) -> dict[str, float]:
    """The scale multiplies the number of arrivals and the idle time."""
    arrivals, pauses = max(1, round(ARRIVALS * scale)), random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        demo, house = DemoProject("commerce", Path(folder)), Lakehouse(folder)
        demo.land()
        house.cli("run")
        imports = _import_seconds()
        with dev_server(folder) as server:
            time.sleep(15)  # for the daemon's own start
            idle_seconds, before = max(5, IDLE_SECONDS * scale), _cpu_seconds(server.pid)
            time.sleep(idle_seconds)
            idle_cpu, idle_memory = (_cpu_seconds(server.pid) - before) / idle_seconds, _memory_mb(server.pid)
            timings = []
            for _ in range(arrivals):
                # Out of step with the sensors, and at times while the last run is still ending.
                time.sleep(pauses.uniform(0, 5))
                timings.append(_time_arrival(demo, house, server))
    bronze, gold, memory = zip(*timings, strict=True)
    return {
        "arrivals": arrivals,
        "to_bronze_median_s": _percentile(bronze, 0.5),
        "to_bronze_p95_s": _percentile(bronze, 0.95),
        "to_gold_median_s": _percentile(gold, 0.5),
        "to_gold_p95_s": _percentile(gold, 0.95),
        "imports_s": imports,
        "to_gold_p95_per_imports": _percentile(gold, 0.95) / imports,
        "idle_cpu_percent_of_a_core": 100 * idle_cpu,
        "idle_memory_mb": idle_memory,
        "peak_memory_mb": max(memory),
    }


def _time_arrival(demo, house, server):
    """Seconds until every Bronze table has its files, seconds until gold.duckdb has it all, and the peak memory."""
    workspace, answer = house.workspace(), _headline(demo)
    tables, peak = workspace.project.tables, 0.0
    database = workspace.project.paths.lake / "gold.duckdb"

    def is_taken_in():
        nonlocal peak
        time.sleep(1)  # looking costs CPU that the run needs, so the times are read from what it wrote
        peak = max(peak, _memory_mb(server.pid))
        if database.stat().st_mtime < began:
            return False
        backlog = Backlog(workspace)
        return not any(backlog.pending(name).count for name in tables) and _holds_every_release(workspace)

    began = time.time()
    eventually(lambda: demo.land(more=True))
    landed = time.time()
    eventually(is_taken_in, explain=server.output)
    bronze = [workspace.table(name).committed_at for name, spec in tables.items() if spec.layer == "bronze"]
    assert _headline(demo) != answer, "the arrival changed nothing that an analyst sees"
    # Unlike the time of its last write, the change time is that of its renaming into place.
    return max(filter(None, bronze)).timestamp() - landed, database.stat().st_ctime - landed, peak


def _import_seconds():
    """What any new process would have to spend before it could begin. The least of three."""
    seconds = []
    for _ in range(3):
        started = time.monotonic()
        subprocess.run([sys.executable, "-c", "import dagster, duckdb, polars, pyiceberg.catalog.sql"], check=True)
        seconds.append(time.monotonic() - started)
    return min(seconds)


def _holds_every_release(workspace):
    changed = (workspace.table(name).progress().changed_at for name in workspace.project.models)
    return (workspace.project.paths.lake / "gold.duckdb").stat().st_mtime > max(filter(None, changed)).timestamp()


def _headline(demo):
    with duckdb.connect(demo.paths.lake / "gold.duckdb", read_only=True) as connection:
        return connection.sql(demo.demo.HEADLINE).fetchall()


def _stat_fields(root):
    for pid in process_tree(root):
        with contextlib.suppress(OSError):
            yield Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def _cpu_seconds(root):
    return sum(int(ticks) for fields in _stat_fields(root) for ticks in fields[11:15]) / os.sysconf("SC_CLK_TCK")


def _memory_mb(root):
    """Resident sizes added up, so shared libraries count once for each process."""
    return sum(int(fields[21]) for fields in _stat_fields(root)) * os.sysconf("SC_PAGE_SIZE") / 1e6


def _percentile(values, share):
    return sorted(values)[math.ceil(share * len(values)) - 1]


if __name__ == "__main__":
    print(json.dumps(measure(float(sys.argv[1]) if len(sys.argv) > 1 else 1.0), indent=2))
