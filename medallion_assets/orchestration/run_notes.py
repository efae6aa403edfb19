"""While a run is at work, it keeps a note in the lake and holds a lock. Reading them needs no Dagster."""

from medallion_resources.iceberg import Warehouse

FOLDER = "locks/runs"


def has_abandoned_run(warehouse: Warehouse) -> bool:
    return any(is_abandoned(warehouse, file.name) for file in warehouse.store.list(FOLDER))


def is_abandoned(warehouse: Warehouse, note: str) -> bool:
    # A run that ends removes its note, and only then lets go.
    return warehouse.locks.is_free(lock_of(note)) and warehouse.store.exists(note)


def lock_of(note: str) -> str:
    return f"run.{note.rpartition('/')[2]}"
