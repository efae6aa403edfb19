"""The Debezium increment inside a process that has done the first load, and so has nothing left to import."""

import contextlib
import io
import json
import os
import sys
import tempfile
import time
from pathlib import Path

from medallion_assets_tests.benchmarks import _debezium_feed
from medallion_assets_tests.benchmarks._running import STEPS, apart, daily_revenue, generated, records_at, write_project


def measure(scale: float) -> dict[str, float]:
    with generated(_debezium_feed.write, records_at(scale)) as feeds, tempfile.TemporaryDirectory() as name:
        figures = apart(_both_steps, feeds, Path(name))
        if apart(daily_revenue, Path(name), None) != json.loads((feeds / "answers.json").read_text())["increment"]:
            sys.exit("medallion gave wrong daily revenue after the increment")
    return {"records": records_at(scale), **figures}


def _both_steps(feeds: Path, project: Path) -> dict[str, float]:
    from medallion_assets.cli.run import run_project

    landing = write_project(project, "debezium")
    for step in STEPS:
        os.link(feeds / f"{step}.jsonl", landing / f"{step}.jsonl")
        wall, cpu = time.monotonic(), time.process_time()
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            status = run_project(project)
        if status:
            raise RuntimeError(f"The run of the {step} file ended with status {status}")
    return {"increment_wall_s": time.monotonic() - wall, "increment_cpu_s": time.process_time() - cpu}
