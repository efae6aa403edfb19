"""Timing whole processes on a generated orders feed, and checking their answers to the cent."""

import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

STEPS = ("first", "increment")
FULL_SIZE = 5_000_000
RUNS = int(os.environ.get("BENCH_RUNS", "3"))  # of the benchmarks that give medians
MEDALLION = Path(sys.executable).with_name("medallion")
CONTRACT = """
domain: commerce
owner: commerce-data
format: {format}
key: [order_id]
partition: order_date
{options}
columns:
  order_id: long
  customer_id: {{type: long, required: true}}
  status: {{type: string, required: true, values: [placed, paid, shipped, delivered, cancelled]}}
  amount: {{type: "decimal(12,2)", required: true, min: 0}}
  currency: string
  order_date: {{type: date, required: true}}
  updated_at: {{type: timestamptz, unit: us}}
"""
_FILES = {
    "contracts/sources/shop/orders.yaml": CONTRACT,
    "contracts/data-products/revenue.yaml": """
domain: commerce
owner: commerce-data
version: 1.0.0
tables:
  agg_daily_revenue:
    model: models/agg_daily_revenue.sql
    inputs:
      orders: {{table: commerce_clean.orders, by: partition}}
    key: [order_date]
    partition: order_date
    columns: {{order_date: date, orders: long, revenue: "decimal(18,2)"}}
""",
    "models/agg_daily_revenue.sql": (
        "select order_date, count(*) as orders, sum(amount) as revenue from orders group by order_date"
    ),
}


def records_at(scale: float) -> int:
    return max(1, round(FULL_SIZE * scale / 10_000)) * 10_000


def apart(function: Callable, *arguments: object):
    """In another process: a large parent would inflate the peak memory of every process that it starts."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def timed(command: list, folder: Path) -> dict[str, float]:
    started = time.monotonic()
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {' '.join(map(str, command))}")
    peak_mb = usage.ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10))
    return {
        "wall_s": time.monotonic() - started,
        "cpu_s": usage.ru_utime + usage.ru_stime,
        "peak_mb": peak_mb,
        "written_mb": usage.ru_oublock / 2048,  # in blocks of 512 bytes
    }


def bring_into_cache(feed: Path) -> None:
    """As a file is that has just landed. Some systems soon drop it, and whoever came first would pay for the rest."""
    with feed.open("rb") as file:
        while file.read(1 << 20):
            pass


def medians(commands: dict[str, list], folder: Path, runs: int) -> dict[str, float]:
    """The commands take turns, so that a busy moment falls on all of them."""
    return median_of(
        [
            {
                f"{name}_{unit}": value
                for name, command in commands.items()
                for unit, value in timed(command, folder).items()
            }
            for _ in range(runs)
        ]
    )


def median_of(runs: list[dict[str, float]]) -> dict[str, float]:
    return {name: statistics.median(run[name] for run in runs) for name in runs[0]}


@contextmanager
def generated(write: Callable[[Path, int], None], records: int) -> Iterator[Path]:
    """A folder with a file for each step, and answers.json. They are kept in BENCH_FEEDS, if that is set."""
    with tempfile.TemporaryDirectory() as folder:
        kept = Path(os.environ.get("BENCH_FEEDS", folder)) / f"{write.__name__}-{records}"
        if not (kept / "answers.json").exists():
            kept.mkdir(parents=True, exist_ok=True)
            apart(write, kept, records)
        yield kept


def write_project(project: Path, source_format: str) -> Path:
    """Returns the landing folder."""
    for path, text in _FILES.items():
        (project / path).parent.mkdir(parents=True)
        # The feed's broken updates are never corrected.
        options = "outdated_rows: warn" if source_format == "debezium" else ""
        (project / path).write_text(text.format(format=source_format, options=options))
    landing = project / "landing/shop/orders"
    landing.mkdir(parents=True)
    return landing


def trial(feeds: Path, source_format: str, peer: str | None = None) -> dict[str, float]:
    """Each step's figures, for `medallion run` or for a peer."""
    answers, figures = json.loads((feeds / "answers.json").read_text()), {}
    with tempfile.TemporaryDirectory() as name:
        project = Path(name)
        landing = write_project(project, source_format)
        for step in STEPS:
            (feed,) = feeds.glob(f"{step}.*")
            os.link(feed, landing / feed.name)
            bring_into_cache(feed)
            by_hand = [sys.executable, Path(__file__).with_name("_peers.py"), peer, landing / feed.name, project]
            taken = timed(by_hand if peer else [MEDALLION, "run"], project)
            figures |= {f"{step}_{unit}": value for unit, value in taken.items()}
            if apart(daily_revenue, project, peer) != answers[step]:
                sys.exit(f"{peer or 'medallion'} gave wrong daily revenue after the {step} file")
    return figures


def load_figures(write: Callable[[Path, int], None], source_format: str, scale: float) -> dict[str, float]:
    with generated(write, records_at(scale)) as feeds:
        return with_rate(trial(feeds, source_format), records_at(scale))


def with_rate(figures: dict[str, float], records: int) -> dict[str, float]:
    return {"records": records, "records_per_s": records / figures["first_wall_s"], **figures}


def daily_revenue(project: Path, peer: str | None) -> dict[str, list[int]]:
    import duckdb

    with duckdb.connect() if peer else duckdb.connect(project / "lake/gold.duckdb", read_only=True) as connection:
        gold = (
            connection.read_parquet(str(project / "gold.parquet"))
            if peer
            else connection.sql("from commerce_mart.agg_daily_revenue")
        )
        rows = gold.select("order_date, orders, revenue").fetchall()
    return {str(day): [orders, int(revenue * 100)] for day, orders, revenue in rows}
