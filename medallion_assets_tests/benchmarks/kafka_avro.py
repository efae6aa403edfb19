"""Generated events to Gold: from an Avro file, and from a topic of librdkafka's mock cluster as JSON and as Avro."""

import contextlib
import datetime as dt
import itertools
import json
import sys
import tempfile
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

import fastavro

from medallion_assets_tests.benchmarks import _running
from medallion_assets_tests.benchmarks._order_rows import write_json
from medallion_assets_tests.kafka_support import Cluster, Registry, connect, record
from medallion_assets_tests.support import Lakehouse

SHARE = 0.2  # of the other benchmarks' size, since the mock cluster holds the topic in memory
_PER_PARTITION = 20_000  # it keeps about 5 MB of each
_ORDER = record(
    "Order",
    order_id="long",
    customer_id="long",
    status="string",
    amount=["null", {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2}],
    currency="string",
    order_date={"type": "int", "logicalType": "date"},
    updated_at={"type": "long", "logicalType": "timestamp-micros"},
)


def measure(scale: float) -> dict[str, float]:
    records = _running.records_at(scale * SHARE)
    with _running.generated(write_json, records) as feeds:
        seconds = {
            "avro_file": _seconds_from_file(feeds),
            "kafka_json": _seconds_from_topic(feeds, records, as_avro=False),
            "kafka_avro": _seconds_from_topic(feeds, records, as_avro=True),
        }
    return {"records": records, **{f"{name}_records_per_s": records / taken for name, taken in seconds.items()}}


def _seconds_from_file(feeds: Path) -> float:
    with _project() as house:
        with house.write("landing/shop/orders/first.avro", b"").open("wb") as file:
            fastavro.writer(file, _ORDER, map(_typed, _lines(feeds)), codec="snappy")
        return _checked_run(house, feeds)


def _seconds_from_topic(feeds: Path, records: int, *, as_avro: bool) -> float:
    with (
        _project("topic: orders\n") as house,
        contextlib.closing(Cluster()) as cluster,
        contextlib.closing(Registry()) as registry,
    ):
        partitions, framed = -(-records // _PER_PARTITION), registry.serializer(_ORDER)
        cluster.create("orders", partitions)
        values = (framed(_typed(line)) if as_avro else line for line in _lines(feeds))
        for partition in range(partitions):
            cluster.send(*itertools.islice(values, _PER_PARTITION), topic="orders", partition=partition)
        connect(house, cluster, registry)
        return _checked_run(house, feeds)


@contextlib.contextmanager
def _project(more_contract: str = "") -> Iterator[Lakehouse]:
    with tempfile.TemporaryDirectory() as folder:
        house = Lakehouse(folder)
        for path, text in _running._FILES.items():
            house.write(path, text.format(format="events", options="") + (more_contract if "sources" in path else ""))
        yield house


def _checked_run(house: Lakehouse, feeds: Path) -> float:
    seconds = _running.timed([_running.MEDALLION, "run"], house.root)["wall_s"]
    gold = house.gold("select order_date::varchar, orders, (revenue * 100)::long from commerce_mart.agg_daily_revenue")
    if {day: totals for day, *totals in gold} != json.loads((feeds / "answers.json").read_text())["first"]:
        sys.exit("medallion gave wrong daily revenue")
    return seconds


def _lines(feeds: Path) -> Iterator[bytes]:
    with (feeds / "first.jsonl").open("rb") as file:
        yield from map(bytes.rstrip, file)


def _typed(line: bytes) -> dict:
    row = json.loads(line)
    return row | {
        "amount": None if row["amount"] == "unknown" else Decimal(row["amount"]),
        "order_date": dt.date.fromisoformat(row["order_date"]),
        "updated_at": dt.datetime.fromisoformat(row["updated_at"]),
    }
