"""What each table's checks last found. A failed audit commits nothing, so this lives beside the tables.

Deleting it loses no data: the checks run again.
"""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from medallion_assets.lake.lake import Lake
from medallion_assets.lake.progress import Mark
from medallion_resources.local_files import write_atomically


class Finding(BaseModel):
    """One check's failure, on one day or on the whole table."""

    check: str
    blocking: bool
    message: str
    day: str | None = None
    rows: int = 0
    keys: list[str] = []  # of the first offending rows
    columns: list[str] = []


class AuditLog(BaseModel):
    findings: list[Finding] = []
    # The declared checks that last let the table through, and how far they have seen each table that they read.
    definition: str = ""
    seen: dict[str, Mark] = {}
    same_days: list[str] = []  # of a stopped step: built again, and found to be as they are stored
    error: str | None = None  # why the last step stopped, if not for a check


def read(lake: Lake, table: str) -> AuditLog:
    try:
        return AuditLog.model_validate_json(_path(lake, table).read_bytes())
    except (FileNotFoundError, ValidationError):
        return AuditLog()


def write(lake: Lake, table: str, log: AuditLog) -> None:
    if log != read(lake, table):
        write_atomically(_path(lake, table), log.model_dump_json(exclude_defaults=True))


def _path(lake: Lake, table: str) -> Path:
    return lake.state_folder / f"{table}.checks.json"
