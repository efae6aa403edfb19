"""A stored table, as its contract describes it."""

import datetime as dt
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import polars as pl

from medallion_assets.contract.days import Day, RegionDay, date_of, day_in, is_one_of, region_of, split_by_day
from medallion_assets.contract.table import Storage, TableContract
from medallion_assets.contract.types import ColumnType, parse_type

Layer = Literal["bronze", "silver", "quarantine", "enriched", "gold", "ledger"]

# Codec, days of snapshots, seconds of lag.
_DEFAULTS: dict[Layer, tuple[str, int, int | None]] = {
    "bronze": ("snappy", 90, 30),
    "silver": ("zstd", 365, 120),
    "quarantine": ("zstd", 90, None),
    "enriched": ("zstd", 365, 300),
    "gold": ("zstd", 730, 300),
    "ledger": ("zstd", 90, None),
}


@dataclass(frozen=True)
class StoredColumn:
    name: str
    type: ColumnType
    description: str | None = None
    required: bool = False
    bounds: bool = True  # manifests outlive rows, so personal values get no bounds there
    private: bool = False
    restricted: bool = False
    renamed_from: str | None = None
    for_models: bool = True
    subject: str | None = None
    is_token: bool = False

    @property
    def names_a_person(self) -> bool:
        return self.subject is not None or self.is_token


def engine_column(
    name: str, kind: str, description: str, *, required: bool = False, bounds: bool = True, for_models: bool = False
) -> StoredColumn:
    return StoredColumn(name, parse_type(kind), description, required, bounds, for_models=for_models)


def contract_columns(contract: TableContract, *, tokenised: bool = False) -> tuple[StoredColumn, ...]:
    return tuple(
        StoredColumn(
            name,
            parse_type("string") if tokenised and column.pii == "token" else column.parsed_type,
            column.description,
            required=contract.is_required(name),
            bounds=column.pii is None and not column.is_private,
            private=column.is_private,
            restricted=column.pii == "restricted",
            renamed_from=column.renamed_from,
            subject=column.subject,
            is_token=column.pii == "token",
        )
        for name, column in contract.columns.items()
    )


@dataclass(frozen=True)
class CheckSpec:
    name: str
    blocking: bool
    description: str


NOT_WAITING = CheckSpec("not_waiting", True, "The table has no input whose effect is in doubt.")


@dataclass(frozen=True)
class TableSpec:
    name: str  # namespace.table
    layer: Layer
    columns: tuple[StoredColumn, ...]
    description: str
    key: tuple[str, ...] = ()
    partition: str | None = None
    storage: Storage = field(default_factory=Storage)
    checks: tuple[CheckSpec, ...] = ()
    # Settings under which the stored rows were made, and which only a rebuild can change.
    fixed: Mapping[str, str | list[str]] = field(default_factory=dict)
    region: str | None = None  # the column
    zones: Mapping[str, str] = field(default_factory=dict)  # by region
    hour: str | None = None  # a column that divides a day's files further
    sort_by: Sequence[str] = ()
    key_may_repeat: bool = False  # in old rows, which no check has seen

    @property
    def namespace(self) -> str:
        return self.name.partition(".")[0]

    @property
    def short_name(self) -> str:
        return self.name.partition(".")[2]

    @property
    def codec(self) -> str:
        return self.storage.codec or _DEFAULTS[self.layer][0]

    @property
    def keep_snapshots(self) -> dt.timedelta:
        declared = self.storage.keep_snapshots
        return dt.timedelta(days=_DEFAULTS[self.layer][1]) if declared is None else declared

    @property
    def fresh_within(self) -> dt.timedelta | None:
        seconds = _DEFAULTS[self.layer][2]
        return None if seconds is None else self.storage.fresh_within or dt.timedelta(seconds=seconds)

    @cached_property
    def by_name(self) -> dict[str, StoredColumn]:
        return {column.name: column for column in self.columns}

    @cached_property
    def schema(self) -> pl.Schema:
        return pl.Schema({column.name: column.type.polars for column in self.columns})

    @property
    def private_columns(self) -> set[str]:
        return {column.name for column in self.columns if column.private}

    @property
    def model_columns(self) -> list[str]:
        return [column.name for column in self.columns if column.for_models]

    @property
    def row_names(self) -> list[str]:
        """The columns that name and order its rows: the key; in Gold with none, the first few that can be sorted."""
        if self.key or self.layer != "gold":
            return list(self.key)
        return [column.name for column in self.columns if not column.type.is_nested][:3]

    @property
    def day(self) -> pl.Expr:
        """Each row's date, as `_day`."""
        dates = pl.col(self.partition).dt.date() if self.partition else pl.repeat(None, pl.len(), dtype=pl.Date)
        return dates.alias("_day")

    @property
    def day_columns(self) -> list[pl.Expr]:
        """What tells a row's partition: `_day`, and `_in_region` if the table has regions."""
        return [self.day, *([pl.col(self.region).alias("_in_region")] if self.region else [])]

    @property
    def partition_columns(self) -> list[str]:
        return [name for name in (self.partition, self.region, self.hour) if name]

    def by_day(self, rows: pl.DataFrame) -> dict[Day, pl.DataFrame]:
        return split_by_day(rows.with_columns(self.day_columns))

    def days_in(self, rows: pl.DataFrame | pl.LazyFrame) -> set[Day]:
        return {day_in(*each) for each in rows.lazy().select(self.day_columns).unique().collect().iter_rows()}

    def own_days(self, days: Collection[Day]) -> set[Day]:
        """This table's partitions that stand for these, which may be those of a table with or without regions."""
        if not self.region:
            return set(map(date_of, days))
        dates = [day for day in days if not isinstance(day, RegionDay)]
        return {*days, *(RegionDay(region, date) for date in dates for region in self.zones)} - {*dates}

    def on_days(self, days: Collection[Day]) -> pl.Expr:
        """Whether a row lies in one of these partitions."""
        dates: dict[str | None, list[dt.date | None]] = {None: []}
        for day in days:
            dates.setdefault(region_of(day) if self.region else None, []).append(date_of(day))
        return pl.any_horizontal(
            is_one_of(self.day, pl.Series(wanted, dtype=pl.Date))
            & (pl.col(self.region).eq_missing(region) if self.region and region else True)
            for region, wanted in dates.items()
        )

    def empty(self) -> pl.DataFrame:
        return pl.DataFrame(schema=self.schema)


def declared_checks(contract: TableContract) -> list[CheckSpec]:
    """The checks that come from `references` and `checks`."""
    severities = {reference.severity for reference in contract.references.values()}
    checks = []
    if "warn" in severities:
        checks.append(CheckSpec("references", False, "Each referring value is in its parent table."))
    if "block" in severities:
        description = "Each referring value is in its parent table before the row is published."
        checks.append(CheckSpec("required_references", True, description))
    for name, check in contract.checks.items():
        description = check.description or "The contract's query finds no offending row."
        checks.append(CheckSpec(name, check.severity == "block", description))
    return checks
