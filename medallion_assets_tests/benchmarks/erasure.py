"""Erasing 1 and then 1,000 customers from the Debezium workload, and what a suppression list adds to a load."""

import os
import tempfile
from pathlib import Path

from medallion_assets_tests.benchmarks import _debezium_feed
from medallion_assets_tests.benchmarks._running import MEDALLION, generated, records_at, timed, write_project


def measure(scale: float) -> dict[str, float]:
    records, taken = records_at(scale / 5), {}
    with generated(_debezium_feed.write, records) as feeds:
        with tempfile.TemporaryDirectory() as folder:
            project = Path(folder)
            os.link(feeds / "first.jsonl", _marked_project(project) / "first.jsonl")
            taken["first"] = timed([MEDALLION, "run"], project)
            taken["erase_one"] = timed(_erasing([2_000]), project)
            taken["erase_thousand"] = timed(_erasing(range(1, 1_001)), project)
        with tempfile.TemporaryDirectory() as folder:
            landing = _marked_project(project := Path(folder))
            timed(_erasing(range(1, 1_001)), project)
            os.link(feeds / "first.jsonl", landing / "first.jsonl")
            taken["first_with_list"] = timed([MEDALLION, "run"], project)
    return {"records": records} | {f"{name}_{unit}": n for name, each in taken.items() for unit, n in each.items()}


def _marked_project(project: Path) -> Path:
    landing, contract = write_project(project, "debezium"), project / "contracts/sources/shop/orders.yaml"
    unmarked, marked = "customer_id: {type: long, required: true}", "customer_id: {type: long, subject: customer}"
    contract.write_text(contract.read_text().replace(unmarked, marked) + "on_erase: unlink\n")
    return landing


def _erasing(customers) -> list:
    return [MEDALLION, "erase", "customer", *map(str, customers), "--by", "benchmark", "--yes"]
