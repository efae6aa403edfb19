"""The Debezium load and its increment at 1, 5 and 10 million events: peak memory, and how the times grow."""

from medallion_assets_tests.benchmarks import _debezium_feed
from medallion_assets_tests.benchmarks._running import generated, records_at, trial

SIZES = {"1m": 0.2, "5m": 1.0, "10m": 2.0}


def measure(scale: float) -> dict[str, float]:
    figures = {}
    for size, share in SIZES.items():
        with generated(_debezium_feed.write, records_at(scale * share)) as feeds:
            figures |= {f"{size}_{name}": value for name, value in trial(feeds, "debezium").items()}
    return figures | {
        f"{step}_10m_over_1m": figures[f"10m_{step}_wall_s"] / figures[f"1m_{step}_wall_s"]
        for step in ("first", "increment")
    }
