"""What the lake should hold, worked out in plain Python from what was delivered and decided."""

from collections import Counter
from dataclasses import dataclass, field

CUSTOMERS = 5
BUG = 10  # the first delivery was read by a splitter that multiplied amounts by this
_RATE = 2


def daily_totals(fact):
    """Of the amounts as Silver has them."""
    totals = Counter()
    for _, day, amount in fact:
        totals[day] += amount // _RATE
    return sorted(totals.items())


def email_of(customer):
    return f"person.{customer}@example.org"


@dataclass(frozen=True)
class Record:
    id: int
    position: int
    day: int
    amount: int
    fate: str = "row"  # or deleted, or broken
    misread: bool = False

    @property
    def customer(self):
        return self.id % CUSTOMERS


@dataclass(frozen=True)
class State:
    taken: int  # how many deliveries
    fixed: frozenset = frozenset()  # the days that an approved replay has read again
    erased: frozenset = frozenset()


@dataclass
class Model:
    format: str
    deliveries: list = field(default_factory=list)

    def records(self, state):
        taken = self.deliveries[: state.taken]
        return [record for delivery in taken for record in delivery if record.customer not in state.erased]

    def current(self, state):
        """Rows of id, day and amount."""
        good = [record for record in self.records(state) if record.fate != "broken"]
        in_order = {"debezium": sorted(good, key=lambda r: r.position), "events": good[::-1], "extract": good}
        latest = {record.id: record for record in in_order[self.format]}
        return sorted(
            (r.id, r.day, r.amount * (BUG if r.misread and r.day not in state.fixed else 1))
            for r in latest.values()
            if r.fate == "row"
        )

    def fact(self, state):
        return [(key, day, _RATE * amount) for key, day, amount in self.current(state)]

    def history_ids(self, state):
        good = [record for record in self.records(state) if record.fate != "broken"]
        return sorted(record.id for record in (set(good) if self.format == "debezium" else good))

    def quarantined(self, state):
        return sum(record.fate == "broken" for record in self.records(state))
