"""A simulated database and a lagging connector, with restores, failovers, lost changes and incremental snapshots.

Each record comes with the rows that a reader who knew the true order would hold after it.
"""

import itertools
import json
from typing import NamedTuple

from medallion_assets_tests.layers.silver.database import UNAVAILABLE

START = 1_790_000_000_000


class Sent(NamedTuple):
    event: dict
    rows: dict  # by key: the amount and the note
    outdated: frozenset  # the keys whose newest change is broken
    log: int  # how many restores came before


class Connector:
    """Keys are spread over two partitions, which are routed to one topic."""

    def __init__(self, random, kind):
        self.random, self.kind = random, kind
        self.database, self.sent = {}, []
        self._known, self._outdated, self._notes = {}, set(), itertools.count()
        self._clock = self._sent_at = START
        self._position, self._file, self._log, self._server, self._transaction = 5000, 900, 0, 1, 0

    def write(self, count, *, broken=0.0):
        for _ in range(count):
            self._begin()
            # Statements of a compressed transaction share a position, and each numbers its rows from 0.
            for _ in range(self.random.choice([1, 1, 3]) if self.kind == "mysql" else 1):
                for row, key in enumerate(self.random.sample(range(24), self.random.choice([1, 2]))):
                    self._change(key, row, is_broken=self.random.random() < broken)

    def correct(self):
        for key in sorted(self._outdated & self.database.keys()):
            self._begin()
            before = self.database[key]
            self.database[key] = (next(self._notes), before[1])
            self._send("u", key, self.database[key], before=before)

    def lose_changes(self):
        for key in self.random.sample(sorted(self.database), min(5, len(self.database))):
            self.database[key] = (next(self._notes), "lost")

    def snapshot_incrementally(self):
        for chunk in (range(12), range(12, 24)):
            for key in self.database.keys() & chunk:
                self._sent_at += 1
                place = self._place(0) | {"snapshot": "incremental", "ts_ms": self._sent_at}
                place |= {"lsn": None} if self.kind == "postgresql" else {"file": "", "pos": 0, "gtid": None}
                self._send("r", key, self.database[key], place=place)
            self.write(4)

    def truncate(self, partition):
        self._begin()
        for rows in (self.database, self._known):
            for key in [key for key in rows if key % 2 == partition]:
                del rows[key]
        self._record({"op": "t", "source": self._place(0) | {"table": f"items_{partition}"}})

    def fail_over(self):
        """To a replica with lower binlog numbers, whose clock is behind."""
        self._file, self._server, self._clock = self._file - 200, self._server + 1, self._clock - 20_000

    def restore(self):
        """An hour later, at lower positions, and without some rows. A change to a known key gives it away."""
        self._position, self._file, self._log = 100, self._file - 100, self._log + 1
        self._clock += 3_600_000
        self._transaction = 0
        key = min(self._streamed() & self.database.keys())
        for lost in self.random.sample(sorted(self.database.keys() - {key}), 3):
            del self.database[lost]
        self._begin()
        self.database[key] = (next(self._notes), "restored")
        self._send("u", key, self.database[key])

    def snapshot(self):
        self._begin()
        for partition in (0, 1):
            keys = sorted(key for key in self.database if key % 2 == partition)
            for key in keys:
                mark = {keys[0]: "first_in_data_collection", keys[-1]: "last_in_data_collection"}.get(key, "true")
                if key == keys[-1]:
                    mark = "last" if partition else mark
                    self._known = {k: v for k, v in self._known.items() if k % 2 != partition or k in keys}
                self._send("r", key, self.database[key], place=self._place(0) | {"snapshot": mark})

    def _streamed(self):
        server = (each.event for each in self.sent if each.event["source"].get("server_id", 1) == self._server)
        return {event["after"]["id"] for event in server if event["op"] in "cu"}

    def _begin(self):
        self._clock += self.random.randint(1, 900)
        self._position += 50
        self._transaction += 1
        self._sent_at = max(self._sent_at, self._clock + 30_000)

    def _change(self, key, row, is_broken):
        before, number = self.database.get(key), next(self._notes)
        if self.kind == "postgresql":
            self._position += 8
        if before and self.random.random() < 0.15:
            del self.database[key]
            self._send("d", key, None, place=self._place(row), before=before)
            return
        # Only a value that the connector has sent can be left out.
        keeps_note = before and before[1] != "lost" and self.kind == "postgresql" and self.random.random() < 0.5
        self.database[key] = (-1 - number if is_broken else number, before[1] if keeps_note else f"note {number}")
        op = "u" if before else "c"
        self._send(op, key, self.database[key], place=self._place(row), before=before, keeps_note=keeps_note)

    def _place(self, row):
        place = {"connector": self.kind, "db": "shop", "snapshot": "false"}
        if self.kind == "postgresql":
            sequence = json.dumps([str(self._position - 4), str(self._position)])
            return place | {"ts_ms": self._clock, "lsn": self._position, "sequence": sequence}
        gtid = f"{self._server:08x}-0000-0000-0000-000000000000:{self._transaction}"
        binlog = {"file": f"bin.{self._file:06}", "pos": self._position, "row": row, "server_id": self._server}
        return place | binlog | {"ts_ms": self._clock // 1000 * 1000, "gtid": gtid}

    def _send(self, op, key, values, *, place=None, before=None, keeps_note=False):
        if values is None:
            self._known.pop(key, None)
        elif values[0] >= 0:
            self._known[key] = values
        self._outdated = self._outdated | {key} if values and values[0] < 0 else self._outdated - {key}
        after = values and {"id": key, "amount": values[0], "note": UNAVAILABLE if keeps_note else values[1]}
        before = before and {"id": key, "amount": before[0], "note": before[1]}
        source = (place or self._place(0)) | {"table": f"items_{key % 2}"}
        self._record({"op": op, "before": before, "after": after, "source": source})

    def _record(self, event):
        self._sent_at += self.random.randint(0, 2)
        outdated = frozenset(self._outdated & self._known.keys())
        self.sent.append(Sent(event | {"ts_ms": self._sent_at}, dict(self._known), outdated, self._log))
