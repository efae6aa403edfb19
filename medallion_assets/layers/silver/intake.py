"""Which Bronze records a run splits: those above the mark, or some below it again. `retain_rows` limits that."""

import datetime as dt
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import polars as pl

from medallion_assets.contract.days import Day, date_of, in_order
from medallion_assets.contract.source_columns import IDENTITY
from medallion_assets.contract.source_tables import Source
from medallion_assets.decode.envelopes.repeated_schemas import schemas_in
from medallion_assets.lake.horizon import below, removed_from
from medallion_assets.lake.lake import Lake
from medallion_assets.lake.table import Table
from medallion_assets.lake.view import View
from medallion_assets.layers.bronze.progress import BronzeProgress
from medallion_assets.layers.silver.progress import SilverProgress
from medallion_assets.runtime import tasks
from medallion_assets.runtime.chunks import CHUNK_BLOCKS, chunks_of
from medallion_resources.errors import MedallionError

_SAMPLE_FILES = 6


@dataclass(frozen=True)
class Intake:
    bronze: View
    mark: int  # the last batch that Silver has taken in
    last_batch: int  # the last one that it will have after this run
    redo: pl.DataFrame | None = None

    @property
    def has_records(self) -> bool:
        return self.last_batch > self.mark or (self.redo is not None and not self.redo.is_empty())

    @property
    def files(self) -> View:
        return self._new_files if self.redo is None else self.bronze.holding(self.redo)

    def chunks(self, lake: Lake) -> Iterator[View]:
        """Records that each repeat Connect's schema leave little once it is cut out, so twice as much fits."""
        files = self.files
        is_roomy = len(files.files) > CHUNK_BLOCKS and tasks.one(lake, _repeats_schemas, files)
        return chunks_of(files, 2 * CHUNK_BLOCKS if is_roomy else CHUNK_BLOCKS)

    def new_records(self) -> pl.LazyFrame:
        return self._new_files.scan().filter(self._is_new)

    def read(self, chunk: View) -> pl.DataFrame:
        return self._wanted(chunk.scan().drop("headers")).collect()

    def erased(self) -> int:
        """How many of the records are only the stubs that an erasure left."""
        stubs = self.files.between("_encoding", "erased", "erased").scan().filter(_encoding="erased")
        return int(self._wanted(stubs).select(pl.len()).collect().item())

    def _wanted(self, records: pl.LazyFrame) -> pl.LazyFrame:
        if self.redo is None:
            return records.filter(self._is_new)
        return records.join(self.redo.lazy(), on=IDENTITY, how="semi", maintain_order="left")

    def records_in_all(self) -> int:
        """How many of Bronze's records Silver must account for after this run."""
        return self.bronze.through_batch(self.last_batch)[1]

    @property
    def _new_files(self) -> View:
        if self.last_batch <= self.mark:
            return self.bronze.of(())
        return self.bronze.between("_batch", self.mark + 1, self.last_batch)

    @property
    def _is_new(self) -> pl.Expr:
        return pl.col("_batch").is_between(self.mark + 1, self.last_batch)


def _repeats_schemas(bronze: View) -> bool:
    """Going by the first record of a few files, spread over all."""
    files = bronze.files
    sample = [*files[:: 1 + len(files) // _SAMPLE_FILES], files[-1]]
    first_records = (bronze.of([file]).scan().select("payload").head(1).collect() for file in sample)
    return all(schemas_in(record["payload"]) for record in first_records)


def refuse_removed_days(source: Source, progress: SilverProgress, days: Collection[Day]) -> None:
    if gone := in_order(below(progress.kept_from, days)):
        raise MedallionError(
            f"{source.name} cannot be built again for {date_of(gone[0])}: retain_rows has removed its days before "
            f"{progress.kept_from}. Ask for later ones."
        )


def allow_for_removed(source: Source, progress: SilverProgress, mark: int, bronze: Table, quarantine: Table) -> None:
    """Before a run. A Silver that starts from nothing never sees the records that Bronze has removed."""
    gone = bronze.progress_as(BronzeProgress)
    if mark >= gone.removed_through:
        return
    is_lost = not (progress.days or progress.kept_from)
    if mark or (is_lost and (source.history or not source.current.partition)):
        raise MedallionError(
            f"{source.name} needs records from before {gone.kept_from}, which retain_rows has removed from "
            f"{source.bronze.name}. It cannot be rebuilt or rolled back that far; "
            "if it is lost, restore it from a backup."
        )
    progress.removed = gone.removed - removed_from(quarantine)
    if is_lost and gone.kept_from:
        # East of Greenwich, that day had begun before the first record that is kept arrived.
        progress.kept_from = gone.kept_from + dt.timedelta(days=1)
