"""PostgreSQL as a `Database`."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from typing import cast

from medallion_resources.databases.base import Database, DatabaseError, Selection, Snapshot, Table
from medallion_resources.databases.postgres import catalog, head_start
from medallion_resources.databases.postgres.catalog import PostgresTable
from medallion_resources.databases.postgres.connection import Connection, literal
from medallion_resources.databases.postgres.position import Position
from medallion_resources.databases.postgres.slot import Slot
from medallion_resources.databases.postgres.snapshot import PostgresSnapshot
from medallion_resources.databases.postgres.wanted_columns import WantedColumns

_OLDEST_VERSION = 13
_MANY_ROWS = 1_000_000
_RIGHTS = """
select current_setting('wal_level') as wal_level, pg_is_in_recovery() as is_standby, quote_ident(rolname) as role,
    rolsuper or rolreplication or exists (
        select from pg_roles r where r.rolname = 'rds_replication' and pg_has_role(r.oid, 'member')
    ) as may_replicate,
    (select count(*) from pg_replication_slots where slot_name <> {name})
        < current_setting('max_replication_slots')::int as has_room
from pg_roles where rolname = current_user
"""


class Postgres(Database):
    def __init__(self, url: str, name: str, say: Callable[[str], None]) -> None:
        super().__init__(url, name, say)
        self._connection = Connection(url)
        self._slot = Slot(self._connection, name, say)
        self._catalog = self._connection  # within a snapshot, the snapshot's own
        self._had_head_start = False
        version = int(self._connection.value("select current_setting('server_version_num')")) // 10_000
        if version < _OLDEST_VERSION:
            self.close()
            raise DatabaseError(
                f"{url} is PostgreSQL {version}, and {_OLDEST_VERSION} is the oldest that can be connected. "
                "Use `pull` with dlt's sql_database."
            )

    @classmethod
    def head_start(cls, url: str, name: str, note: str) -> AbstractContextManager[None]:
        return head_start.head_start(url, name, WantedColumns.parse(note))

    def head_start_note(self, logged: Sequence[Selection]) -> str:
        return str(WantedColumns.of(logged))

    def close(self) -> None:
        self._connection.close()

    def tables(self, names: Collection[str] | None = None) -> Mapping[str, Table]:
        return catalog.described(self._catalog, self.name, names)

    def fitted(self, table: Table) -> Table:
        if (table.estimated_rows or 0) > _MANY_ROWS:
            self.say(f"Looking for values in {table.name} that need another type.")
        return catalog.fitted(self._connection, cast(PostgresTable, table))

    def why_no_log(self) -> list[str]:
        (found,) = self._connection.ask(_RIGHTS.format(name=literal(self.name)))
        if found["is_standby"]:
            return ["The server is a standby. Connect to its primary."]
        lacking = []
        if found["wal_level"] != "logical":
            lacking.append(
                f"The server's wal_level is {found['wal_level']}. Run ALTER SYSTEM SET wal_level = logical, "
                "and restart it."
            )
        if not found["may_replicate"]:
            lacking.append(f"The role lacks the replication right. Run ALTER ROLE {found['role']} REPLICATION.")
        if not found["has_room"]:
            lacking.append("All of the server's replication slots are taken. Raise max_replication_slots.")
        return lacking

    def creates(self) -> list[str]:
        return [f"the publication {self.name}", f"the replication slot {self.name}"]

    def follow(self, tables: Sequence[Table]) -> None:
        if tables:
            self._slot.publish(cast(Sequence[PostgresTable], tables))
        else:
            self._slot.remove()

    def why_lost(self, position: str) -> str | None:
        return self._slot.why_lost(Position.parse(position))

    @contextmanager
    def snapshot(self, starting: Sequence[Table], *, with_log: bool, after: Collection[str] = ()) -> Iterator[Snapshot]:
        snapshot = head_start.take(self.url, self.name)
        # A starting table may have been published since, and another run may have read further.
        if snapshot and (starting or not with_log or not all(map(snapshot.has_reached, after))):
            snapshot.close()
            snapshot = None
        self._had_head_start = snapshot is not None
        if starting:
            self._slot.wait_for_writers(cast(Sequence[PostgresTable], starting))
        with closing(snapshot or PostgresSnapshot(self.url, self._slot if with_log else None)) as snapshot:
            self._catalog = snapshot.connection
            try:
                yield snapshot
            finally:
                self._catalog = self._connection

    def has_changes(self, since: Sequence[tuple[Selection, str]]) -> bool:
        return any(self.has_written(position) for _, position in since) and self._slot.has_changes()

    def has_written(self, position: str) -> bool:
        now: str = self._connection.value("select pg_current_snapshot()::text")
        return now != Position.parse(position).snapshot

    def acknowledge(self, position: str) -> None:
        lsn = Position.parse(position).lsn
        if self._had_head_start:
            head_start.advance_meanwhile(self.url, self.name, lsn)
        else:
            self._slot.advance(lsn)

    def held_bytes(self) -> int | None:
        state = self._slot.state()
        return None if state is None else int(state["held"] or 0)

    def remove(self) -> list[str]:
        return self._slot.remove()

    def left_to_others(self) -> list[str]:
        if self._slot.owns_publication() is None:
            return []
        return [f"Another role owns the publication. Have it run DROP PUBLICATION {self.name}."]
