"""JSON events to Gold."""

from medallion_assets_tests.benchmarks._order_rows import write_json
from medallion_assets_tests.benchmarks._running import load_figures


def measure(scale: float) -> dict[str, float]:
    return load_figures(write_json, "events", scale)
