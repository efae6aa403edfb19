"""The tables that a source contract gives."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from medallion_assets.contract import source_columns
from medallion_assets.contract.code import Code, Recipe
from medallion_assets.contract.source import SourceContract
from medallion_assets.contract.spec import (
    NOT_WAITING,
    CheckSpec,
    TableSpec,
    contract_columns,
    declared_checks,
)
from medallion_assets.contract.table import Storage

# Raised only when the same payload and contract would give another row.
SPLITTER_ENGINE = 1
_SPLITTER_KEYS = {
    "format", "key", "partition", "columns", "framing", "tombstones", "unavailable_value", "mode", "date_order",
    "decimal_mark", "version_field", "versions", "split", "split_fields", "mappings", "region", "zones",
    "unwrapped",
}  # fmt: skip
_NOT_IN_SPLITTER = {"description", "references", "subject"}


@dataclass(frozen=True)
class Source:
    source: str
    table: str
    contract: SourceContract
    path: Path
    split: Code | None = None
    mappings: dict[str, str] = field(default_factory=dict)  # the text of each mapping table
    avro_schema: str | None = None

    @property
    def name(self) -> str:
        return f"{self.contract.domain}_clean.{self.table}"

    @property
    def uses_tokens(self) -> bool:
        return any(column.pii == "token" for column in self.contract.columns.values())

    @property
    def silver_tables(self) -> tuple[TableSpec, ...]:
        return tuple(spec for spec in (self.current, self.history, self.quarantine) if spec)

    @property
    def tables(self) -> tuple[TableSpec, ...]:
        return (self.bronze, *self.silver_tables)

    def splitter(self, token_key_id: str | None) -> Recipe:
        # Defaults are left out, so that a release with a new option changes no digest.
        per_column = {"__all__": _NOT_IN_SPLITTER}
        exclude = {"columns": per_column, "split_fields": per_column}
        parts = {
            "engine": SPLITTER_ENGINE,
            "contract": self.contract.model_dump(
                mode="json", include=_SPLITTER_KEYS, exclude=exclude, exclude_defaults=True
            ),
            "split": self.split and self.split.record(),
            "mappings": self.mappings,
            "token_key": token_key_id if self.uses_tokens else None,
        }
        if "dedupe_window" in self.contract.kind.options:
            parts["dedupe_seconds"] = self.contract.dedupe_window.total_seconds()
        return Recipe.of({name: part for name, part in parts.items() if part})

    @cached_property
    def bronze(self) -> TableSpec:
        by_ingestion = TableSpec(
            f"raw_{self.source}.{self.table}",
            "bronze",
            source_columns.BRONZE,
            f"Every record of {self.source}/{self.table}, as it came.",
            partition="_ingested_at",
            storage=self.contract.bronze,
            checks=(
                CheckSpec("rows_written", True, "A sync that found input wrote all of its records."),
                CheckSpec("ingested_at_set", True, "Every new record has its _ingested_at."),
                CheckSpec("input_readable", False, "No landing file or topic was refused."),
                *([NOT_WAITING] if self.contract.kind.is_database else []),
            ),
        )
        if not self.contract.bronze.event_time:
            return by_ingestion
        return replace(
            by_ingestion,
            columns=(*source_columns.BRONZE, *source_columns.EVENT_PLACE),
            partition="_event_day",
            region="_region",
            zones=self.contract.zones,
            hour="_event_hour",
        )

    @cached_property
    def current(self) -> TableSpec:
        contract = self.contract
        tokens = [name for name, column in contract.columns.items() if column.pii == "token"]
        return TableSpec(
            self.name,
            "silver",
            (*contract_columns(contract, tokenised=True), *contract.kind.current_columns),
            contract.description
            or f"The current rows of {self.source}/{self.table}, one for each {', '.join(contract.key)}.",
            key=tuple(contract.key),
            partition=contract.partition,
            storage=contract,
            checks=(*self._silver_checks(), *declared_checks(contract)),
            fixed={"format": contract.format, "mode": contract.mode, "key": contract.key, "tokens": tokens},
            region=contract.region,
            zones=contract.zones,
            sort_by=contract.sort_by,
            # Format 1 kept events that were far apart under one key.
            key_may_repeat=not contract.kind.has_history,
        )

    @cached_property
    def history(self) -> TableSpec | None:
        kind = self.contract.kind
        if not kind.has_history:
            return None
        # A delete has only its key, and a truncate not even that.
        data = [replace(column, required=False) for column in contract_columns(self.contract, tokenised=True)]
        return TableSpec(
            f"{self.name}_history",
            "silver",
            (*data, *kind.history_columns),
            f"Every {'distinct change to' if kind.is_log else 'batch of'} {self.source}/{self.table}.",
            partition="_batch_day",
            storage=self.contract.model_copy(update={"retain_rows": None}),
        )

    @cached_property
    def quarantine(self) -> TableSpec:
        place = [replace(column, required=False, for_models=False) for column in self.contract.kind.quarantine_columns]
        return TableSpec(
            f"{self.contract.domain}_quarantine.{self.table}",
            "quarantine",
            (*source_columns.QUARANTINE, *place),
            f"The records of {self.source}/{self.table} that were set aside, and why.",
            partition="_ingested_at",
            storage=Storage(keep_snapshots=self.contract.keep_snapshots),
        )

    def _silver_checks(self) -> list[CheckSpec]:
        has_limit = self.contract.max_quarantine_rate is not None
        checks = [
            CheckSpec("unique_key", True, "No two rows share a key."),
            CheckSpec(
                "required_columns", True, "New rows have the contract's columns, and a value in each required one."
            ),
            CheckSpec(
                "accounted_for", True, "Every Bronze record is applied, a duplicate, a control message or quarantined."
            ),
            CheckSpec("quarantine_rate", has_limit, "Few of the run's records were quarantined."),
            CheckSpec("known_fields", False, "The payloads hold no field that the contract lacks."),
            *self.contract.kind.checks,
        ]
        if self.split:
            checks.append(
                CheckSpec("repeatable_split", True, "The split function gives the same rows twice on a sample.")
            )
        return checks
