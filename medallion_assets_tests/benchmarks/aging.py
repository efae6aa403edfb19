"""1,000 small batches with maintenance after every 100: the cost of one more, and the space that they take.

It runs the steps below Dagster, in one warm process. Start-up and Dagster cost the same at any age, and would only
bring the ratio closer to 1. The old lake and a young one take their batches in turn, to meet the same machine.
"""

import datetime as dt
import statistics
import tempfile
import time
from pathlib import Path

from medallion_assets.operations.maintain import maintain
from medallion_assets_tests.benchmarks._debezium_feed import FIRST_DAY, Shop, daily_revenue
from medallion_assets_tests.benchmarks._running import write_project
from medallion_assets_tests.support import Lakehouse

BATCHES, EVENTS = 1000, 200
BETWEEN_MAINTENANCE = 100  # hourly, at a batch every 36 s
_BATCHES_A_DAY, _TIMED = 50, 5


class _Lake:
    def __init__(self, root: Path) -> None:
        self.house, self.landing = Lakehouse(root), write_project(root, "debezium")
        self.shop, self.batches = Shop(), 0

    def land(self) -> None:
        day = FIRST_DAY + self.batches // _BATCHES_A_DAY
        self.batches += 1
        lines = (f"{self.shop.change(day, recent=500)}\n" for _ in range(EVENTS))
        (self.landing / f"{self.batches:05}.jsonl").write_text("".join(lines))

    def one_more(self) -> tuple[float, float]:
        self.land()
        wall, cpu = time.perf_counter(), time.process_time()
        self.house.run()
        return time.perf_counter() - wall, time.process_time() - cpu

    def maintain(self, days_later: int = 0) -> float:
        started, now = time.perf_counter(), dt.datetime.now(dt.UTC) + dt.timedelta(days_later)
        assert not maintain(self.house.workspace(), grace=dt.timedelta(), now=now).problems
        return time.perf_counter() - started

    def megabytes(self) -> float:
        """Of the tables. The catalog and gold.duckdb are alike in both lakes, and would flatter the ratio."""
        files = (self.house.root / "lake").glob("*/*/*/**/*")
        return sum(file.stat().st_size for file in files if file.is_file()) / 1e6

    def check(self) -> None:
        *_, answer = daily_revenue(sorted(self.landing.iterdir()))
        rows = self.house.gold("select order_date, orders, revenue from commerce_mart.agg_daily_revenue")
        assert {str(day): [orders, int(revenue * 100)] for day, orders, revenue in rows} == answer, "wrong revenue"


def measure(scale: float) -> dict[str, float]:
    batches = max(20, round(BATCHES * scale))
    with tempfile.TemporaryDirectory() as folder:
        old, young, at_once = (_Lake(Path(folder) / name) for name in ("old", "young", "at_once"))
        for _ in range(10 - _TIMED // 2 - 1):
            young.one_more()
        while old.batches < batches - _TIMED:
            old.one_more()
            if old.batches % BETWEEN_MAINTENANCE == 0:
                old.maintain()
        due = [old.one_more() for _ in range(_TIMED)]
        maintenance_s = old.maintain()
        after, tenth = zip(*((old.one_more(), young.one_more()) for _ in range(_TIMED)), strict=True)

        while at_once.batches < old.batches:
            at_once.land()
        at_once.house.run()
        old.maintain()
        figures = {"batches": batches, "maintenance_wall_s": maintenance_s, "mb_with_snapshots": old.megabytes()}
        for lake in (old, at_once):
            lake.maintain(days_later=1000)
            lake.check()
        figures |= {"mb": old.megabytes(), "mb_loaded_at_once": at_once.megabytes()}
    figures["space_over_loaded_at_once"] = figures["mb"] / figures["mb_loaded_at_once"]
    for n, unit in enumerate(("wall", "cpu")):
        first, last, worst = (statistics.median(each[n] for each in runs) * 1000 for runs in (tenth, after, due))
        figures |= {
            f"tenth_{unit}_ms": first,
            f"one_more_{unit}_ms": last,
            f"one_more_{unit}_over_tenth": last / first,
            f"before_maintenance_{unit}_over_tenth": worst / first,
        }
    return figures
