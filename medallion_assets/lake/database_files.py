"""Where the lake notes how far it has read each database. It is asked before the rest of the engine is imported."""

import json

from medallion_resources.store import Store

FOLDER = "databases"


def state_file(database: str) -> str:
    return f"{FOLDER}/{database}.json"


def followed_as(store: Store, database: str) -> str | None:
    """The name of what was made on its server. None if it has never been read, or is disconnected."""
    try:
        state = json.loads(store.read(state_file(database)) or "")
        return None if state.get("is_disconnected") else str(state["name_on_server"])
    except (ValueError, KeyError, AttributeError):
        return None
