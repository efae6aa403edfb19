"""Debezium changes to Gold, beside hand-written pipelines on plain Parquet, Delta Lake and pyiceberg."""

from importlib.util import find_spec
from pathlib import Path

from medallion_assets_tests.benchmarks import _debezium_feed
from medallion_assets_tests.benchmarks._running import RUNS, STEPS, generated, median_of, records_at, trial, with_rate

PEERS = {"parquet": "polars", "delta": "deltalake", "iceberg": "pyiceberg_core"}  # each with the package that it needs


def measure(scale: float) -> dict[str, float]:
    peers = [peer for peer, package in PEERS.items() if find_spec(package)]
    for peer in PEERS.keys() - peers:
        print(f"  The {peer} peer is left out, as {PEERS[peer]} is not installed.")
    with generated(_debezium_feed.write, records_at(scale)) as feeds:
        figures = with_rate(median_of([_each_once(feeds, peers) for _ in range(RUNS)]), records_at(scale))
    return figures | {
        f"{step}_wall_over_{peer}": figures[f"{step}_wall_s"] / figures[f"{peer}_{step}_wall_s"]
        for step in STEPS
        for peer in peers
    }


def _each_once(feeds: Path, peers: list[str]) -> dict[str, float]:
    return trial(feeds, "debezium") | {
        f"{peer}_{name}": value for peer in peers for name, value in trial(feeds, "debezium", peer).items()
    }
