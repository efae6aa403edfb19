"""Where the lake notes how far it has read each database. It is asked before the rest of the engine is imported."""

import json

from medallion_resources.store import Store

FOLDER = "databases"


def state_file(database: str) -> str:
    return f"{FOLDER}/{database}.json"


def followed_as(store: Store, database: str) -> tuple[str, str] | None:
    """The name of what was made on its server, and the engine's note. None if it has none, or is disconnected."""
    try:
        state = json.loads(store.read(state_file(database)) or "")
        if state.get("is_disconnected") or not state["head_start_note"]:
            return None
        return str(state["name_on_server"]), str(state["head_start_note"])
    except (ValueError, KeyError, AttributeError):
        return None
