"""Silver, once `retain_rows` has removed rows from it or from Bronze."""

import datetime as dt
from collections.abc import Collection

import polars as pl

from medallion_assets.contract.days import Day, date_of
from medallion_assets.contract.source_tables import Source
from medallion_assets.contract.spec import TableSpec
from medallion_assets.lake.progress import Progress
from medallion_assets.lake.table import Table
from medallion_assets.layers.bronze.progress import BronzeProgress
from medallion_assets.layers.silver.progress import SilverProgress
from medallion_resources.errors import MedallionError


class Trimmed(Progress):
    """Each table counts its own, as the count must be committed with the removal."""

    removed: int = 0


def removed_from(table: Table) -> int:
    return table.progress_as(Trimmed).removed


def is_kept(spec: TableSpec, kept_from: dt.date | None) -> pl.Expr:
    return (spec.day >= kept_from).fill_null(True) if kept_from else pl.lit(True)


def refuse_removed_days(source: Source, progress: SilverProgress, days: Collection[Day]) -> None:
    if (
        progress.kept_from
        and (first := min(filter(None, map(date_of, days)), default=None))
        and first < progress.kept_from
    ):
        raise MedallionError(
            f"{source.name} cannot be built again for {first}: retain_rows has removed its days before "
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
