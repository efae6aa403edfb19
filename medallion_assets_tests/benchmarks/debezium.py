"""Debezium changes to Gold, beside hand-written pipelines on plain Parquet, Delta Lake and pyiceberg."""

from importlib.util import find_spec

from medallion_assets_tests.benchmarks import _debezium_feed
from medallion_assets_tests.benchmarks._running import generated, records_at, trial, with_rate

PEERS = {"parquet": "polars", "delta": "deltalake", "iceberg": "pyiceberg_core"}  # each with the package that it needs


def measure(scale: float) -> dict[str, float]:
    with generated(_debezium_feed.write, records_at(scale)) as feeds:
        figures = with_rate(trial(feeds, "debezium"), records_at(scale))
        for peer, package in PEERS.items():
            if find_spec(package) is None:
                print(f"  The {peer} peer is left out, as {package} is not installed.")
                continue
            figures |= {f"{peer}_{name}": value for name, value in trial(feeds, "debezium", peer).items()}
            figures[f"first_wall_over_{peer}"] = figures["first_wall_s"] / figures[f"{peer}_first_wall_s"]
    return figures
