"""A simulated database that Debezium watches, and a plain-Python fold of any part of its changes."""

import itertools
from typing import NamedTuple

UNAVAILABLE = "__debezium_unavailable_value"
ROWS_PER_EVENT = 12
DAYS = [None, 20_000, 20_001, 20_002]


class Change(NamedTuple):
    op: str
    position: int
    time: int
    id: int | None
    values: tuple = ()  # amount, day, note
    serial: int = 1

    def event(self, connector, sent_at):
        row = dict(zip(("id", "amount", "day", "note"), (self.id, *self.values), strict=False))
        before = {"id": self.id, "amount": 0, "note": ""} if self.op == "d" else None
        source = {"ts_ms": 1_790_000_000_000 + self.time, **self._place(connector)}
        after = row if self.values else None
        return {"before": before, "after": after, "source": source, "op": self.op, "ts_ms": sent_at}

    def _place(self, connector):
        """Each crosses the points where text order and number order differ."""
        at = self.position
        if connector == "postgres":
            return {"lsn": at * 37}
        if connector == "mysql":
            return {
                "file": f"mysql-bin.{999_998 + at // 60:06}",
                "pos": at % 60 // ROWS_PER_EVENT * 40,
                "row": at % ROWS_PER_EVENT,
            }
        place = {"commit_lsn": f"0000002a:{at:08x}:0003", "change_lsn": None, "event_serial_no": None}
        within = {"change_lsn": f"0000002a:{at:08x}:0001", "event_serial_no": self.serial}
        return place if self.op == "r" else place | within


class Database:
    def __init__(self, random, steps):
        self.random, self.rows, self.log = random, {}, []
        self._positions, self._times, self._notes = itertools.count(1), itertools.count(1), itertools.count()
        self._snapshot()
        for step in range(steps):
            if step == steps // 5:
                self.rows.clear()
                self.log.append(Change("t", next(self._positions), next(self._times), None))
            elif step in (steps // 8, steps // 2):
                self._snapshot()
            else:
                self.log += self._write(next(self._positions), next(self._times))

    def _snapshot(self):
        """It follows a gap in the stream, and a transaction straddles it."""
        for key in self.random.sample(range(40), 10):
            self.rows[key] = self._values(f"note {next(self._notes)}")
        begun = [next(self._positions) for _ in range(4)]
        position, time = next(self._positions), next(self._times)
        self.log += [Change("r", position, time, key, values) for key, values in self.rows.items()]
        committed = next(self._times)
        for earlier in begun:
            self.log += self._write(earlier, committed, may_move=False)

    def _values(self, note):
        return (self.random.randrange(4), self.random.choice(DAYS), note)

    def _write(self, position, time, may_move=True):
        key, draw = self.random.randrange(40), self.random.random()
        fresh = self._values(f"note {next(self._notes)}")
        if key not in self.rows:
            self.rows[key] = fresh
            return [Change("c", position, time, key, fresh)]
        if draw < 0.15:
            del self.rows[key]
            return [Change("d", position, time, key)]
        if draw < 0.3:
            self.rows[key] = fresh
            return [Change("u", position, time, key, fresh)]
        kept, sent = (*fresh[:2], self.rows[key][2]), (*fresh[:2], UNAVAILABLE)
        if draw < 0.65 or not may_move:
            self.rows[key] = kept
            return [Change("u", position, time, key, sent)]
        moved = self.random.choice(sorted(set(range(60)) - self.rows.keys()))
        del self.rows[key]
        self.rows[moved] = kept
        # Its two changes have one row number, which in a binlog leaves the order of that event's rows to arrival.
        position += ROWS_PER_EVENT
        self._positions = itertools.count(position + ROWS_PER_EVENT)
        return [Change("d", position, time, key), Change("c", position, time, moved, sent, serial=2)]


def fold(changes):
    """The rows that these changes leave, by key."""
    changes = set(changes)

    def follows(change, read):
        return change.position >= read.position or change.time >= read.time

    def life(key):
        own = sorted((change for change in changes if change.id == key), key=lambda change: change.position)
        ordered = [change for change in own if change.op != "r"]
        for read in (change for change in own if change.op == "r"):
            earlier = [n for n, change in enumerate(ordered, 1) if change.op == "r" or not follows(change, read)]
            ordered.insert(max(earlier, default=0), read)
        return ordered

    lives = {key: life(key) for key in {change.id for change in changes} - {None}}

    def note_before(change):
        number = lives[change.id].index(change)
        return note(lives[change.id][number - 1]) if number else None

    def note(change):
        if change.op == "d":
            return None
        if change.values[2] != UNAVAILABLE:
            return change.values[2]
        if change.op == "u":
            return note_before(change)
        return next((note_before(old) for old in changes if old.op == "d" and old.position == change.position), None)

    def is_truncated(change):
        truncates = [each for each in changes if each.op == "t"]
        return any(follows(each, change) if change.op == "r" else each.position > change.position for each in truncates)

    last = {key: [change for change in life if not is_truncated(change)][-1:] for key, life in lives.items()}
    return {key: (*one[0].values[:2], note(one[0])) for key, one in last.items() if one and one[0].op != "d"}
