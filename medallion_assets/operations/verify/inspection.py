"""Opening tables without trusting them: another tool may have committed, or rewritten a file in place."""

import datetime as dt
from dataclasses import dataclass, field, replace
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.manifest import DataFile

from medallion_assets.contract.days import Day, date_of
from medallion_assets.contract.spec import TableSpec
from medallion_assets.lake.deletes import stored_files
from medallion_assets.lake.parquet import ParquetWriter
from medallion_assets.lake.read_only import ReadOnlyLake
from medallion_assets.lake.table import FILE_BYTES, FILE_ROWS, Table
from medallion_assets.lake.view import View, day_of
from medallion_assets.operations.verify.verdict import Verdict
from medallion_assets.runtime.workspace import Workspace
from medallion_resources.iceberg import readable

UNREADABLE = (pl.exceptions.PolarsError, pl.exceptions.PanicException, pa.ArrowException, OSError)
_NAMED_FILES = 3


@dataclass(frozen=True)
class Span:
    """The days that were asked for. None leaves a side open."""

    first: dt.date | None = None
    last: dt.date | None = None

    def __bool__(self) -> bool:
        return bool(self.first or self.last)

    def covers(self, spec: TableSpec, day: Day) -> bool:
        if not (self and spec.partition):
            return True
        date = date_of(day)
        return date is not None and (self.first or date) <= date <= (self.last or date)

    def rows(self, column: str | None) -> pl.Expr:
        if not (self and column):
            return pl.lit(True)
        return pl.col(column).dt.date().is_between(self.first or dt.date.min, self.last or dt.date.max)


@dataclass(frozen=True)
class Inspected:
    table: Table  # as Medallion last left it, for its progress and columns
    view: View  # the rows that a reader gets now
    verdict: Verdict


@dataclass
class Inspection:
    workspace: Workspace
    lake: ReadOnlyLake
    span: Span
    scratch: Path  # outside the lake
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    _faults: dict[str, str | None] = field(default_factory=dict)  # by file

    def verdict(self, name: str) -> Verdict:
        return self.verdicts.setdefault(name, Verdict(name))

    def open(self, spec: TableSpec) -> Inspected:
        verdict, head = self.verdict(spec.name), self.lake.as_stored(spec)
        own = self.lake.last_written(spec) or Table(spec, None, head.io)
        if own.snapshot_id != head.snapshot_id:
            fix = f"Roll it back to snapshot {own.snapshot_id}" if own.snapshot else "Drop the table and run again"
            verdict.problems.append(f"Another tool wrote its snapshot {head.snapshot_id}. {fix}.")
        view = own.view.of(head.view.files)
        faults = [
            f"{self._label(stored)} {fault}"
            for file in view.files
            for stored in stored_files(file)
            if self.span.covers(own.spec, day_of(file)) and (fault := self._fault(view, stored))
        ]
        if faults:
            more = f", as are {len(faults) - _NAMED_FILES} more files" if len(faults) > _NAMED_FILES else ""
            verdict.problems.append(f"The file {'; '.join(faults[:_NAMED_FILES])}{more}. Restore it from a backup.")
        return Inspected(own, self.as_found(view), verdict)

    def as_found(self, view: View) -> View:
        """A rewritten file's statistics and layout are not the manifest's, so a true copy stands in for it."""
        faulty = view.where(lambda file: any(self._fault(view, stored) for stored in stored_files(file)))
        return view.without(faulty).plus(copy for file in faulty.files for copy in self._copied(view, file))

    def write(self, like: View, rows: pl.DataFrame) -> list[DataFile]:
        """Data files in the scratch folder."""
        writer = ParquetWriter(like.spec, like.schema, 0, str(self.scratch), self.lake.warehouse.io)
        return list(writer.write(rows, FILE_ROWS, FILE_BYTES))

    def _fault(self, view: View, file: DataFile) -> str | None:
        if file.file_path not in self._faults:
            try:
                same = len(view.io.new_input(file.file_path)) == file.file_size_in_bytes
                self._faults[file.file_path] = None if same else "is not as it was committed"
            except FileNotFoundError:
                self._faults[file.file_path] = "is gone"
        return self._faults[file.file_path]

    def _copied(self, view: View, file: DataFile) -> list[DataFile]:
        """None of a file that cannot be read, whose rows then count as missing."""
        try:
            with view.io.new_input(file.file_path).open() as stream:
                has_ids = all(b"PARQUET:field_id" in (each.metadata or {}) for each in pq.read_schema(stream))
            return self.write(view, replace(view, files=(file,), evolved=has_ids).read())
        except UNREADABLE:
            return []

    def _label(self, file: DataFile) -> str:
        return readable(file.file_path).removeprefix(f"{self.workspace.project.paths.root}/")
