"""How far the lake has read a database. All of its tables are read together, in rounds."""

import datetime as dt
import hashlib
import socket
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePosixPath

from pydantic import BaseModel, ValidationError

from medallion_assets.contract.project import Project
from medallion_assets.contract.source_tables import Source
from medallion_assets.lake import ledger
from medallion_assets.lake.database_files import FOLDER, state_file
from medallion_assets.lake.lake import Lake
from medallion_assets.lake.ledger_table import Entry
from medallion_assets.lake.table import Table
from medallion_assets.layers.bronze.progress import BronzeProgress
from medallion_assets.runtime.waiting import Doubt

RESET = "new_snapshot"  # in the ledger, about a database or one of its Bronze tables
_KEPT_CUTS = 20
_LONGEST_NAME = 40


class ColumnMark(BaseModel):
    name: str  # in the database
    id: str | None = None
    version: str = ""


class TableMark(BaseModel):
    position: str
    is_logged: bool  # whether the log is followed from there
    version: str
    columns: dict[str, ColumnMark]  # by the name in the payload
    key: list[str]
    first_batch: int  # the batches from this one on add up to the whole table
    reset: int = 0  # the ledger's number of the database's last reset before this
    lost: str | None = None  # why the log cannot be followed from here
    shown_at: dt.datetime  # the last time that Bronze was told of the table


class DatabaseProgress(BronzeProgress):
    database: TableMark | None = None


class TableState(BaseModel):
    """A quiet table's position moves with every round, which is not worth a commit."""

    uuid: str
    batch: int
    mark: TableMark


class Report(BaseModel):
    """What a round did for one table, which that table's step tells."""

    after_batch: int
    notes: list[str] = []
    doubt: Doubt | None = None
    error: str | None = None


class DatabaseState(BaseModel):
    """Written after a round's commits, and before the server may drop its log."""

    name_on_server: str
    is_disconnected: bool = False
    head_start_note: str = ""  # the engine's own
    contracts_digest: str = ""  # of those that the note is about
    rounds: int = 0
    run_id: str | None = None  # of the last round
    compare_after: dt.datetime | None = None  # comparing is to take only a small share of the time
    tables: dict[str, TableState] = {}  # this and the others are by Bronze table
    reports: dict[str, Report] = {}
    cuts: list[dict[str, int]] = []  # of the last rounds: each table's batch, if it reached the round's end

    def mark_of(self, bronze: Table) -> TableMark | None:
        """The committed one is ahead after a crash, and behind if the table was rolled back."""
        progress, noted = bronze.progress_as(DatabaseProgress), self.tables.get(bronze.spec.name)
        if noted and bronze.exists and (noted.uuid, noted.batch) == (bronze.uuid, progress.batch):
            return noted.mark
        return progress.database

    def add_cut(self, cut: dict[str, int], in_silver: Callable[[], dict[str, int]]) -> None:
        """The last few are kept, and for each table the last one at its Silver's batch, which may be far back."""
        cuts = [*(each for each in self.cuts if each != cut), cut]
        if len(cuts) > _KEPT_CUTS:
            last_at = {reached: number for number, each in enumerate(cuts) for reached in each.items()}
            kept = {last_at.get(reached) for reached in in_silver().items()}
            cuts = [each for number, each in enumerate(cuts) if number in kept or number >= len(cuts) - _KEPT_CUTS]
        self.cuts = cuts


def read_state(lake: Lake, database: str) -> DatabaseState:
    try:
        return DatabaseState.model_validate_json(lake.store.read(state_file(database)) or "")
    except ValidationError:
        # The commits still have each table's last change. A table whose log has moved on since then waits.
        return DatabaseState(name_on_server=_name_on_server(lake.store.location, database))


def write_state(lake: Lake, database: str, state: DatabaseState) -> None:
    lake.store.write(state_file(database), state.model_dump_json(exclude_defaults=True))


def databases_read(lake: Lake) -> list[str]:
    files = sorted(lake.store.names_starting(f"{FOLDER}/"))
    return [PurePosixPath(file).stem for file in files if file.endswith(".json")]


def lock_name(database: str) -> str:
    return f"database.{database}"


def sources_of(project: Project, database: str) -> list[Source]:
    return [source for source in project.sources if source.source == database and source.contract.kind.is_database]


@dataclass(frozen=True)
class Resets:
    """The ledger's last numbers. A reset of any table is also one of its database."""

    numbers: dict[str, int]
    database: str

    @classmethod
    def of(cls, lake: Lake, database: str) -> "Resets":
        return cls({subject: entry.sequence for subject, entry in ledger.latest(lake, RESET).items()}, database)

    @property
    def last(self) -> int:
        return self.numbers.get(self.database, 0)

    def apply_to(self, source: Source, mark: TableMark) -> bool:
        """One reset serves all the tables that have lost their log."""
        return (self.last if mark.lost else self.numbers.get(source.bronze.name, 0)) > mark.reset


def record_reset(lake: Lake, database: str, sources: list[Source], actor: str | None) -> None:
    subjects = [*(source.bronze.name for source in sources), database]
    ledger.record_all(lake, [Entry(kind=RESET, subject=each, detail={}, actor=actor) for each in subjects])


def _name_on_server(location: str, database: str) -> str:
    """Two lakes must not share a slot, and one that is deleted and built again should not leave its slot behind."""
    machine = socket.gethostname() if location.startswith(("file:", "/")) else ""
    digest = hashlib.sha256(f"{machine} {location} {database}".encode()).hexdigest()
    return f"medallion_{database.lower()[:_LONGEST_NAME]}_{digest[:8]}"
