"""The Debezium feed as a dump of its topic: each change in a wrapper, its key and value with their Connect schemas."""

import json
from pathlib import Path

from medallion_assets_tests.benchmarks import _debezium_feed
from medallion_assets_tests.benchmarks._running import RUNS, STEPS, load_figures, median_of

_ORDER = {
    "order_id": "int64", "customer_id": "int64", "status": "string", "amount": "string", "currency": "string",
    "order_date": "int32", "updated_at": "int64",
}  # fmt: skip
_SOURCE = dict.fromkeys(["version", "connector", "name", "snapshot", "db", "sequence", "schema", "table"], "string")
_SOURCE |= dict.fromkeys(["ts_ms", "ts_us", "ts_ns", "txId", "lsn", "xmin"], "int64")
_LOGICAL = {"order_date": "io.debezium.time.Date", "updated_at": "io.debezium.time.MicroTimestamp"}


def measure(scale: float) -> dict[str, float]:
    """Beside the same changes, bare. A record is six times as long, so there are a fifth as many as in `debezium`."""
    figures = median_of([_each_once(scale / 5) for _ in range(RUNS)])
    return figures | {"rate_over_bare": figures["records_per_s"] / figures["bare_records_per_s"]}


def _each_once(scale: float) -> dict[str, float]:
    figures = load_figures(with_schemas, "debezium", scale)
    return figures | {"bare_records_per_s": load_figures(_debezium_feed.write, "debezium", scale)["records_per_s"]}


def with_schemas(folder: Path, events: int) -> None:
    _debezium_feed.write(folder, events)
    # The answers say that a kept feed is whole, so they come last.
    answers = (folder / "answers.json").rename(folder / "answers.held")
    parts = [_struct(_ORDER, "before"), _struct(_ORDER, "after"), _struct(_SOURCE, "source")]
    envelope = _struct({"op": "string", "ts_ms": "int64"}, "Envelope")
    envelope["fields"][:0] = parts
    key, value = (json.dumps(each, separators=(",", ":")) for each in (_struct({"order_id": "int64"}, "Key"), envelope))
    for step in STEPS:
        bare = (folder / f"{step}.jsonl").rename(folder / "bare")
        with bare.open() as lines, (folder / f"{step}.jsonl").open("w") as wrapped:
            for offset, line in enumerate(lines):
                order_id = line.partition('"order_id":')[2].partition(",")[0]
                wrapped.write(
                    f'{{"topic":"shop.public.orders","partition":0,"offset":{offset},'
                    f'"key":{{"schema":{key},"payload":{{"order_id":{order_id}}}}},'
                    f'"value":{{"schema":{value},"payload":{line.rstrip()}}}}}\n'
                )
        bare.unlink()
    answers.rename(folder / "answers.json")


def _struct(kinds: dict[str, str], name: str) -> dict:
    fields = [
        {"type": kind, "optional": True, **({"name": _LOGICAL[field]} if field in _LOGICAL else {}), "field": field}
        for field, kind in kinds.items()
    ]
    return {"type": "struct", "fields": fields, "optional": True, "name": f"shop.public.orders.{name}", "field": name}
