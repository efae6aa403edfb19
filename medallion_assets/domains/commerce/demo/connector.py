"""A stand-in for Debezium on PostgreSQL, which delivers some events late, some twice and some broken."""

import datetime as dt
import json
import random
from collections import defaultdict
from typing import Any

Row = dict[str, Any]
UNAVAILABLE = "__debezium_unavailable_value"
KEYS = {
    "customers": ["customer_id"],
    "products": ["product_id"],
    "orders": ["order_id"],
    "order_items": ["order_id", "line_number"],
}
_LATE, _REPEATED = 0.06, 0.04


class Connector:
    """Writes JSON with no schemas, and decimals as strings."""

    def __init__(self, seed: int) -> None:
        self._chance = random.Random(f"{seed} connector")
        self._lsn = 24_000_000
        self._deliveries = 0
        self._due: defaultdict[int, list[tuple[str, str]]] = defaultdict(list)

    def send(
        self, table: str, op: str, row: Row, at: dt.datetime, *, cut_short: bool = False, on_time: bool = False
    ) -> None:
        if op != "r":
            self._lsn += 8 * self._chance.randint(10, 60)
        milliseconds = int(at.timestamp() * 1000)
        key = {name: row[name] for name in KEYS[table]}
        source = {
            "connector": "postgresql", "name": "shop", "ts_ms": milliseconds, "snapshot": str(op == "r").lower(),
            "db": "shop", "schema": "public", "table": table, "lsn": self._lsn,
        }  # fmt: skip

        def line(delay: int) -> str:
            before, after = (key, None) if op == "d" else (None, row)
            # The envelope's own time is that of sending, so a repeat has other bytes.
            value = {"before": before, "after": after, "source": source, "op": op, "ts_ms": milliseconds + 40 + delay}
            return json.dumps({"topic": f"shop.public.{table}", "key": key, "value": value}, ensure_ascii=False)

        # Only updates come late, so that no row waits for its parent.
        delay = self._chance.randint(1, 3) if op == "u" and not on_time and self._chance.random() < _LATE else 0
        self._queue(table, line(0)[:120] if cut_short else line(0), delay)
        if op == "d":
            self._queue(table, json.dumps({"topic": f"shop.public.{table}", "key": key, "value": None}), delay)
        if self._chance.random() < _REPEATED and not cut_short:
            self._queue(table, line(60_000), delay + 1)

    def deliver(self, *, everything: bool = False) -> dict[str, bytes]:
        """The next file of each table that has events due."""
        lines = defaultdict(list)
        for due in sorted(self._due) if everything else [self._deliveries]:
            for table, line in self._due.pop(due, []):
                lines[table].append(line + "\n")
        self._deliveries += 1
        return {
            f"landing/shop/{table}/generated-{self._deliveries:06}.jsonl": "".join(each).encode()
            for table, each in lines.items()
        }

    def _queue(self, table: str, line: str, delay: int) -> None:
        self._due[self._deliveries + delay].append((table, line))
