"""Loading Dagster's definitions, and a run with nothing new, with 20 source contracts and with 200."""

import json
import sys
import tempfile
from pathlib import Path

from medallion_assets_tests.benchmarks._running import CONTRACT, MEDALLION, medians, timed

SIZES = {"few": 20, "many": 200}
_LOAD = (
    "import dagster, medallion_assets; dagster.Definitions.validate_loadable(medallion_assets.lakehouse_definitions())"
)
COMMANDS = {"definitions": [sys.executable, "-c", _LOAD], "idle": [MEDALLION, "run"]}
_ORDER = {"order_id": 1, "customer_id": 1, "status": "placed", "amount": "1.00", "order_date": "2026-11-01"}


def measure(scale: float) -> dict[str, float]:
    figures = {}
    for size, full in SIZES.items():
        count = max(1, round(SIZES["few"] * scale)) * full // SIZES["few"]
        with tempfile.TemporaryDirectory() as name:
            _write_project(Path(name), count)
            first = timed([MEDALLION, "run"], Path(name))
            taken = {"contracts": count, "first_wall_s": first["wall_s"]} | medians(COMMANDS, Path(name), runs=3)
        figures |= {f"{size}_{figure}": value for figure, value in taken.items()}
    return figures | {
        f"{work}_many_over_few": figures[f"many_{work}_wall_s"] / figures[f"few_{work}_wall_s"] for work in COMMANDS
    }


def _write_project(project: Path, count: int) -> None:
    """Each table gets a record, so that the idle run finds it built."""
    record = json.dumps({"before": None, "after": _ORDER, "source": {"lsn": 1}, "op": "c"}) + "\n"
    for number in range(count):
        files = {
            f"contracts/sources/shop/orders_{number}.yaml": CONTRACT.format(format="debezium", options=""),
            f"landing/shop/orders_{number}/first.jsonl": record,
        }
        for path, text in files.items():
            (project / path).parent.mkdir(parents=True, exist_ok=True)
            (project / path).write_text(text)
