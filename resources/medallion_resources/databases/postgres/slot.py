"""The replication slot and the publication, which are all that Medallion makes on a server. They share one name."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import polars as pl

from medallion_resources.databases.postgres import pgoutput
from medallion_resources.databases.postgres.catalog import PostgresTable, oid_array
from medallion_resources.databases.postgres.connection import Connection, InUseError, literal, quoted
from medallion_resources.databases.postgres.position import Position, lsn_text
from medallion_resources.databases.postgres.wanted_columns import WantedColumns

_IN_USE_SECONDS = 60
# With nothing in it for us, this much log is still worth a run, which lets the server drop it.
_QUIET_BYTES = 64 << 20
_FRAMES_AHEAD = 16
_CREATING = "creating the replication slot, which waits for the server's open transactions to end"
_Result = TypeVar("_Result")

_STATE = """
select coalesce(confirmed_flush_lsn - '0/0', 0) as confirmed, pg_current_wal_lsn() - restart_lsn as held,
    coalesce(pg_current_wal_lsn() - confirmed_flush_lsn, 0) as unread,
    wal_status = 'lost' or to_jsonb(s) ->> 'invalidation_reason' is not null as is_invalid
from pg_replication_slots s where slot_name = {name} and database = current_database() and not pg_is_in_recovery()
"""
_PUBLISHED = """
select r.prrelid::bigint as oid, r.prrelid::regclass::text as name
from pg_publication_rel r join pg_publication p on p.oid = r.prpubid where p.pubname = {name}
"""
_WRITERS = """
select distinct virtualtransaction as id from pg_locks
where mode = 'RowExclusiveLock' and granted
    and database = (select oid from pg_database where datname = current_database())
    and relation in (select t union select relid from pg_partition_tree(t))
"""


@dataclass(frozen=True)
class Slot:
    connection: Connection
    name: str
    say: Callable[[str], None]

    def state(self) -> dict[str, Any] | None:
        rows = self.connection.ask(_STATE.format(name=literal(self.name)))
        return rows[0] if rows else None

    def owns_publication(self) -> bool | None:
        """None if there is none."""
        query = f"select pg_has_role(pubowner, 'usage') from pg_publication where pubname = {literal(self.name)}"
        answer: bool | None = self.connection.value(query)
        return answer

    def why_lost(self, position: Position) -> str | None:
        state = self.state()
        if state is None:
            return f"the replication slot {self.name} is gone, as after a restore or a failover, or it was dropped"
        if state["is_invalid"]:
            return (
                f"the server has invalidated the replication slot {self.name}, as it does past max_slot_wal_keep_size"
            )
        if self.owns_publication() is None:
            return f"the publication {self.name} was dropped"
        if state["confirmed"] > position.lsn:
            return f"the replication slot {self.name} was made anew or read by another, and is past what the lake has"
        now = Position(self.connection.value("select pg_current_snapshot()::text"))
        if now.next_xid < position.next_xid or state["confirmed"] + state["unread"] < position.lsn:
            return "the server is behind what the lake has read from it, as after a restore"
        return None

    def publish(self, tables: Sequence[PostgresTable]) -> None:
        """With no column list: `WantedColumns` says why."""
        # It has no position while it is being made, which the session of a killed run may still be at.
        while (state := self.state()) and not state["confirmed"] and not state["is_invalid"]:
            self.say(_CREATING)
            time.sleep(0.2)
        is_ours = self.owns_publication()
        # A slot cannot be read from before its publication was made.
        if state and (state["is_invalid"] or is_ours is None):
            self._drop_slot()
            state = None
        if is_ours is None:
            self.connection.execute(f"create publication {quoted(self.name)} with (publish_via_partition_root)")
        if is_ours is not False:
            self._set_tables(tables)
        if state is None:
            self.say(_CREATING)
            self.connection.ask(f"select pg_create_logical_replication_slot({literal(self.name)}, 'pgoutput')")

    def _set_tables(self, tables: Sequence[PostgresTable]) -> None:
        published = {row["oid"]: row["name"] for row in self.connection.ask(_PUBLISHED.format(name=literal(self.name)))}
        for oid in published.keys() - {table.oid for table in tables}:
            self.connection.execute(f"alter publication {quoted(self.name)} drop table only {published[oid]}")
        for table in tables:
            if table.oid not in published:
                self.connection.execute(f"alter publication {quoted(self.name)} add table {table.in_sql}")

    def wait_for_writers(self, tables: Sequence[PostgresTable]) -> None:
        """What an open transaction wrote before a table was published is in neither the log nor a snapshot."""
        oids = oid_array([table.oid for table in tables])
        query = f"select id from unnest({oids}::oid[]) t, lateral ({_WRITERS}) writers"
        writers = {row["id"] for row in self.connection.ask(query)}
        while writers:
            self.say(f"waiting for the open transactions that write to these tables ({len(writers)}) to end")
            time.sleep(0.1)
            writers &= {row["id"] for row in self.connection.ask(query)}

    def flushed_end(self) -> int:
        """A place past every commit so far. Only flushed log can be read, and an asynchronous commit may not be."""
        end = int(self.connection.value("select pg_current_wal_insert_lsn() - '0/0'"))
        is_flushed = f"select pg_current_wal_flush_lsn() - '0/0' >= {end}"
        if not self.connection.value(is_flushed):
            self.connection.ask("select pg_current_xact_id()")  # a commit has the server flush all before it
        while not self.connection.value(is_flushed):
            time.sleep(0.02)
        return end

    def messages(self, end: int, wanted: WantedColumns) -> "FetchedAhead":
        """Of the transactions that committed before this place. The slot stays where it is."""
        query = wanted.query(self.connection, self.name, self._peek(literal(lsn_text(end))))
        return self._when_free(lambda: FetchedAhead(self.connection.frames(query)))

    def has_backlog(self) -> bool:
        """Whether there is so much log that it takes a while to decode. `has_changes` is then true with no look."""
        state = self.state()
        return state is not None and state["unread"] > _QUIET_BYTES and not state["is_invalid"]

    def has_changes(self) -> bool:
        state = self.state()
        if state is None or state["is_invalid"] or state["unread"] > _QUIET_BYTES:
            return True
        kinds = (*pgoutput.ROW_KINDS, pgoutput.TRUNCATE)
        query = f"select from {self._peek('null')} where get_byte(data, 0) in {kinds} limit 1"
        return bool(state["unread"] and self._when_free(lambda: self.connection.ask(query)))

    def advance(self, lsn: int) -> None:
        """The session that it waits for may move the slot further, and the server refuses to move one back."""

        def move() -> None:
            state = self.state()
            if state and state["confirmed"] < lsn:
                arguments = f"{literal(self.name)}, {literal(lsn_text(lsn))}"
                self.connection.ask(f"select pg_replication_slot_advance({arguments})")

        self._when_free(move)

    def remove(self) -> list[str]:
        """A publication that another role made is left to it."""
        removed = []
        if self.state():
            self._drop_slot()
            removed.append(f"the replication slot {self.name}")
        if self.owns_publication():
            self.connection.execute(f"drop publication {quoted(self.name)}")
            removed.append(f"the publication {self.name}")
        return removed

    def _drop_slot(self) -> None:
        self._when_free(lambda: self.connection.ask(f"select pg_drop_replication_slot({literal(self.name)})"))

    def _peek(self, end: str) -> str:
        options = f"'proto_version', '1', 'publication_names', {literal(self.name)}"
        return f"pg_logical_slot_peek_binary_changes({literal(self.name)}, {end}, null, {options})"

    def _when_free(self, use: Callable[[], _Result]) -> _Result:
        """One session at a time may use a slot, and that of a killed run keeps it until its query ends."""
        deadline = time.monotonic() + _IN_USE_SECONDS
        while True:
            try:
                return use()
            except InUseError:
                if time.monotonic() > deadline:
                    raise
            self.say(f"waiting for another session to let go of the replication slot {self.name}")
            time.sleep(0.2)


class FetchedAhead(Iterator[pl.DataFrame]):
    """It waits for the first frame. From then on the server sends more, while this process does other work."""

    def __init__(self, frames: Generator[pl.DataFrame, None, None]) -> None:
        self._next = next(frames, None)
        self._frames, self._pool = frames, ThreadPoolExecutor(1)
        self._coming = deque(self._pool.submit(next, frames, None) for _ in range(_FRAMES_AHEAD))

    def __next__(self) -> pl.DataFrame:
        if self._next is None:
            raise StopIteration
        frame, self._next = self._next, self._coming.popleft().result()
        self._coming.append(self._pool.submit(next, self._frames, None))
        return frame

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._frames.close()
