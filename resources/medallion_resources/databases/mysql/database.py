"""MySQL and MariaDB as a `Database`."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from medallion_resources.databases.base import Database, DatabaseError, Selection, Snapshot, Table
from medallion_resources.databases.mysql.binlog import Binlog
from medallion_resources.databases.mysql.catalog import Catalog, MySQLTable, fitted
from medallion_resources.databases.mysql.changes import Pass
from medallion_resources.databases.mysql.connection import Connection
from medallion_resources.databases.mysql.position import LostPositionError, Position, locate
from medallion_resources.databases.mysql.snapshot import LoggedSnapshot, PlainSnapshot, begin, followers_of

# Past this, a run is worth it only to move the position, so that other tables' changes are not read again and again.
_MOST_PASSED_OVER_BYTES = 4 << 20


class MySQL(Database):
    def __init__(self, url: str, name: str, say: Callable[[str], None]) -> None:
        super().__init__(url, name, say)
        self._connection = Connection(url)
        self._binlog = Binlog(self._connection)

    def close(self) -> None:
        self._connection.close()

    def tables(self, names: Collection[str] | None = None) -> Mapping[str, Table]:
        # From 9.6, MySQL carries out cascades above InnoDB, and logs them.
        logs_cascades = self._binlog.settings.get("innodb_native_foreign_keys") == "OFF"
        return Catalog(self._connection, logs_cascades=logs_cascades).tables(names)

    def fitted(self, table: Table) -> Table:
        assert isinstance(table, MySQLTable)
        return fitted(self._connection, table)

    def why_no_log(self) -> list[str]:
        return self._binlog.why_unusable()

    def why_lost(self, position: str) -> str | None:
        try:
            locate(self._binlog, Position.parse(position))
        except LostPositionError as error:
            return str(error)
        return None

    def renamed_columns(self, table: Table, position: str) -> Mapping[str, str]:
        if self.why_lost(position):
            return {}
        (follower,) = followers_of(self._binlog, [(Selection(table, (), (), ()), position)])
        for _ in Pass(self._binlog, [follower]).frames(self._binlog.end()):
            pass
        return follower.names_now

    @contextlib.contextmanager
    def snapshot(self, starting: Sequence[Table], *, with_log: bool, after: Collection[str] = ()) -> Iterator[Snapshot]:
        self._connection.ask("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        try:
            if with_log:
                yield LoggedSnapshot(self._binlog)
            else:
                begin(self._connection)
                yield PlainSnapshot(self._connection)
        except BaseException:
            # It may be in the middle of a result, and there may be another try.
            with contextlib.suppress(DatabaseError):
                self._connection.reopen()
            raise
        self._connection.ask("COMMIT")

    def has_changes(self, since: Sequence[tuple[Selection, str]]) -> bool:
        """Also once the binlog has gone on to another file, since the server will purge the last one."""
        followers, end = followers_of(self._binlog, since), self._binlog.end()
        for follower in followers:
            start = follower.start.place
            if start.file != end.file or end.offset - start.offset > _MOST_PASSED_OVER_BYTES:
                return True
        for _ in Pass(self._binlog, followers).frames(end, frame_bytes=0):
            return True
        return any(follower.is_unlogged for follower in followers)

    def has_written(self, position: str) -> bool:
        if not position or self.why_no_log() or self.why_lost(position):
            return True
        return locate(self._binlog, Position.parse(position)).place != self._binlog.end()

    # The server keeps its binlog for a set time, whoever reads it. So nothing is made, held or removed.

    def creates(self) -> list[str]:
        return []

    def follow(self, tables: Sequence[Table]) -> None:
        pass

    def acknowledge(self, position: str) -> None:
        pass

    def held_bytes(self) -> int | None:
        return None

    def remove(self) -> list[str]:
        return []
