"""The version of the lake's layout. It is apart from the tables' code so that a plain query can check it quickly."""

import json
from pathlib import Path

from medallion_resources.errors import MedallionError
from medallion_resources.local_files import write_atomically

FORMAT_VERSION = 1
_FILE = "format.json"


def refuse_newer_format(found: int, what: str) -> None:
    if found > FORMAT_VERSION:
        raise MedallionError(
            f"{what} has format version {found}, and this Medallion reads up to {FORMAT_VERSION}. Upgrade Medallion."
        )


def check_format(lake: Path) -> None:
    if (file := lake / _FILE).exists():
        try:
            found = int(json.loads(file.read_bytes())["format"])
        except (ValueError, KeyError, TypeError):
            raise MedallionError(f"{file} is damaged. Restore it from a backup.") from None
        refuse_newer_format(found, f"The lake in {lake}")


def record_format(lake: Path) -> None:
    if not (lake / _FILE).exists():
        write_atomically(lake / _FILE, json.dumps({"format": FORMAT_VERSION}))
