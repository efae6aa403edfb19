"""One repeatable-read transaction, with its rows and the log up to it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import cast

import polars as pl

from medallion_resources.databases.base import ChangedWhileReadError, Selection, Snapshot, value_column
from medallion_resources.databases.postgres.catalog import PostgresColumn, PostgresTable
from medallion_resources.databases.postgres.changes import TableChanges
from medallion_resources.databases.postgres.connection import Connection, literal, quoted
from medallion_resources.databases.postgres.pgoutput import Stream
from medallion_resources.databases.postgres.position import Position
from medallion_resources.databases.postgres.slot import FetchedAhead, Slot
from medallion_resources.databases.postgres.wanted_columns import WantedColumns

# TRUNCATE and a rewrite give a table a new file, which looks empty to an earlier snapshot.
_READ_A_NEW_FILE = """
select from pg_locks l join pg_class c on c.oid = l.relation
where l.pid = pg_backend_pid() and c.relkind in ('r', 'm') and c.relfilenode not in (0, pg_relation_filenode(c.oid))
"""


class PostgresSnapshot(Snapshot):
    def __init__(self, url: str, slot: Slot | None) -> None:
        """The slot has another connection, which is in no transaction."""
        self._slot = slot
        self._messages: FetchedAhead | None = None
        self._wanted = WantedColumns({})
        self._has_read_log = False
        with ExitStack() as stack:
            self.connection = stack.enter_context(closing(Connection(url)))
            self.connection.execute("begin isolation level repeatable read read only")
            self._position = Position(self.connection.value("select pg_current_snapshot()::text"))
            if slot:
                self._position = replace(self._position, lsn=slot.flushed_end())
            self._opened = stack.pop_all()

    def also_close(self, connection: Connection) -> None:
        self._opened.callback(connection.close)

    def close(self) -> None:
        with self._opened:
            if self._messages:
                self._messages.close()

    def has_reached(self, position: str) -> bool:
        return self._position.includes(Position.parse(position))

    def begin_log(self, wanted: WantedColumns) -> Iterator[pl.DataFrame]:
        """Returns once the server has decoded the log. A head start may have asked for too little."""
        assert self._slot is not None
        if self._messages and not self._wanted.include(wanted):
            self._messages.close()
            self._messages = None
        if self._messages is None:
            self._messages, self._wanted = self._slot.messages(self._position.lsn, wanted), wanted
        return self._messages

    @property
    def position(self) -> str:
        if self._slot and not self._has_read_log:
            # Only a pass over the log finds the commits that came just after the snapshot.
            list(self.changes([]))
        return str(self._position)

    def rows(self, selection: Selection) -> Iterator[pl.DataFrame]:
        table = cast(PostgresTable, selection.table)
        columns = {value_column(number): cast(PostgresColumn, each) for number, each in enumerate(selection.columns)}
        texts = [f"{column.kind.as_text('t.' + quoted(column.name))} as {name}" for name, column in columns.items()]
        values = [column.kind.as_json(pl.col(name)).alias(name) for name, column in columns.items()]
        name = literal(f"{quoted(table.schema)}.{quoted(table.table)}")
        with self.connection.savepoint():
            for frame in self.connection.frames(f"select {', '.join(texts)} from {table.in_sql} t", reads_rows=True):
                yield frame.select(values)
            if self.connection.ask(f"{_READ_A_NEW_FILE} union all select where {name}::regclass <> {table.oid}::oid"):
                raise ChangedWhileReadError(f"{table.name} was truncated or rewritten while it was read. Run again.")

    def changes(self, since: Sequence[tuple[Selection, str]]) -> Iterator[tuple[int, pl.DataFrame]]:
        readers = [(TableChanges(selection, self.connection), Position.parse(start)) for selection, start in since]
        stream, xid = Stream(), pl.col("xid")
        for messages in self.begin_log(WantedColumns.of(selection for selection, _ in since)):
            changes = stream.changes(messages).with_columns(xid=self._position.full_xid(xid))
            later = changes.filter(~self._position.sees(xid))
            if later.height:
                # They committed in the log before they became visible, so the slot must keep them.
                self._position = replace(self._position, lsn=min(self._position.lsn, later["commit_lsn"][0]))
                changes = changes.filter(self._position.sees(xid))
            by_table = changes.partition_by("oid", as_dict=True)
            for number, (reader, start) in enumerate(readers):
                if (own := by_table.get((reader.table.oid,))) is not None:
                    new = own.filter(~start.sees(xid))
                    if new.height:
                        yield number, reader.decoded(new, stream.layouts)
        self._has_read_log = True
