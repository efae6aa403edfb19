"""Small local files that other processes may be reading."""

import uuid
from pathlib import Path


def write_atomically(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    draft.write_bytes(content.encode() if isinstance(content, str) else content)
    draft.replace(path)
