"""A place in PostgreSQL's history: the transactions that a snapshot sees, and where in the log to look for the rest.

Commits become visible in nearly the order of the log, but not quite. So a transaction's id decides on which side of a
snapshot it is. That makes any ordinary snapshot a place from which the log can be followed.
"""

import json
from dataclasses import asdict, dataclass
from typing import Self

import polars as pl

_XID_RANGE = 2**32


@dataclass(frozen=True)
class Position:
    snapshot: str  # as xmin:xmax:running ids
    lsn: int = 0  # each transaction that the snapshot does not see commits here or later

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(**json.loads(text))

    def __str__(self) -> str:
        return json.dumps(asdict(self))

    @property
    def next_xid(self) -> int:
        return int(self.snapshot.split(":")[1])

    @property
    def running(self) -> list[int]:
        return [int(each) for each in self.snapshot.split(":")[2].split(",") if each]

    def includes(self, other: Self) -> bool:
        """Whether it sees every transaction that the other does, and is no earlier in the log."""
        unseen = {xid for xid in self.running if xid < other.next_xid}
        return other.lsn <= self.lsn and other.next_xid <= self.next_xid and unseen <= set(other.running)

    def sees(self, xid: pl.Expr) -> pl.Expr:
        """For the full ids of committed transactions."""
        return (xid < self.next_xid) & ~xid.is_in(self.running)

    def full_xid(self, xid: pl.Expr) -> pl.Expr:
        """The log has an id's lower 32 bits. It is within half of their range from this snapshot's."""
        lowest = self.next_xid - _XID_RANGE // 2
        return lowest + (xid.cast(pl.Int64) - lowest) % _XID_RANGE


def lsn_text(lsn: int) -> str:
    return f"{lsn >> 32:X}/{lsn % 2**32:X}"
