"""`trace` of one order beside `status`, and `verify` beside the first load."""

import os
import subprocess
import tempfile
from pathlib import Path

from medallion_assets_tests.benchmarks import _debezium_feed
from medallion_assets_tests.benchmarks._running import MEDALLION, generated, records_at, timed, write_project


def measure(scale: float) -> dict[str, float]:
    # Four in ten of the feed's records are new orders, so half of it has a million.
    records = records_at(scale / 2)
    with generated(_debezium_feed.write, records) as feeds, tempfile.TemporaryDirectory() as folder:
        project = Path(folder)
        os.link(feeds / "first.jsonl", write_project(project, "debezium") / "first.jsonl")
        first_load = timed([MEDALLION, "run"], project)
        order_id = _a_live_order(project)
        commands = {
            "status": ["status"],
            "trace": ["trace", "commerce_clean.orders", f"order_id={order_id}"],
            "verify": ["verify"],
        }
        taken = {"first": first_load} | {name: timed([MEDALLION, *line], project) for name, line in commands.items()}
    figures = {f"{name}_{unit}": value for name, each in taken.items() for unit, value in each.items()}
    return {
        "records": records,
        **figures,
        "trace_over_status": figures["trace_wall_s"] / figures["status_wall_s"],
        "verify_over_first": figures["verify_wall_s"] / figures["first_wall_s"],
    }


def _a_live_order(project: Path) -> str:
    query = "select quantile_disc(order_id, 0.5) from commerce_clean.orders"
    command = [MEDALLION, "sql", query, "--all-layers", "--format", "csv"]
    return subprocess.check_output(command, cwd=project, text=True).split()[-1]
