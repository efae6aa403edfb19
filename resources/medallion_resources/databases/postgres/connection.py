"""A connection to PostgreSQL that gives its answers as frames, and its errors as sentences."""

import contextlib
import functools
import json
import re
from collections.abc import Generator, Iterator, Sequence
from typing import Any, cast
from urllib.parse import parse_qsl

import adbc_driver_manager
import adbc_driver_postgresql
import polars as pl
import pyarrow as pa
from adbc_driver_manager import AdbcConnection, AdbcDatabase, AdbcStatement
from adbc_driver_postgresql import StatementOptions

from medallion_resources.databases.base import FRAME_BYTES, ChangedWhileReadError, DatabaseError
from medallion_resources.environment import expand, without_secrets

_DEFAULT_OPTIONS = {
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "6",
    "application_name": "medallion",
}
# A value's text must not depend on the role's settings, and a long read must not be cut short by them.
_SETTINGS = {
    "client_encoding": "UTF8",
    "DateStyle": "ISO, YMD",
    "TimeZone": "UTC",
    "IntervalStyle": "postgres",
    "bytea_output": "hex",
    "extra_float_digits": "3",
    "standard_conforming_strings": "on",
    "statement_timeout": "0",
    "transaction_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "default_transaction_read_only": "off",
    "jit": "off",
}
_GONE = ("42703", "42P01")  # no such column, no such table
# An error within a result comes with no SQLSTATE. In any language, this one names the slot and the other's PID.
_IN_USE = re.compile(r"(?=.*medallion_).*PID")
_QUOTED = re.compile(r'["«»„“”].*')


class InUseError(DatabaseError):
    """Another session is reading the slot."""


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


class Connection:
    """Not by the driver's DB-API, whose cursors take Ctrl-C for themselves, so that the run would go on."""

    def __init__(self, url: str) -> None:
        self._url = url
        with self._explained("reached"):
            self._connection = AdbcConnection(_database_at(_with_defaults(url)))
        wanted = literal(json.dumps(_SETTINGS))
        self.ask(f"select set_config(key, value, false) from json_each_text({wanted}) join pg_settings on name = key")

    def close(self) -> None:
        with contextlib.suppress(adbc_driver_manager.Error):
            self._connection.close()

    def cancel(self) -> None:
        """From another thread: the query that is running fails."""
        with contextlib.suppress(adbc_driver_manager.Error):
            self._connection.cancel()

    def execute(self, statement: str) -> None:
        with self._explained("changed"), AdbcStatement(self._connection) as update:
            update.set_sql_query(statement)
            update.execute_update()

    @contextlib.contextmanager
    def savepoint(self) -> Iterator[None]:
        """The transaction outlives an error in the block, and gives back the locks that the block took."""
        self.execute("savepoint block")
        try:
            yield
        except DatabaseError:
            with contextlib.suppress(DatabaseError):
                self.execute("rollback to block")
            raise
        self.execute("rollback to block")
        self.execute("release block")

    def ask(self, query: str) -> list[dict[str, Any]]:
        """A small answer. It comes as JSON, so that every type of the catalog can be read."""
        frames = self.frames(f"select to_json(answer)::text as answer from ({query}) answer")
        return [json.loads(row) for frame in frames for row in frame["answer"]]

    def value(self, query: str) -> Any:
        """The first column of the first row, or None if there is no row."""
        rows = self.ask(query)
        return next(iter(rows[0].values())) if rows else None

    def frames(
        self, query: str, parameters: Sequence[str] | None = None, *, reads_rows: bool = False
    ) -> Generator[pl.DataFrame, None, None]:
        with self._explained("read", reads_rows=reads_rows), AdbcStatement(self._connection) as statement:
            statement.set_options(**{StatementOptions.BATCH_SIZE_HINT_BYTES.value: str(FRAME_BYTES)})
            statement.set_sql_query(query)
            if parameters:
                statement.bind(pa.record_batch({str(number): [each] for number, each in enumerate(parameters)}))
            with pa.RecordBatchReader.from_stream(statement.execute_query()[0]) as batches:
                for batch in batches:
                    if batch.num_rows:
                        yield cast(pl.DataFrame, pl.from_arrow(batch))

    @contextlib.contextmanager
    def _explained(self, verb: str, *, reads_rows: bool = False) -> Iterator[None]:
        try:
            yield
        except (adbc_driver_manager.Error, pa.ArrowException, OSError) as error:
            state, cause, kind = getattr(error, "sqlstate", None), _cause(error), DatabaseError
            if state in _GONE:
                kind = ChangedWhileReadError
            elif _IN_USE.match(cause):
                kind = InUseError
            elif reads_rows and not state:
                cause = _QUOTED.sub("…", cause)  # the server quotes a value that it cannot handle
            raise kind(
                f"PostgreSQL at {self._url} could not be {verb}: {cause}. Nothing is lost; fix that and run again."
            ) from None


@functools.cache
def _database_at(address: str) -> AdbcDatabase:
    """It keeps no connection, but makes one of its own to list the server's types. We fetch only built-in ones."""
    database: AdbcDatabase = adbc_driver_postgresql.connect(address)
    return database


def _with_defaults(url: str) -> str:
    address = "postgresql://" + expand(url).partition("://")[2]
    _, _, query = address.partition("?")
    given = dict(parse_qsl(query))
    added = [f"{name}={value}" for name, value in _DEFAULT_OPTIONS.items() if name not in given]
    return address.rstrip("?&") + ("&" if query else "?") + "&".join(added)


def _cause(error: Exception) -> str:
    """The server's own words, without the driver's."""
    text = without_secrets(error).removesuffix(". SQLSTATE")
    return re.sub(r"^.*?(?:ERROR|FATAL): +|^[A-Z_]+: (?:\[libpq\] )?(?:Failed to connect: )?", "", text)
