"""What every kind of feed answers."""

import datetime as dt
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

import polars as pl

from medallion_assets.contract.source import SourceContract
from medallion_assets.contract.source_tables import Source
from medallion_assets.lake.table import Table
from medallion_assets.lake.view import View
from medallion_assets.layers.bronze.batches import BatchWriter
from medallion_assets.layers.suppression.subjects import Subjects
from medallion_assets.runtime.outcome import Outcome
from medallion_assets.runtime.waiting import Doubt
from medallion_assets.runtime.workspace import Workspace


@dataclass
class Unread:
    """What a feed holds that Bronze does not."""

    count: int = 0
    unit: str = ""
    # Bronze is due while there are any. Oldest first; each changes when its piece of input does.
    items: list[str] = field(default_factory=list)
    since: dt.datetime | None = None
    # Input that keeps growing always looks new, so it counts from the earliest time ever given under its name.
    growing: dict[str, dt.datetime] = field(default_factory=dict)
    held_bytes: int | None = None  # of the log that a database keeps for this lake


@dataclass
class Advance:
    """How far a read has come."""

    # Fields of Bronze's progress, to commit with the records. A feed may bring its own: see `Progress`.
    progress: dict[str, object] = field(default_factory=dict)
    has_moved: bool = False  # whether they are worth a commit even with no record
    doubt: Doubt | None = None  # makes the table wait, and nothing is committed
    committed: View | None = None  # what `prepare` has added to Bronze, for the step to report


class Feed(ABC):
    """One place that a source's records come from. Making one opens nothing, and it serves for one step or look."""

    is_remote: ClassVar[bool] = False  # a server must be asked, which may take long, or fail
    has_offsets: ClassVar[bool] = False  # `medallion reset --offsets` applies to it
    has_epochs: ClassVar[bool] = True  # its positions are the source's own, and start anew with `medallion reset`

    def __init__(self, workspace: Workspace, source: Source) -> None:
        self.workspace = workspace
        self.source = source

    @staticmethod
    @abstractmethod
    def serves(contract: SourceContract) -> bool: ...

    @abstractmethod
    def unread(self, bronze: Table, now: dt.datetime, *, with_time: bool) -> Unread:
        """As cheaply as it can be told. Times that cost more may be left out, unless `with_time`."""

    def stamp(self) -> str | None:
        """Differs whenever a read may find more to do than the last one left. None if only a read can tell.

        After `read`, it is of what that found.
        """
        return None

    def prepare(self) -> None:
        """Before Bronze's lock is taken. A feed that reads for several tables at once does so here."""
        return

    @abstractmethod
    def read(self, bronze: Table, writer: BatchWriter, outcome: Outcome) -> Advance:
        """Add what is new to the writer, with erased people screened out. A FeedError must leave nothing added."""

    def acknowledge(self, bronze: Table, outcome: Outcome) -> None:
        """After the commit. Also when nothing was new, since the last run may have stopped between the two."""
        return

    def check_settings(self) -> None:
        """Raises ContractError if the project's settings do not say how to reach it. Nothing connects."""
        return

    def start_anew(self, bronze: Table, actor: str | None) -> list[str]:
        """`medallion reset` has begun any new epoch, and holds Bronze's lock. Returns what the operator should know."""
        return []

    def check_offsets_reset(self, bronze: Table) -> None:
        """Raises UsageError unless reading is stopped by offsets that were lost, or now mean other messages."""
        return

    def reset_offsets(self, bronze: Table, actor: str | None) -> list[str]:
        """Go on from what is left, once that check has passed. Returns what the operator should know."""
        return []

    def forget(self, people: Subjects) -> None:
        """Take erased people out of its own progress. The erasure holds Bronze's lock."""
        return

    def place_of(self, records: pl.DataFrame) -> str | None:
        """Where the originals of these Bronze records are, which no erasure reaches. None if it gave none of them."""
        return None
