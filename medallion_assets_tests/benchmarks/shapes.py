"""Whether cost follows the change: each shape of table is loaded and given a small change, at two sizes.

After every run, Gold is compared with DuckDB's own answer from the landing files. Writes to tmpfs are not counted.
"""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from medallion_assets_tests.benchmarks import _table_shapes as shapes
from medallion_assets_tests.benchmarks._running import MEDALLION, RUNS, median_of, timed

# How each shape is made, and its smaller size in rows, days, tables or files. The larger is ten times that.
PARTS: dict[str, tuple[Callable[[Path, int], shapes.Steps], int]] = {
    "declared": (shapes.appended, 200_000),
    "plain": (shapes.plain, 200_000),
    "scattered": (shapes.scattered, 200_000),
    "unpartitioned": (partial(shapes.scattered, model="rows", by_day=False), 200_000),
    "old": (shapes.old, 365),
    "big_gold": (partial(shapes.appended, model="rows"), 200_000),
    "tables": (shapes.tables, 5),
    "files": (shapes.files, 500),
    "daily_full": (shapes.daily_full, 3),
}
OLDEST_DAYS = 20_000


def measure(scale: float) -> dict[str, float]:
    return {f"{part}_{name}": value for part in PARTS for name, value in measure_part(part, scale).items()}


def measure_part(shape: str, scale: float) -> dict[str, float]:
    """The ratios are of CPU time."""
    size = _scaled(PARTS[shape][1], scale)
    sizes = {"small": size, "large": 10 * size}
    runs = [{name: _trial(shape, each) for name, each in sizes.items()} for _ in range(RUNS)]
    trials = {name: median_of([run[name] for run in runs]) for name in sizes}
    small, large = trials.values()
    ratios = {"change_large_over_small": large["change_cpu_s"] / small["change_cpu_s"]}
    if shape == "tables":
        ratios["idle_large_over_small"] = large["idle_cpu_s"] / small["idle_cpu_s"]
        for name, figures in trials.items():
            ratios[f"{name}_idle_over_status"] = figures["idle_cpu_s"] / figures["status_cpu_s"]
    if shape == "old":
        trials["oldest"] = _trial(shape, _scaled(OLDEST_DAYS, scale))
        trials["declared"] = median_of([_trial("declared", _scaled(PARTS["declared"][1], scale)) for _ in range(RUNS)])
        ratios["large_first_over_declared"] = large["first_cpu_s"] / trials["declared"]["first_cpu_s"]
    return {f"{trial}_{name}": value for trial, figures in trials.items() for name, value in figures.items()} | ratios


def _trial(shape: str, size: int) -> dict[str, float]:
    figures: dict[str, float] = {"size": size}
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder)
        for step, count_wrong_rows in PARTS[shape][0](project, size):
            before = _lake_mb(project)
            taken = timed([MEDALLION, "run"], project)
            taken["lake_grew_mb"] = _lake_mb(project) - before
            figures |= {f"{step}_{unit}": value for unit, value in taken.items()}
            if shapes.in_duckdb(project, count_wrong_rows) != (0,):
                sys.exit(f"Gold has wrong rows after the {step} run of {shape}, at the size {size:,}")
            if step == "idle":
                figures["status_cpu_s"] = timed([MEDALLION, "status"], project)["cpu_s"]
    return figures


def _scaled(size: int, scale: float) -> int:
    return max(1, round(size * scale))


def _lake_mb(project: Path) -> float:
    return sum(file.stat().st_size for file in (project / "lake").rglob("*") if file.is_file()) / 2**20
