"""What every database engine answers. The database feed and `medallion connect` know no more of an engine than this.

Rows and changes come as Polars frames with one String column for each selected column, named by `value_column`. A cell
holds the value's JSON, or null for NULL. A value must have the same JSON in a snapshot and in the log.
"""

import datetime as dt
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Self

import polars as pl

from medallion_resources.databases import UNCHANGED
from medallion_resources.errors import MedallionError

UNCHANGED_JSON = json.dumps(UNCHANGED)
# About how much one frame of rows or changes should hold.
FRAME_BYTES = 8 << 20

# A frame of changes has these beside its values.
OP = "op"  # c create, u update, d delete, t truncate
COMMITTED_MS = "committed_ms"  # Int64: when its transaction committed
LOG_POSITION = "log_position"  # its transaction's place, as the server's own tools write it; only for people to read


class DatabaseError(MedallionError):
    """A database that cannot be reached or read."""


class ChangedWhileReadError(DatabaseError):
    """A table was altered after the snapshot began, so that the snapshot cannot show it. Another try will do."""


def value_column(number: int) -> str:
    return f"value_{number}"


def old_key_column(number: int) -> str:
    """Of an update: what a key column held before. It may be null where the key has not changed."""
    return f"old_{number}"


def json_string(text: pl.Expr) -> pl.Expr:
    """Text as a JSON string. Null stays null."""
    encoded = pl.struct(text.alias("v")).struct.json_encode()
    return pl.when(text.is_not_null()).then(encoded.str.strip_prefix('{"v":').str.strip_suffix("}"))


@dataclass(frozen=True)
class Column:
    name: str
    type: str  # as a contract writes it
    source_type: str  # as the database writes it
    nullable: bool = True
    comment: str | None = None
    references: tuple[str, str] | None = None  # the table and column of a foreign key that has only this column
    is_json: bool = False  # its text is JSON, so a contract's `path` may lead into it
    id: str | None = None  # what stays the same when it is renamed, if the engine has such a thing
    version: str = ""  # changes whenever its values may have changed with no word in the log
    advice: str | None = None  # a comment for the drafted contract
    nulls: tuple[str, ...] = ()  # for the drafted contract: texts that mean no value


@dataclass(frozen=True)
class Table:
    schema: str
    table: str
    columns: tuple[Column, ...]  # those that the user may read
    key: tuple[str, ...] = ()
    comment: str | None = None
    estimated_rows: int | None = None
    is_view: bool = False
    logged_key: tuple[str, ...] = ()  # the columns whose old values the log gives for an update or a delete
    why_not_logged: str | None = None  # a clause such as "it is a view"; its snapshots are then compared
    version: str = ""  # changes whenever its rows may have changed with no word in the log

    @property
    def name(self) -> str:
        return f"{self.schema}.{self.table}"


@dataclass(frozen=True)
class Selection:
    """The columns of a table that one contract reads."""

    table: Table
    columns: tuple[Column, ...]
    key: tuple[int, ...]  # numbers of `columns`
    earlier_names: tuple[tuple[str, ...], ...]  # for each column: what older parts of the log may call it


class Snapshot(ABC):
    """The database as it was at one transaction's end."""

    # Of one from a head start. Whatever is dated before this is in it.
    began_at: dt.datetime | None = None

    @property
    @abstractmethod
    def position(self) -> str:
        """Where the log goes on from here. Only the engine reads it. It is asked for after `changes` has been read."""

    @abstractmethod
    def rows(self, selection: Selection) -> Iterator[pl.DataFrame]:
        """All rows, in any order."""

    @abstractmethod
    def changes(self, since: Sequence[tuple[Selection, str]]) -> Iterator[tuple[int, pl.DataFrame]]:
        """Each selection's changes after its own position and up to here, in order, from one pass over the log.

        A frame comes with its selection's number. It has OP, COMMITTED_MS, LOG_POSITION, the values, and an
        `old_key_column` for each of `key`. A delete needs only its key's values, and a truncate none. A column that
        the log lacks at that place is UNCHANGED_JSON.
        """

    def align(self, logged: Sequence[Selection]) -> None:
        """Called first if other tables are only compared: make the log of these end just where `rows` stand."""
        return

    def position_of(self, selection: Selection) -> str:
        """`position`, with what the engine must know of this table to read its log from here."""
        return self.position

    def unlogged(self) -> Collection[int]:
        """After `changes`: the selections whose rows may also have changed in ways that the log does not show."""
        return ()


class Database(ABC):
    """One connection. No method holds up the database's other users, and no error quotes a password or a row."""

    def __init__(self, url: str, name: str, say: Callable[[str], None]) -> None:
        """`url` is as medallion.yaml has it, with ${VARIABLES}. `name` is for whatever is created on the server."""
        self.url = url
        self.name = name
        self.say = say

    @classmethod
    def head_start(cls, url: str, name: str, note: str) -> AbstractContextManager[None]:
        """A run is starting. Within the block, the server may already work on what the first `snapshot` will read."""
        return nullcontext()

    def head_start_note(self, logged: Sequence[Selection]) -> str:
        """What the next run's `head_start` must know of these, as it comes before any contract is read."""
        return ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def tables(self, names: Collection[str] | None = None) -> Mapping[str, Table]:
        """By schema.table: those of these that exist and may be read, or else all. It reads only the catalog."""

    def fitted(self, table: Table) -> Table:
        """For a draft: with other types for the columns whose present values do not fit the usual ones."""
        return table

    @abstractmethod
    def why_no_log(self) -> list[str]:
        """Each setting or right that is lacking to read the log, as a sentence with the statement that gives it."""

    @abstractmethod
    def creates(self) -> list[str]:
        """What `follow` makes on the server, such as "the replication slot x"."""

    @abstractmethod
    def follow(self, tables: Sequence[Table]) -> None:
        """Have the server log the changes of just these tables from now on. Every run calls it.

        It replaces a log that was lost. With no tables, it keeps nothing on the server.
        """

    @abstractmethod
    def why_lost(self, position: str) -> str | None:
        """A clause, if the log no longer has every change after this position, or is another server's."""

    @abstractmethod
    def snapshot(
        self, starting: Sequence[Table], *, with_log: bool, after: Collection[str] = ()
    ) -> AbstractContextManager[Snapshot]:
        """The present moment, or that of the `head_start` if none of the positions in `after` is later.

        `starting` are the tables whose log is to be followed from exactly here.
        Without `with_log`, `changes` is not called, and the position only goes to `has_written`.
        """

    @abstractmethod
    def has_changes(self, since: Sequence[tuple[Selection, str]]) -> bool:
        """Whether `changes` would give any, or the positions should move on. It is asked every few seconds."""

    def renamed_columns(self, table: Table, position: str) -> Mapping[str, str]:
        """Where columns have no `id`: by its name at this position, what the log says that a column is called now."""
        return {}

    def has_written(self, position: str) -> bool:
        """False only if no table at all can have changed since. It must work with no log."""
        return True

    @abstractmethod
    def acknowledge(self, position: str) -> None:
        """The lake has all up to here, so the server need not keep it."""

    @abstractmethod
    def held_bytes(self) -> int | None:
        """How much log the server keeps for us alone. None if it keeps none."""

    @abstractmethod
    def remove(self) -> list[str]:
        """Drop all that `follow` made, and name what was there."""

    def left_to_others(self) -> list[str]:
        """After `remove`: a sentence for each thing that someone else made for us, with how to drop it."""
        return []
