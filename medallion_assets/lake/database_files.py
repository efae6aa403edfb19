"""Where the lake notes how far it has read each database. It is asked before the rest of the engine is imported."""

import hashlib
import json

from medallion_resources.paths import ProjectPaths
from medallion_resources.store import Store

FOLDER = "databases"


def state_file(database: str) -> str:
    return f"{FOLDER}/{database}.json"


def contracts_digest(paths: ProjectPaths, database: str) -> str:
    files = sorted(path for path in (paths.contracts / "sources" / database).glob("*") if path.is_file())
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).hexdigest()


def followed_as(store: Store, paths: ProjectPaths, database: str) -> tuple[str, str] | None:
    """The name of what was made on its server, and the engine's note.

    None if it is disconnected, or the note is not of today's contracts.
    """
    try:
        state = json.loads(store.read(state_file(database)) or "")
        if state.get("is_disconnected") or state["contracts_digest"] != contracts_digest(paths, database):
            return None
        return str(state["name_on_server"]), str(state["head_start_note"])
    except (ValueError, KeyError, AttributeError):
        return None
