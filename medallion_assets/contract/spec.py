"""A stored table, as its contract describes it."""

import datetime as dt
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import polars as pl

from medallion_assets.contract.table import Storage, TableContract
from medallion_assets.contract.types import ColumnType, parse_type

Layer = Literal["bronze", "silver", "quarantine", "enriched", "gold", "ledger"]
Day = dt.date | None  # None holds the rows that have no day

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
        )
        for name, column in contract.columns.items()
    )


@dataclass(frozen=True)
class CheckSpec:
    name: str
    blocking: bool
    description: str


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
    def day(self) -> pl.Expr:
        """Each row's partition, as `_day`."""
        return (pl.col(self.partition).dt.date() if self.partition else pl.repeat(None, pl.len(), dtype=pl.Date)).alias(
            "_day"
        )

    def empty(self) -> pl.DataFrame:
        return pl.DataFrame(schema=self.schema)


def declared_checks(contract: TableContract) -> tuple[CheckSpec, ...]:
    """The checks that come from `references` and `checks`."""
    references = [column.references for column in contract.columns.values() if column.references]
    kinds = {
        "references": ("warn", "Each referring value is in its parent table."),
        "required_references": ("block", "Each referring value is in its parent table before the row is published."),
    }
    return (
        *(
            CheckSpec(name, severity == "block", description)
            for name, (severity, description) in kinds.items()
            if any(reference.severity == severity for reference in references)
        ),
        *(
            CheckSpec(
                name, check.severity == "block", check.description or "The contract's query finds no offending row."
            )
            for name, check in contract.checks.items()
        ),
    )
