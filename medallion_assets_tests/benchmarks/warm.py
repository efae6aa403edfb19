"""The Debezium increment inside a process that has done the first load, beside the Delta Lake peer's."""

import contextlib
import io
import json
import os
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

from medallion_assets_tests.benchmarks import _debezium_feed
from medallion_assets_tests.benchmarks._running import (
    RUNS,
    STEPS,
    apart,
    bring_into_cache,
    daily_revenue,
    generated,
    median_of,
    records_at,
    trial,
    write_project,
)


def measure(scale: float) -> dict[str, float]:
    with generated(_debezium_feed.write, records_at(scale)) as feeds:
        figures = median_of([_ours(feeds) | _delta_lake(feeds) for _ in range(RUNS)])
    if "delta_increment_wall_s" in figures:
        figures["increment_wall_over_delta"] = figures["increment_wall_s"] / figures["delta_increment_wall_s"]
    return {"records": records_at(scale), **figures}


def _ours(feeds: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        figures = apart(_both_steps, feeds, Path(name))
        if apart(daily_revenue, Path(name), None) != json.loads((feeds / "answers.json").read_text())["increment"]:
            sys.exit("medallion gave wrong daily revenue after the increment")
    return figures


def _delta_lake(feeds: Path) -> dict[str, float]:
    if not find_spec("deltalake"):
        print("  The delta peer is left out, as deltalake is not installed.")
        return {}
    return {"delta_increment_wall_s": trial(feeds, "debezium", "delta")["increment_wall_s"]}


def _both_steps(feeds: Path, project: Path) -> dict[str, float]:
    from medallion_assets.cli.memory import keep_freed_memory
    from medallion_assets.cli.run import run_project

    keep_freed_memory()  # as the command line and the worker do
    landing = write_project(project, "debezium")
    for step in STEPS:
        os.link(feeds / f"{step}.jsonl", landing / f"{step}.jsonl")
        bring_into_cache(landing / f"{step}.jsonl")
        wall, cpu = time.monotonic(), time.process_time()
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            status = run_project(project)
        if status:
            raise RuntimeError(f"The run of the {step} file ended with status {status}")
    return {"increment_wall_s": time.monotonic() - wall, "increment_cpu_s": time.process_time() - cpu}
