"""The version of the lake's layout. It is apart from the tables' code so that a plain query can check it quickly."""

import json

from medallion_resources.errors import MedallionError
from medallion_resources.store import Store

FORMAT_VERSION = 2
GOLD_DATABASE = "gold.duckdb"
GOLD_OUTDATED = "gold.outdated"  # there while the tables have switched, and gold.duckdb is yet to follow
_FILE = "format.json"


def refuse_newer_format(found: int, what: str) -> None:
    if found > FORMAT_VERSION:
        raise MedallionError(
            f"{what} has format version {found}, and this Medallion reads up to {FORMAT_VERSION}. Upgrade Medallion."
        )


def check_format(store: Store) -> None:
    refuse_newer_format(_stored_format(store), f"The lake in {store.address('')}")


def record_format(store: Store) -> None:
    """Before a write, which an older release may not understand."""
    if _stored_format(store) < FORMAT_VERSION:
        store.write(_FILE, json.dumps({"format": FORMAT_VERSION}))


def _stored_format(store: Store) -> int:
    """0 for a lake that has not been written yet."""
    content = store.read(_FILE)
    try:
        return 0 if content is None else int(json.loads(content)["format"])
    except (ValueError, KeyError, TypeError):
        raise MedallionError(f"{store.address(_FILE)} is damaged. Restore it from a backup.") from None
