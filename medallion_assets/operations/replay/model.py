"""What is recorded of a replay: its manifest and evidence in files, and each decision in the ledger."""

import datetime as dt
from typing import Any, Literal

from pydantic import BaseModel

from medallion_assets.contract.days import Day, StoredDay
from medallion_assets.lake.releases import Certification
from medallion_assets.layers.derived.review import OPEN
from medallion_assets.operations.replay.bounds import Bounds

Status = Literal["planned", "building", "failed", "blocked", "ready", "approved", "rejected", "rolled back", "expired"]


class Origin(BaseModel):
    """The records of one file, by line, or of one Kafka partition, by offset."""

    table: str
    file: str | None = None
    topic: str | None = None
    partition: int | None = None
    records: int
    first: int | None
    last: int | None
    runs: list[tuple[int, int]] = []  # left out where there are many; records.parquet has each record

    def __str__(self) -> str:
        where, unit = (f"{self.topic}, partition {self.partition}", "offsets") if self.topic else (self.file, "lines")
        if not 0 < len(self.runs) <= 6:
            return f"{where}, within {unit} {self.first}-{self.last}"
        return f"{where}, {unit} {', '.join(f'{a}-{b}' if a != b else str(a) for a, b in self.runs)}"


class Impact(BaseModel):
    table: str
    layer: str
    partitioned: bool
    days: list[StoredDay] | None  # where rows may change; None for anywhere
    asked: list[StoredDay] | None = []  # those of them that the bounds lead to, as against work that was waiting anyway
    anew: bool = False  # built from nothing
    code: str = ""  # the splitter's or the model's digest


class Manifest(BaseModel):
    id: str
    table: str
    bounds: Bounds
    refresh_sources: bool = False
    reason: str | None = None  # why the table can only be rebuilt whole
    records: int = 0
    key_count: int = 0
    keys: list[str] = []  # the first ones; keys.parquet has all
    origins: list[Origin] = []
    tables: list[Impact]
    through: dict[str, int] = {}  # by source: the last Bronze batch that the candidate takes in
    fingerprint: str  # of all the code and rules that build these tables

    @property
    def by_table(self) -> dict[str, Impact]:
        return {impact.table: impact for impact in self.tables}

    def restates(self, table: str, day: Day) -> bool:
        asked = self.by_table[table].asked if table in self.by_table else []
        return asked is None or day in asked


class CheckResult(BaseModel):
    table: str
    name: str
    blocking: bool
    state: Literal["passed", "failed", "not run"]
    details: list[str] = []


class Sample(BaseModel):
    key: str
    change: Literal["added", "removed", "changed"]
    values: dict[str, tuple[str | None, str | None]]  # before and after


class TableDiff(BaseModel):
    table: str
    rows_before: int
    rows_after: int
    added: int = 0
    removed: int = 0
    changed: int = 0
    columns: dict[str, int] = {}  # the changed rows of each column
    schema_changes: list[str] = []
    changed_days: list[StoredDay] = []
    samples: list[Sample] = []
    totals: dict[str, tuple[str | None, str | None]] = {}
    daily: dict[str, dict[str, tuple[float, float]]] = {}  # by measure and day, for the plot
    files_untouched: int = 0
    outside_bounds: int = 0


class Comparison(BaseModel):
    """Against a file of known-good rows."""

    file: str
    sha256: str
    rows: int
    missing: int
    different: int
    samples: list[Sample] = []


class Evidence(BaseModel):
    checks: list[CheckResult]
    tables: list[TableDiff]
    comparison: Comparison | None = None
    references: Literal["recorded", "refreshed"] = "recorded"

    @property
    def obstacles(self) -> list[str]:
        """What keeps the candidate from being approved."""
        found = [f"{c.table} failed its check {c.name}" for c in self.checks if c.blocking and c.state == "failed"]
        found += [f"{diff.table} changed outside the bounds" for diff in self.tables if diff.outside_bounds]
        if self.comparison and (self.comparison.missing or self.comparison.different):
            found.append(f"the rows differ from {self.comparison.file}")
        return found


class TableStates(BaseModel):
    """Snapshot ids."""

    uuid: str = ""
    old: int | None = None
    old_sequence: int = 0
    candidate: int | None = None
    new: int | None = None
    code: str = ""
    old_code: str = ""  # the model that production was built with


class Replay(BaseModel):
    """A ledger entry's detail. It holds no row data."""

    id: str
    table: str
    bounds: str
    status: Status
    started_at: dt.datetime
    is_plan: bool = False  # of all that was edited; it holds no model back, and does not wait long
    started_after: int = 0  # the ledger's last entry at the start
    origins: list[str] = []
    tables: dict[str, TableStates] = {}
    certified: dict[str, Certification] = {}  # each product's certified days when `old` was current
    proposals: list[dict[str, Any]] = []  # ledger entries that come into force with the candidate
    old_token_key: dict[str, Any] | None = None
    evidence_sha256: str | None = None
    seal: str | None = None  # of the manifest, the evidence and the candidate's new files
    releases: list[str] = []
    old_releases: list[str] = []
    decided_by: str | None = None
    decided_at: dt.datetime | None = None

    @property
    def is_open(self) -> bool:
        return self.status in OPEN

    @property
    def branch(self) -> str:
        return f"replay-{self.id}"

    @property
    def promotion_branch(self) -> str:
        """Takes what arrived during the review, so that the reviewed branch stays as it is."""
        return f"promotion-{self.id}"

    @property
    def before_branch(self) -> str:
        """No table has it. It keeps the warnings that stood before the approval, for a rollback."""
        return f"before-{self.id}"
