"""The name that the lake knows a landing file by. It stays in progress and origins, where no erasure could reach it."""

import hashlib
import re

from medallion_assets.contract.source import SourceContract

_ENDING = re.compile(r"(\.(csv|tsv|txt|log|json|jsonl|ndjson|avro|parquet))?(\.gz)?$", re.IGNORECASE)
_WITH_ADDRESS = re.compile(r"[^/=]+(@|%40)[^/]+\.[^\W\d_]{2}[^/]*")


def stored_name(name: str, contract: SourceContract) -> str:
    """If the source has subjects, a part that has an email address gives way to its hash."""
    if not (("@" in name or "%40" in name) and any(column.subject for column in contract.payload_fields.values())):
        return name
    stem = _ENDING.sub("", name, count=1)
    hidden = _WITH_ADDRESS.sub(lambda found: f"email-{hashlib.sha256(found[0].encode()).hexdigest()[:16]}", stem)
    return hidden + name.removeprefix(stem)
