"""One table's part of a round: its changes from the log, what a snapshot adds to them, and their commit."""

import datetime as dt
from collections.abc import Iterable, Iterator

import polars as pl
from pyiceberg.manifest import DataFile

from medallion_assets.decode.envelopes.epochs import EpochEnd
from medallion_assets.lake.table import Table
from medallion_assets.layers.bronze.batches import BatchWriter, in_chunks
from medallion_assets.layers.bronze.feeds.database.comparison import RepeatedKeyError, differences
from medallion_assets.layers.bronze.feeds.database.marks import DatabaseProgress, Report, TableMark
from medallion_assets.layers.bronze.feeds.database.plans import Plan
from medallion_assets.layers.bronze.feeds.database.records import Records
from medallion_assets.layers.resets import record_reset
from medallion_assets.layers.suppression.screen import screen_for
from medallion_assets.runtime.parallel import ahead
from medallion_assets.runtime.spill import Scratch
from medallion_assets.runtime.waiting import Doubt
from medallion_assets.runtime.workspace import Workspace
from medallion_resources.databases.base import ChangedWhileReadError, DatabaseError, Snapshot


class Intake:
    """All that it takes in is one batch."""

    def __init__(self, workspace: Workspace, plan: Plan, bronze: Table, report: Report, now: dt.datetime) -> None:
        self.plan, self.bronze, self.report = plan, bronze, report
        self._lake, self._now = workspace.lake, now
        self._screen = screen_for(workspace, plan.source)
        self._progress = bronze.progress_as(DatabaseProgress)
        self._batch = self._progress.batch + 1
        self._first_batch = plan.mark.first_batch if plan.mark else self._batch
        self._records = Records(plan, self._batch, now)
        self._writer = BatchWriter(bronze, self._progress.batch)
        self._files: list[DataFile] = []
        self._count = 0
        self._buffered: list[pl.DataFrame] = []
        self.buffered_bytes = 0.0
        self._has_snapshot = False

    def add_changes(self, changes: pl.DataFrame) -> None:
        records = self._screened(self._records.of_log(changes))
        self._buffered.append(records)
        self.buffered_bytes += records.estimated_size()

    def flush(self) -> None:
        if self._buffered:
            self._write(self._buffered)
        self._buffered, self.buffered_bytes = [], 0

    def add_snapshot(self, snapshot: Snapshot) -> None:
        """A table that cannot be read stops no other, and keeps what the log gave it."""
        first_batch = self._first_batch
        try:
            self._write(self._from_snapshot(snapshot))
            self._has_snapshot = True
        except ChangedWhileReadError:
            raise
        except DatabaseError as error:
            self.report.error = str(error)
        except RepeatedKeyError:
            self.report.doubt = Doubt(
                "repeated_key",
                f"several rows of {self.plan.source.contract.table} have the same {', '.join(self.plan.key)}. Name "
                "the columns that identify a row as the contract's `key`, or remove `key` to keep every row",
            )
        if not self._has_snapshot:
            self._first_batch = first_batch

    def commit(self, position: str, reset: int) -> TableMark | None:
        """Returns the table's mark, which is committed only with records."""
        mark = self._mark(position, reset)
        if mark is None:
            return None
        if self.is_up_to_date and not self._count and needs_heartbeat(self.plan, self._now):
            self._write([self._records.heartbeat()])
        if self._count:
            mark.shown_at = self._now
        if self._count or self._progress.database is None:
            written = self.bronze.view.of(self._files)
            assert written.rows == self._count
            progress = self._progress.after_changing(set(written.by_day()))
            progress.database = mark
            progress.batch += bool(self._count)
            self.bronze = self.bronze.commit(self.bronze.view.plus(self._files), progress)
        return mark

    @property
    def is_up_to_date(self) -> bool:
        return self.report.doubt is None and self.report.error is None

    def _mark(self, position: str, reset: int) -> TableMark | None:
        plan, before = self.plan, self.plan.mark
        if self.is_up_to_date:
            assert plan.table is not None
            return TableMark(
                position=position,
                is_logged=plan.is_logged,
                version=plan.table.version,
                columns=plan.column_marks,
                key=plan.key,
                first_batch=self._first_batch,
                reset=reset,
                shown_at=before.shown_at if before else self._now,
            )
        if before is None:
            return None
        # It does not hold back the log. With no version, its rows are compared once it can go on.
        moved = {"position": position} if plan.follows_log else {"is_logged": False}
        return before.model_copy(update=moved | {"version": ""})

    def _from_snapshot(self, snapshot: Snapshot) -> Iterator[pl.DataFrame]:
        plan, stored = self.plan, self.bronze.view.plus(self._files)
        stored = stored.between("_batch", self._first_batch, None)
        is_first = not self._progress.batch and not self._count
        # What Bronze adds up to cannot be told under another key, or once `retain_rows` has removed a part.
        has_other_key = plan.mark is None or plan.mark.key != plan.key
        if not is_first and (has_other_key or self._progress.removed_through >= self._first_batch):
            if plan.mark is None:
                # The earlier records are a connector's, whose positions may well be higher than ours.
                record_reset(self._lake, plan.source, self.bronze.uuid, EpochEnd(batch=self._progress.batch), None)
            yield self._records.truncate()
            stored, self._first_batch = stored.of(()), self._batch
        if not stored.files and (plan.has_unique_key or not plan.key):
            yield from self._present(snapshot, "r" if is_first else "c")
            return
        with Scratch.of(self._lake, self.bronze.spec.name) as scratch:
            for changes in differences(plan, stored, self._present(snapshot, "c"), scratch.folder):
                yield self._screened(self._records.of_changes(changes))

    def _present(self, snapshot: Snapshot, op: str) -> Iterator[pl.DataFrame]:
        selection, done = self.plan.selection, 0
        estimate = selection.table.estimated_rows or 0
        for rows in ahead(snapshot.rows(selection)):
            done += rows.height
            total = f" of about {estimate:,}" if estimate > done else ""
            self._lake.say(f"read {done:,}{total} rows of {selection.table.name}")
            yield self._screened(self._records.of_rows(rows, op))

    def _screened(self, records: pl.DataFrame) -> pl.DataFrame:
        return (self._screen(records) if self._screen else records).select("payload", "_encoding")

    def _write(self, records: Iterable[pl.DataFrame]) -> None:
        """If this raises, nothing was added."""
        writer = self._writer.after(self._progress.batch)
        count = writer.add(in_chunks(records), first_ordinal=self._count)
        self._files += writer.finish()
        self._count += count


def needs_heartbeat(plan: Plan, now: dt.datetime) -> bool:
    """A table's days are complete only once it has shown a later time, so a quiet one shows each hour."""
    hour = now.replace(minute=0, second=0, microsecond=0)
    return plan.source.contract.partition is not None and plan.mark is not None and plan.mark.shown_at < hour
