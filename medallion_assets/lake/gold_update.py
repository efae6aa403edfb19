"""What gold.duckdb holds, and how little of it must be written to hold the latest releases."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl
import xxhash
from pydantic import BaseModel

from medallion_assets.lake import gold_tables, releases
from medallion_assets.lake.gold_tables import Patch
from medallion_assets.lake.lake import Lake
from medallion_assets.lake.releases import Release
from medallion_assets.lake.table import Table
from medallion_assets.lake.view import View

# Opening and creating a table costs about as much as writing so many rows. A smaller one is not worth comparing.
SMALL_TABLE_ROWS = 20_000
_ROWS_PER_FILE = 200  # likewise, for opening one of its files
# A new file is written once this share of the work would be done anyway, or of the rows is dead weight.
_MAX_WASTE = 0.25
_MAX_GROWTH, _FREE_GROWTH_BYTES = 1.5, 8 << 20


class CopiedTable(BaseModel):
    uuid: str
    snapshot_id: int
    model_digest: str
    shape: str  # a digest of its columns, key and descriptions


class Contents(BaseModel):
    """Kept beside the file. It is true only of a file that has this digest."""

    digest: str = ""
    label: str = ""  # names its releases
    tables: dict[str, CopiedTable] = {}
    bytes_when_new: int = 0
    deleted_rows: int = 0  # since it was new; DuckDB only marks them
    is_new: bool = True  # if not, its bytes may have values that its tables no longer do


@dataclass
class Update:
    contents: Contents  # afterwards
    whole: list[View] = field(default_factory=list)
    patched: list[tuple[View, Patch]] = field(default_factory=list)


def from_nothing(lake: Lake, published: Mapping[str, Release]) -> Update:
    """`published` has each table's release."""
    update = Update(Contents())
    for name, release in published.items():
        if table := releases.open_table(lake, release, name):
            update.contents.tables[name] = _copied(release, table)
            update.whole.append(table.view)
    return update


def from_last(lake: Lake, published: Mapping[str, Release], last: Contents, size: int) -> Update | None:
    """None if a new file is due. A table, a column or a model that has gone must leave nothing in the bytes."""
    if last.tables.keys() - published.keys() or size > _MAX_GROWTH * last.bytes_when_new + _FREE_GROWTH_BYTES:
        return None
    update = Update(last.model_copy(deep=True, update={"is_new": False}))
    for name, release in published.items():
        released, before = release.tables[name], last.tables.get(name)
        if before and (before.uuid, before.snapshot_id) == (released.uuid, released.snapshot_id):
            continue
        if (table := releases.open_table(lake, release, name)) is None:
            return None
        now = update.contents.tables[name] = _copied(release, table)
        if before and (before.uuid, before.model_digest, before.shape) != (now.uuid, now.model_digest, now.shape):
            return None
        if before and (patch := _patch(table, before)):
            update.patched.append((table.view, patch))
            update.contents.deleted_rows += patch.removed_rows
        else:
            update.whole.append(table.view)
    work = sum(view.rows + SMALL_TABLE_ROWS for view in update.whole)
    total = sum(release.tables[name].rows + SMALL_TABLE_ROWS for name, release in published.items())
    return update if work + update.contents.deleted_rows <= _MAX_WASTE * total else None


def _copied(release: Release, table: Table) -> CopiedTable:
    spec, released = table.spec, release.tables[table.spec.name]
    columns = [(column.name, column.type.duckdb, column.description) for column in spec.columns]
    shape = xxhash.xxh3_128_hexdigest(repr((columns, spec.key, spec.description)).encode())
    return CopiedTable(
        uuid=released.uuid, snapshot_id=released.snapshot_id, model_digest=released.model_digest, shape=shape
    )


def _patch(table: Table, before: CopiedTable) -> Patch | None:
    snapshot = table.stored.snapshot_by_id(before.snapshot_id)
    is_small = table.rows + _ROWS_PER_FILE * len(table.view.files) < SMALL_TABLE_ROWS
    if snapshot is None or is_small or not gold_tables.can_patch(table.view):
        return None
    try:
        old = Table.as_stored(table.spec, table.stored, snapshot)
        return gold_tables.patch_between(old.view, table.view)
    except (OSError, pl.exceptions.PolarsError):
        return None  # the earlier files are lost or damaged, and nothing else needs them
