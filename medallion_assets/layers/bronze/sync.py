"""Bringing a Bronze table up to date with its input, in one commit."""

import polars as pl

from medallion_assets.contract.source_tables import Source
from medallion_assets.lake.view import View
from medallion_assets.layers.audit import Audit
from medallion_assets.layers.bronze.batches import BatchWriter
from medallion_assets.layers.bronze.files import LandingFiles, StillBeingWrittenError
from medallion_assets.layers.bronze.progress import BronzeProgress
from medallion_assets.layers.outcome import Outcome
from medallion_assets.layers.workspace import Workspace
from medallion_resources.errors import RefusedFileError


def sync_bronze(workspace: Workspace, source: Source) -> Outcome:
    lake, spec = workspace.lake, source.bronze
    with lake.lock(spec.name), lake.writing(spec) as table:
        progress = table.progress_as(BronzeProgress)
        writer = BatchWriter(table, progress.batch)
        files = LandingFiles(workspace, source, progress)
        outcome = Outcome([])
        _ingest_files(workspace, files, writer, outcome)

        audit = Audit(lake, spec)
        written = table.view.of(writer.finish())
        _audit(audit, written, writer.records, outcome.refused)
        days = set() if audit.blocked else set(written.by_day())
        if not audit.blocked and (written.files or files.has_moved):
            progress = progress.after_changing(days)
            progress.batch, progress.files = writer.last_batch, files.marks
            table = table.commit(table.view.plus(written.files), progress)
            outcome.counts["records"] = written.rows
        elif not audit.blocked:
            files.note_stamps()
        outcome.tables.append(audit.close(table, days))
        return outcome


def _ingest_files(workspace: Workspace, files: LandingFiles, writer: BatchWriter, outcome: Outcome) -> None:
    pending = files.pending()
    for number, file in enumerate(pending, 1):
        workspace.lake.say(f"reading file {number} of {len(pending)}")
        try:
            files.ingest(file, writer)
        except RefusedFileError as error:
            outcome.refused.append(f"{files.label(file)} {error}.")
        except StillBeingWrittenError:
            outcome.notes.append(f"{files.label(file)} is still being written, and is left for later.")
    outcome.notes += files.left_for_later()


def _audit(audit: Audit, written: View, records: int, refused: list[str]) -> None:
    audit.ran("input_readable")
    for sentence in refused:
        audit.fail("input_readable", sentence.removesuffix("."))
    audit.ran("rows_written", "ingested_at_set", days=set(written.by_day()))
    if written.rows != records:
        audit.fail("rows_written", f"{records:,} records were read, and {written.rows:,} written")
    if written.files and (unset := written.scan().select(pl.col("_ingested_at").null_count()).collect().item()):
        audit.fail("ingested_at_set", "records have no _ingested_at", unset)
