"""What a snapshot has taken in. It is committed with the data, in the snapshot's summary."""

import datetime as dt
import uuid
from collections.abc import Iterable
from io import BytesIO
from typing import Self

import polars as pl
import pydantic_core
from pydantic import BaseModel, ConfigDict
from pyiceberg.io import FileIO
from pyiceberg.table import Table as IcebergTable
from pyiceberg.table.snapshots import Snapshot

from medallion_assets.contract.days import Day, day_text, parse_day
from medallion_resources.errors import MedallionError
from medallion_resources.lake_format import FORMAT_VERSION, refuse_newer_format

FORMAT_KEY = "medallion.format"
INLINE_KEY = "medallion.progress"
FILE_KEY = "medallion.progress-file"
_PARTS_KEY = "medallion.progress-parts"
_MAX_INLINE = 2048


class Mark(BaseModel):
    """How far an input table has been read."""

    uuid: str
    version: int = 0
    batch: int = 0


class Progress(BaseModel):
    """The part that every table has. Each layer adds its own, which passes through here untouched."""

    model_config = ConfigDict(extra="allow")

    version: int = 0  # rises when rows change, and only then
    days: dict[str, int] = {}  # the version at which each day last changed
    changed_at: dt.datetime | None = None
    inputs: dict[str, Mark] = {}
    kept_from: dt.date | None = None  # the horizon: `retain_rows` has removed the days before it
    # It then gets a file, which goes with its snapshot. A summary lives on in earlier metadata files.
    may_be_personal: bool | None = None
    part_files: list[str] | None = None  # which snapshots share, with what is too long to write at each commit

    @property
    def last_batch(self) -> int:
        """Of a Silver table: the last Bronze batch that its rows stand for."""
        return max((mark.batch for mark in self.inputs.values()), default=0)

    def after_changing(self, days: Iterable[Day]) -> Self:
        changed = {day_text(day): self.version + 1 for day in days}
        if not changed:
            return self.model_copy()
        now = dt.datetime.now(dt.UTC)
        return self.model_copy(update={"version": self.version + 1, "days": self.days | changed, "changed_at": now})

    def days_changed_since(self, version: int) -> set[Day]:
        return {parse_day(day) for day, changed in self.days.items() if changed > version}


def store(progress: Progress, io: FileIO, table_location: str) -> dict[str, str]:
    """The summary entries for this progress."""
    text = progress.model_dump_json(exclude_none=True)
    entries = {FORMAT_KEY: str(FORMAT_VERSION)}
    if progress.part_files:
        entries[_PARTS_KEY] = ",".join(progress.part_files)
    if len(text) <= _MAX_INLINE and not progress.may_be_personal:
        return entries | {INLINE_KEY: text}
    name = f"metadata/progress-{uuid.uuid4()}.json"
    with io.new_output(f"{table_location}/{name}").create() as stream:
        stream.write(text.encode())
    return entries | {FILE_KEY: name}


def write_part(rows: pl.DataFrame, table: IcebergTable) -> str:
    """As Parquet. Returns its name for `Progress.part_files`."""
    name, content = f"metadata/progress-{uuid.uuid4()}.part", BytesIO()
    rows.write_parquet(content, statistics=False)
    with table.io.new_output(f"{table.location()}/{name}").create() as stream:
        stream.write(content.getvalue())
    return name


def read_part(name: str, table: IcebergTable) -> pl.DataFrame | None:
    """None if it is gone or damaged."""
    try:
        with table.io.new_input(f"{table.location()}/{name}").open() as stream:
            content = stream.read()
    except FileNotFoundError:
        return None
    try:
        return pl.read_parquet(BytesIO(content))
    except (OSError, pl.exceptions.PolarsError):
        return None


def lost_file_error(table: str) -> MedallionError:
    return MedallionError(
        f"The file that says what {table} has taken in is gone or damaged. `medallion recover` says how to go on."
    )


def files_of(snapshot: Snapshot) -> list[str]:
    """Those that hold its progress, by their names within the table's folder."""
    summary = summary_of(snapshot)
    return list(filter(None, [summary.get(FILE_KEY), *summary.get(_PARTS_KEY, "").split(",")]))


def summary_of(snapshot: Snapshot | None) -> dict[str, str]:
    return snapshot.summary.additional_properties if snapshot and snapshot.summary else {}


def format_of(snapshot: Snapshot | None) -> int:
    """The lake format that it was written in. 0 if another tool wrote it."""
    return int(summary_of(snapshot).get(FORMAT_KEY, 0))


def load(snapshot: Snapshot, table: IcebergTable) -> str | None:
    """A snapshot's progress as JSON, or None if it has none, or its file is gone or damaged."""
    summary = summary_of(snapshot)
    refuse_newer_format(format_of(snapshot), table.location())
    if FILE_KEY not in summary:
        return summary.get(INLINE_KEY)
    try:
        with table.io.new_input(f"{table.location()}/{summary[FILE_KEY]}").open() as stream:
            text = stream.read().decode()
        return text if isinstance(pydantic_core.from_json(text), dict) else None
    except (FileNotFoundError, ValueError):
        return None
