"""The Debezium load and its increment at 1, 5 and 10 million events: peak memory, and how the times grow."""

from contextlib import ExitStack
from pathlib import Path

from medallion_assets_tests.benchmarks import _debezium_feed
from medallion_assets_tests.benchmarks._running import RUNS, STEPS, generated, median_of, records_at, trial

SIZES = {"1m": 0.2, "5m": 1.0, "10m": 2.0}


def measure(scale: float) -> dict[str, float]:
    with ExitStack() as stack:
        feeds = {
            size: stack.enter_context(generated(_debezium_feed.write, records_at(scale * share)))
            for size, share in SIZES.items()
        }
        figures = median_of([_each_once(feeds) for _ in range(RUNS)])
    return figures | {
        f"{step}_10m_over_1m": figures[f"10m_{step}_wall_s"] / figures[f"1m_{step}_wall_s"] for step in STEPS
    }


def _each_once(feeds: dict[str, Path]) -> dict[str, float]:
    """The sizes take turns, so that a busy moment falls on all of them."""
    return {
        f"{size}_{name}": value for size, folder in feeds.items() for name, value in trial(folder, "debezium").items()
    }
