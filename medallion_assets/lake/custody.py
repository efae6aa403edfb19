"""Whether this catalog is the one that knows these files. With any other, a run would start a second lake over the
first, and maintenance would take the first one's files for orphans.
"""

import json
from pathlib import Path

from medallion_resources.errors import MedallionError
from medallion_resources.iceberg import Warehouse
from medallion_resources.store import LocalStore

LAYER_FOLDERS = ("ledger", "bronze", "silver", "enriched", "gold")
METADATA_SUFFIX = ".metadata.json"
UNFINISHED_RECOVERY = "recovering.json"
HOME = "home.json"


def require(warehouse: Warehouse) -> None:
    if warehouse.store.exists(UNFINISHED_RECOVERY):
        raise MedallionError("A recovery of this lake has not finished. Finish it with `medallion recover`.")
    if (home := recorded_home(warehouse)) and home != warehouse.folder:
        raise MedallionError(
            f"The files at {warehouse.location} belong to the catalog in {home}, so the project was moved or copied. "
            "`medallion recover` says how to go on."
        )
    if not (warehouse.exists and warehouse.catalog.list_namespaces()) and _has_tables(warehouse):
        # A first run makes a namespace before any file, and may have done both just now.
        if warehouse.exists and warehouse.catalog.list_namespaces():
            return
        raise MedallionError(
            f"There are tables at {warehouse.location} and none in the catalog, so the catalog is lost or is not this "
            "lake's. `medallion recover` registers them again."
        )


def claim(warehouse: Warehouse) -> None:
    """Before a table is created."""
    require(warehouse)
    if not warehouse.store.exists(HOME):
        record_home(warehouse)


def recorded_home(warehouse: Warehouse) -> Path | None:
    text = warehouse.store.read(HOME) if _lies_apart(warehouse) else None
    return Path(json.loads(text)["catalog"]) if text else None


def record_home(warehouse: Warehouse) -> None:
    if _lies_apart(warehouse):
        warehouse.store.write(HOME, json.dumps({"catalog": str(warehouse.folder)}))


def _lies_apart(warehouse: Warehouse) -> bool:
    """A copy of such a project has a catalog of its own, and the original's files."""
    return warehouse.is_embedded and warehouse.store != LocalStore(warehouse.folder)


def _has_tables(warehouse: Warehouse) -> bool:
    return any(file.name.endswith(METADATA_SUFFIX) for folder in LAYER_FOLDERS for file in warehouse.store.list(folder))
