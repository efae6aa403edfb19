"""What each table's checks last found. A failed audit commits nothing, so this lives beside the tables.

Deleting it loses no data: the checks run again.
"""

import contextlib
from typing import Any

from pydantic import BaseModel, ValidationError

from medallion_assets.lake.lake import Lake
from medallion_assets.lake.progress import Mark


class Finding(BaseModel):
    """One check's failure, on one day or on the whole table."""

    check: str
    blocking: bool
    message: str
    day: str | None = None
    rows: int = 0
    keys: list[str] = []  # of the first offending rows
    columns: list[str] = []
    reason: str | None = None  # why the table waits, if that is what failed
    about: str | None = None  # the input that `confirm` would accept
    evidence: dict[str, Any] = {}  # what another way on needs


class AuditLog(BaseModel):
    findings: list[Finding] = []
    # The declared checks that last let the table through, and how far they have seen each table that they read.
    definition: str = ""
    seen: dict[str, Mark] = {}
    same_days: list[str] = []  # of a stopped step: built again, and found to be as they are stored
    error: str | None = None  # why the last step stopped, if not for a check

    @property
    def is_stopped(self) -> bool:
        return bool(self.error) or any(finding.blocking for finding in self.findings)


def read(lake: Lake, table: str) -> AuditLog:
    try:
        return AuditLog.model_validate_json(lake.store.read(file_name(lake, table)) or "{}")
    except ValidationError:
        return AuditLog()


def write(lake: Lake, table: str, log: AuditLog) -> None:
    if log != read(lake, table):
        lake.store.write(file_name(lake, table), log.model_dump_json(exclude_defaults=True))


def note_error(lake: Lake, table: str, message: str | None) -> None:
    with contextlib.suppress(OSError):  # the disk may be what failed
        write(lake, table, read(lake, table).model_copy(update={"error": message}))


def file_name(lake: Lake, table: str) -> str:
    return f"{lake.state_folder}/{table}.checks.json"
