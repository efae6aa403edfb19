"""A stand-in for a city's Kafka producers, which send some events late, some twice and some broken."""

import json
import random
import time
from collections import Counter, defaultdict
from typing import Any

from medallion_assets.domains.mobility.demo.cities import City

_LATE, _REPEATED = 0.02, 0.01
_SOURCES = {"cities": "fleet", "drivers": "fleet", "vehicles": "fleet"}


def instant(at: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(at))


class Producer:
    """Each city has its own partition of every topic."""

    def __init__(self, seed: int, city: City) -> None:
        self._city, self._chance = city, random.Random(f"{seed} {city.name} producer")
        self._events = self._deliveries = 0
        self._offsets = Counter[str]()
        self._now: defaultdict[str, list[str]] = defaultdict(list)
        self._later: defaultdict[str, list[str]] = defaultdict(list)
        self._withheld: defaultdict[str, list[str]] = defaultdict(list)
        self.withholding = False

    def event(self, table: str, kind: str, at: int, version: int, **fields: Any) -> str:
        event_id = self._next_id()
        fields = {name: value for name, value in fields.items() if value is not None}
        if version == 1:
            fields |= {"type": kind.upper(), "ts_ms": at * 1000}
            if "rider_id" in fields:
                fields["passenger_id"] = fields.pop("rider_id")
            if "currency" in fields:
                minor = fields.pop("fare_minor" if "fare_minor" in fields else "amount_minor")
                fields["price"] = {"minor": minor, "currency": fields.pop("currency")}
        else:
            fields |= {"event_type": kind, "event_time": self._city.clock(at).isoformat()}
        head = {"schema_version": version, "event_id": event_id, "region": self._city.region}
        self.send(table, json.dumps(head | fields))
        return event_id

    def ping(self, at: int, version: int, driver: str, trip: str | None, latitude: float, longitude: float) -> str:
        event_id = self._next_id()
        if version == 1:
            place = f'"ts_ms":{at}000,"lat":{latitude:.6f},"lon":{longitude:.6f}'
        else:
            place = f'"event_time":"{instant(at)}","latitude":{latitude:.6f},"longitude":{longitude:.6f}'
        on_trip = f'"trip_id":"{trip}",' if trip else ""
        self.send(
            "location_pings",
            f'{{"schema_version":{version},"event_id":"{event_id}","region":"{self._city.region}",'
            f'"city_id":{self._city.city_id},"driver_id":"{driver}",{on_trip}{place}}}',
        )
        return event_id

    def change(self, table: str, op: str, at: int, row: dict[str, Any]) -> None:
        """As Debezium gives it for PostgreSQL."""
        source = {"connector": "postgresql", "table": table, "lsn": at, "ts_ms": at * 1000}
        self._now[table].append(json.dumps({"before": None, "after": row, "source": source, "op": op}))

    def send(self, table: str, value: str) -> None:
        luck = self._chance.random()
        (self._withheld if self.withholding else self._later if luck < _LATE else self._now)[table].append(value)
        if luck > 1 - _REPEATED and not self.withholding:
            self._later[table].append(value)

    def send_garbage(self, table: str) -> None:
        self._now[table].append('{"schema_version":2,"event_id":"cut sho')

    def deliver(self, *, everything: bool = False) -> dict[str, bytes]:
        """The next file of each table. What is late comes with the one after, unless `everything` is due."""
        due, self._now, self._later = self._now, self._later, defaultdict(list)
        while everything and self._now:
            table, values = self._now.popitem()
            due[table] += values
        return self._files(due)

    def deliver_withheld(self) -> dict[str, bytes]:
        due, self._withheld = self._withheld, defaultdict(list)
        return self._files(due)

    def _files(self, due: dict[str, list[str]]) -> dict[str, bytes]:
        self._deliveries += 1
        files = {}
        for table, values in due.items():
            source = _SOURCES.get(table, "rides")
            head = f'{{"topic":"{source}.{table}","partition":{self._city.city_id - 1},"offset":'
            lines = (
                f'{head}{n},"key":null,"value":{value}}}\n' for n, value in enumerate(values, self._offsets[table])
            )
            name = f"landing/{source}/{table}/generated-{self._deliveries:06}-{self._city.region}.jsonl"
            files[name] = "".join(lines).encode()
            self._offsets[table] += len(values)
        return files

    def _next_id(self) -> str:
        self._events += 1
        return f"ev-{self._city.city_id}-{self._events:09}"
