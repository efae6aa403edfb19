"""The tables that a source contract gives."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from medallion_assets.contract.code import Code, Recipe
from medallion_assets.contract.days import NO_REGION
from medallion_assets.contract.source import SourceContract
from medallion_assets.contract.spec import (
    NOT_WAITING,
    CheckSpec,
    StoredColumn,
    TableSpec,
    contract_columns,
    declared_checks,
    engine_column,
)
from medallion_assets.contract.table import Storage

# Raised only when the same payload and contract would give another row.
SPLITTER_ENGINE = 1
_SPLITTER_KEYS = {
    "format", "key", "partition", "columns", "framing", "tombstones", "unavailable_value", "mode", "date_order",
    "decimal_mark", "version_field", "versions", "split", "split_fields", "mappings", "region", "zones",
}  # fmt: skip
OUTDATED = "_outdated"
_NOT_IN_SPLITTER = {"description", "references", "subject"}

_IDENTITY = (
    engine_column("_batch", "long", "The Bronze batch: one file, or one read of a topic. It rises.", required=True),
    engine_column("_ordinal", "long", "The record's place in its batch.", required=True),
    engine_column("_ingested_at", "timestamptz", "When the record reached Bronze.", required=True, for_models=True),
)
# Lake format 1 had two names that Iceberg reserves.
_ORIGIN = (
    replace(
        engine_column(
            "_landing_file", "string", "The landing file, relative to the table's landing folder.", bounds=False
        ),
        renamed_from="_file",
    ),
    engine_column("_line", "long", "The line in that file; for Avro and Parquet, the row."),
    engine_column("_topic", "string", "The Kafka topic."),
    replace(engine_column("_kafka_partition", "int", "The Kafka partition."), renamed_from="_partition"),
    engine_column("_offset", "long", "The Kafka offset."),
)
# What each of those is called in a command's JSON.
ORIGIN_FIELDS = {column.name: (column.renamed_from or column.name).removeprefix("_") for column in _ORIGIN}
_PROOF = (
    engine_column("_raw_sha256", "string", "SHA-256 of the Bronze payload.", required=True, bounds=False),
    engine_column("_splitter", "string", "The digest of the contract and code that read it.", required=True),
)
_BATCH_DAY = engine_column("_batch_day", "date", "The day of the record's batch.", required=True, for_models=True)
_UPDATED_AT = engine_column(
    "_updated_at", "timestamptz", "When this version of the row reached Bronze.", for_models=True
)
_UNAVAILABLE = engine_column(
    "_unavailable", "string", "The columns whose value the connector left out, joined by commas."
)
_CHANGE = (
    engine_column("_op", "string", "r snapshot read, c create, u update, d delete, t truncate.", required=True),
    engine_column("_epoch", "int", "The number of resets before the change.", required=True),
    engine_column(
        "_position", "string", "The log position, in a form that sorts. Empty if there is none.", required=True
    ),
    engine_column("_source_ts", "timestamptz", "When the source database made the change."),
)
# What orders changes where their positions do not.
_EVIDENCE = (
    engine_column("_source_table", "string", "The source's table or partition, as db.schema.table; empty if unnamed."),
    engine_column("_sent_at", "timestamptz", "When the connector sent the change."),
    engine_column("_gtid", "string", "The GTID of its transaction, in a form that sorts."),
    engine_column("_snapshot", "string", "Of a read: first, last, incremental and the like, or else true."),
    engine_column("_stream_position", "string", "Of an incremental read: the position that the stream had reached."),
)
EVIDENCE_COLUMNS = [column.name for column in _EVIDENCE]
PLACE_COLUMNS = [column.name for column in (*_CHANGE, *_EVIDENCE)]
_BEFORE_HASH = engine_column(
    "_before_hash", "long", "Of an update in a binlog: a hash of the row before.", bounds=False
)
_OLD_KEY = engine_column("_old_key", "string", "The key before, if the change moves its row.", bounds=False)
_OUTDATED = engine_column(OUTDATED, "string", "If the row's newest change is in quarantine, the reason why.")
_BRONZE = (
    engine_column("payload", "binary", "The record as it came; of a kept file, the row as JSON.", bounds=False),
    engine_column("key", "binary", "The Kafka key.", bounds=False),
    engine_column("headers", "list<struct<name: string, value: binary>>", "The Kafka headers.", bounds=False),
    *_IDENTITY,
    _BATCH_DAY,
    *_ORIGIN,
    engine_column("_timestamp", "timestamptz", "The Kafka timestamp."),
    engine_column(
        "_encoding",
        "string",
        "What the payload is: line, message, csv, avro, parquet or total; or a note about a file, such as empty.",
        required=True,
    ),
    engine_column("_schema", "string", "What the payload needs to be read, such as its writer's schema.", bounds=False),
    engine_column("_key_schema", "string", "The writer's schema of the Kafka key.", bounds=False),
    engine_column("_kept_file", "string", "The unchanged copy of the file, relative to the warehouse.", bounds=False),
)
_EVENT_PLACE = (
    engine_column("_region", "string", f"The event's region, or {NO_REGION}.", required=True),
    engine_column("_event_day", "date", f"Its local day; under {NO_REGION}, the day of ingestion.", required=True),
    engine_column("_event_hour", "int", "Its local hour."),
)
_QUARANTINE = (
    engine_column("reason", "string", "Why the record was set aside: a stable code.", required=True, for_models=True),
    engine_column("column", "string", "The column at fault, if one is.", for_models=True),
    engine_column("key", "string", "The row's key as a JSON array, if it could be read.", bounds=False),
    engine_column("day", "date", "The day of the row's partition, if it could be read."),
    *_IDENTITY,
    *_ORIGIN,
    *_PROOF,
)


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
            "dedupe_seconds": self.contract.dedupe_window.total_seconds() if self.contract.format == "events" else None,
            "split": self.split and self.split.record(),
            "mappings": self.mappings,
            "token_key": token_key_id if self.uses_tokens else None,
        }
        return Recipe.of({name: part for name, part in parts.items() if part})

    @cached_property
    def bronze(self) -> TableSpec:
        by_ingestion = TableSpec(
            f"raw_{self.source}.{self.table}",
            "bronze",
            _BRONZE,
            f"Every record of {self.source}/{self.table}, as it came.",
            partition="_ingested_at",
            storage=self.contract.bronze,
            checks=(
                CheckSpec("rows_written", True, "A sync that found input wrote all of its records."),
                CheckSpec("ingested_at_set", True, "Every new record has its _ingested_at."),
                CheckSpec("input_readable", False, "No landing file or topic was refused."),
            ),
        )
        if not self.contract.bronze.event_time:
            return by_ingestion
        return replace(
            by_ingestion,
            columns=(*_BRONZE, *_EVENT_PLACE),
            partition="_event_day",
            region="_region",
            zones=self.contract.zones,
            hour="_event_hour",
        )

    @cached_property
    def current(self) -> TableSpec:
        contract = self.contract
        extra = {"debezium": (_UNAVAILABLE,), "events": (), "extract": (_BATCH_DAY, _UPDATED_AT)}[contract.format]
        outdated = () if contract.format == "events" else (_OUTDATED,)
        tokens = [name for name, column in contract.columns.items() if column.pii == "token"]
        return TableSpec(
            self.name,
            "silver",
            (*contract_columns(contract, tokenised=True), *_IDENTITY, *extra, *_PROOF, *outdated),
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
        )

    @cached_property
    def history(self) -> TableSpec | None:
        if self.contract.format == "events":
            return None
        is_cdc = self.contract.format == "debezium"
        # A delete has only its key, and a truncate not even that.
        data = [replace(column, required=False) for column in contract_columns(self.contract, tokenised=True)]
        change = (*_CHANGE, _UNAVAILABLE) if is_cdc else ()
        order: list[StoredColumn] = [replace(column, for_models=True) for column in (*change, *_IDENTITY)]
        evidence = (*(replace(column, for_models=True) for column in _EVIDENCE), _BEFORE_HASH) if is_cdc else ()
        return TableSpec(
            f"{self.name}_history",
            "silver",
            (*data, *order, _BATCH_DAY, *_PROOF, *evidence),
            f"Every {'distinct change to' if is_cdc else 'batch of'} {self.source}/{self.table}.",
            partition="_batch_day",
            storage=self.contract.model_copy(update={"retain_rows": None}),
        )

    @cached_property
    def quarantine(self) -> TableSpec:
        # A quarantined version keeps its place among those of its key.
        place = {"debezium": (_BATCH_DAY, *_CHANGE, *_EVIDENCE, _OLD_KEY), "events": (), "extract": (_BATCH_DAY,)}
        return TableSpec(
            f"{self.contract.domain}_quarantine.{self.table}",
            "quarantine",
            (*_QUARANTINE, *(replace(c, required=False, for_models=False) for c in place[self.contract.format])),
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
        ]
        if self.contract.format != "events":
            checks += [NOT_WAITING, CheckSpec("rows_up_to_date", False, "No row's newest change is in quarantine.")]
        if self.contract.format == "debezium":
            checks.append(
                CheckSpec("values_available", False, "Each value that the connector left out was found in history.")
            )
        if self.split:
            checks.append(
                CheckSpec("repeatable_split", True, "The split function gives the same rows twice on a sample.")
            )
        return checks
