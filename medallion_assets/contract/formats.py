"""What a source contract's `format` means."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from medallion_assets.contract import source_columns as columns
from medallion_assets.contract.spec import NOT_WAITING, CheckSpec, StoredColumn

_UP_TO_DATE = CheckSpec("rows_up_to_date", False, "No row's newest change is in quarantine.")
_AVAILABLE = CheckSpec("values_available", False, "Each value that the connector left out was found in history.")


@dataclass(frozen=True)
class Format:
    envelope: str  # how a record is read: a name in decode/envelopes/kinds.py
    semantics: str  # how its rows merge: a name in layers/silver/semantics/kinds.py
    options: tuple[str, ...]  # the contract's keys that only some formats have
    # The engine's columns, which follow the contract's own.
    current_columns: tuple[StoredColumn, ...]
    history_columns: tuple[StoredColumn, ...] = ()  # none, if a key has only one version
    quarantine_columns: tuple[StoredColumn, ...] = ()  # a quarantined version's place among those of its key
    checks: tuple[CheckSpec, ...] = ()
    is_log: bool = False  # a record is a database's change, with an operation, a position and the whole row
    is_database: bool = False  # Medallion itself reads the changes from a database
    is_extract: bool = False  # a file is a table's rows on one day, and is read whole

    @property
    def has_history(self) -> bool:
        return bool(self.history_columns)


def _for_models(stored: Iterable[StoredColumn]) -> list[StoredColumn]:
    return [replace(column, for_models=True) for column in stored]


_DEBEZIUM = Format(
    envelope="debezium",
    semantics="changes",
    options=("tombstones", "unwrapped", "unavailable_value", "outdated_rows", "topic"),
    current_columns=(*columns.RECORD, columns.UNAVAILABLE, *columns.PROOF, columns.OUTDATED_REASON),
    history_columns=(
        *_for_models([*columns.CHANGE, columns.UNAVAILABLE, *columns.RECORD]),
        columns.BATCH_DAY,
        *columns.PROOF,
        *_for_models(columns.EVIDENCE),
        columns.BEFORE_HASH,
        columns.FROM_QUARANTINE,
    ),
    quarantine_columns=(columns.BATCH_DAY, *columns.CHANGE, *columns.EVIDENCE, columns.OLD_KEY),
    checks=(NOT_WAITING, _UP_TO_DATE, _AVAILABLE),
    is_log=True,
)
_DATABASE = replace(
    _DEBEZIUM, envelope="database", options=("table", "unavailable_value", "outdated_rows"), is_database=True
)
_EVENTS = Format(
    envelope="plain",
    semantics="events",
    options=("dedupe_window", "versions", "topic", "pull", "pull_timeout", "records"),
    current_columns=(*columns.RECORD, *columns.PROOF),
    checks=(NOT_WAITING,),
)
_EXTRACT = Format(
    envelope="extract",
    semantics="extracts",
    options=(
        "versions",
        "mode",
        "marker",
        "max_deleted",
        "sequence_by",
        "outdated_rows",
        "pull",
        "pull_timeout",
        "records",
    ),
    current_columns=(*columns.RECORD, columns.BATCH_DAY, columns.UPDATED_AT, *columns.PROOF, columns.OUTDATED_REASON),
    history_columns=(*_for_models(columns.RECORD), columns.BATCH_DAY, *columns.PROOF, *columns.EXTRACT_NOTES),
    quarantine_columns=(columns.BATCH_DAY,),
    checks=(NOT_WAITING, _UP_TO_DATE),
    is_extract=True,
)

FORMATS = {"debezium": _DEBEZIUM, "database": _DATABASE, "events": _EVENTS, "extract": _EXTRACT}
