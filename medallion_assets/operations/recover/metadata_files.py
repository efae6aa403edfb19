"""Finding each table's latest state from the lake's files alone.

A commit writes its metadata file before the catalog takes it, so some files never landed. Any later commit to that
table supersedes such a file. If there was none, taking it is the same as that commit landing late.
"""

import json
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from pyiceberg.exceptions import ValidationError
from pyiceberg.table.metadata import TableMetadata

from medallion_assets.lake.catalog_checks import METADATA_SUFFIX, version_of
from medallion_assets.lake.progress import FILE_KEY, INLINE_KEY, summary_of
from medallion_resources.iceberg import LAYER_FOLDERS
from medallion_resources.store import Store
from medallion_resources.table_metadata import parse_metadata

_DEPTH = 5  # layer/namespace/table/metadata/file


@dataclass(frozen=True)
class MetadataFile:
    name: str
    metadata: TableMetadata

    @property
    def version(self) -> int:
        return version_of(self.name)

    @property
    def written_at(self) -> str:
        """The location of the lake that the table was in."""
        return self.metadata.location.rsplit("/", _DEPTH - 2)[0]


def name_in_lake(location: str) -> str:
    """A metadata file's name, wherever its lake was."""
    return "/".join(location.split("/")[-_DEPTH:])


def folder_of(name: str) -> str:
    """The folder of the table that a file belongs to."""
    return "/".join(name.split("/")[: _DEPTH - 2])


def is_derived(name: str) -> bool:
    return name.startswith(("silver/", "enriched/", "gold/"))


def read(store: Store, name: str) -> MetadataFile | None:
    """None if it is gone, or cut short."""
    try:
        return MetadataFile(name, parse_metadata((store.read(name) or b"").decode()))
    except (ValidationError, ValueError):
        return None


def progress_of(store: Store, file: MetadataFile) -> dict[str, Any]:
    """That of its main. Empty if there is none to read."""
    summary = summary_of(file.metadata.current_snapshot())
    text = store.read(f"{folder_of(file.name)}/{summary[FILE_KEY]}") if FILE_KEY in summary else summary.get(INLINE_KEY)
    try:
        return dict(json.loads(text or "{}"))
    except ValueError:
        return {}


def names_by_table(store: Store) -> dict[str, list[str]]:
    tables = defaultdict(list)
    for file in (file for folder in LAYER_FOLDERS for file in store.list(folder)):
        parts = file.name.split("/")
        if len(parts) == _DEPTH and parts[3] == "metadata" and file.name.endswith(METADATA_SUFFIX):
            tables[f"{parts[1]}.{parts[2]}"].append(file.name)
    return dict(tables)


def latest(store: Store, names: list[str]) -> MetadataFile | None:
    files = [file for name in names if (file := read(store, name))]
    if not files:
        return None
    # A table that was dropped and made again counts its versions from 0, in the same folder.
    uuid = max(files, key=lambda file: file.metadata.last_updated_ms).metadata.table_uuid
    of_table = [file for file in files if file.metadata.table_uuid == uuid]
    return max(of_table, key=lambda file: (file.version, file.metadata.last_updated_ms))
