"""Dagster's SQLite event log, with its connections kept open. The files are the same as the stock storage's."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from typing import Any, Self

import sqlalchemy
from dagster._core.events.log import EventLogEntry
from dagster._core.storage.event_log import SqliteEventLogStorage
from dagster._core.storage.sqlite import SQLITE_BUSY_TIMEOUT_SECONDS
from dagster._serdes import ConfigurableClassData

_OPEN_SHARDS = 8


class PooledEventLog(SqliteEventLogStorage):
    """The stock storage opens, compiles for, syncs and closes a database up to three times for each event."""

    def __init__(self, base_dir: str, inst_data: ConfigurableClassData | None = None) -> None:
        self._engines: dict[str, sqlalchemy.Engine] = {}  # the least recently used first
        self._tables: set[str] = set()
        super().__init__(base_dir, inst_data)

    @classmethod
    def from_config_value(cls, inst_data: ConfigurableClassData | None, config_value: Any) -> Self:
        return cls(inst_data=inst_data, **config_value)

    @contextlib.contextmanager
    def _connect(self, shard: str) -> Iterator[sqlalchemy.Connection]:
        with self._db_lock:
            self._engines[shard] = engine = self._engines.pop(shard, None) or self._open(shard)
            if len(self._engines) > _OPEN_SHARDS:
                self._engines.pop(next(iter(self._engines))).dispose()
            with engine.begin() as connection:
                yield connection

    def _open(self, shard: str) -> sqlalchemy.Engine:
        engine = sqlalchemy.create_engine(
            self.conn_string_for_shard(shard), connect_args={"timeout": SQLITE_BUSY_TIMEOUT_SECONDS}
        )
        sqlalchemy.event.listen(engine, "connect", sync_at_checkpoints)
        if shard not in self._initialized_dbs:
            self._initdb(engine)
            self._initialized_dbs.add(shard)
        return engine

    def has_table(self, table_name: str) -> bool:
        """Dagster asks this for each check result, through a new engine."""
        if table_name not in self._tables and super().has_table(table_name):
            self._tables.add(table_name)
        return table_name in self._tables

    def store_event(self, event: EventLogEntry) -> None:
        super().store_event(event)
        # The UI follows a run by watching this file, and the event has only reached the write-ahead log.
        with contextlib.suppress(OSError):
            os.utime(self.path_for_shard(event.run_id))

    def wipe(self) -> None:
        self._close()
        self._tables.clear()
        super().wipe()

    def dispose(self) -> None:
        super().dispose()
        self._close()

    def _close(self) -> None:
        while self._engines:
            self._engines.popitem()[1].dispose()


def sync_at_checkpoints(connection: object, _: object) -> None:
    """A power cut may cost the last events, never the file; and the lake, not this log, is the truth."""
    if isinstance(connection, sqlite3.Connection):
        # Dagster turns this on only after it has made its tables, each with syncs of its own.
        connection.execute("pragma journal_mode = wal")
        connection.execute("pragma synchronous = normal")
