"""Publishing several tables as one release: tag the audited snapshots, write one ledger row, move each main.

The ledger row is the commit point. `finish` does whatever comes after it, and can be repeated.
"""

import datetime as dt
from collections.abc import Collection, Sequence
from typing import NamedTuple

from pydantic import BaseModel
from pyiceberg.table.update import RemoveSnapshotsUpdate

from medallion_assets.contract.model_tables import Product
from medallion_assets.contract.spec import TableSpec
from medallion_assets.lake import ledger
from medallion_assets.lake.lake import Lake
from medallion_assets.lake.progress import Progress
from medallion_assets.lake.snapshots import RELEASE_TAG_PREFIX, point_ref
from medallion_assets.lake.table import Table
from medallion_assets.lake.view import View

KIND = "release"


class ReleasedTable(BaseModel):
    uuid: str
    snapshot_id: int
    rows: int
    model_digest: str
    key: list[str]
    required: list[str]


class Release(BaseModel):
    product: str
    number: int
    version: str
    released_at: dt.datetime
    tables: dict[str, ReleasedTable]

    @property
    def id(self) -> str:
        return f"{self.product}-{self.number}"


class Candidate(NamedTuple):
    """An audited state of one table. With no progress, the table stays as it is."""

    table: Table
    view: View
    progress: Progress | None
    model_digest: str


def latest(lake: Lake) -> dict[str, Release]:
    """Each product's current release."""
    return {product: Release(**entry.detail) for product, entry in ledger.latest(lake, KIND).items()}


def current(lake: Lake, products: Collection[str]) -> list[Release]:
    return [release for product, release in sorted(latest(lake).items()) if product in products]


def history(lake: Lake) -> list[Release]:
    return [Release(**entry.detail) for entry in ledger.entries(lake, KIND)]


def open_table(lake: Lake, release: Release, name: str) -> Table | None:
    """A table as that release published it, or None if its snapshot is no longer kept."""
    released, stored = release.tables[name], lake.load(name)
    snapshot = stored.snapshot_by_id(released.snapshot_id) if stored else None
    if stored is None or snapshot is None:
        return None
    return Table.as_stored(TableSpec(name, "gold", (), "", key=tuple(released.key)), stored, snapshot)


def views(lake: Lake, published: Sequence[Release]) -> dict[str, View]:
    """Where a table has moved to another product, the later release is the one that counts."""
    in_time = sorted(published, key=lambda release: release.released_at)
    return {
        name: table.view for release in in_time for name in release.tables if (table := open_table(lake, release, name))
    }


def publish(lake: Lake, product: Product, candidates: Sequence[Candidate]) -> Release:
    """The caller holds the product's lock."""
    previous = latest(lake).get(product.name)
    number = previous.number + 1 if previous else 1
    tag = _tag(product.name, number)
    tables = {}
    for table, view, progress, digest in candidates:
        staged = table.commit(view, progress, tag=tag, is_kept_release=lambda _: False) if progress else table
        assert staged.snapshot_id is not None, "a table with no snapshot always has progress to commit"
        tables[table.spec.name] = ReleasedTable(
            uuid=staged.uuid,
            snapshot_id=staged.snapshot_id,
            rows=staged.rows,
            model_digest=digest,
            key=list(table.spec.key),
            required=[column.name for column in table.spec.columns if column.required],
        )
    now = dt.datetime.now(dt.UTC)
    release = Release(
        product=product.name, number=number, version=product.contract.version, released_at=now, tables=tables
    )
    ledger.record(lake, KIND, product.name, {"id": release.id, **release.model_dump(mode="json")})
    finish(lake, product)
    return release


def finish(lake: Lake, product: Product) -> None:
    """Move each main to the latest release, and drop what an unfinished release had staged."""
    release = latest(lake).get(product.name)
    unfinished = _tag(product.name, release.number + 1 if release else 1)
    for name in {*(release.tables if release else ()), *(model.name for model in product.tables)}:
        if (stored := lake.load(name)) is None:
            continue
        lake.require_own(stored)
        table, main = Table.as_stored(TableSpec(name, "gold", (), ""), stored, None), stored.current_snapshot()
        released = (
            stored.snapshot_by_id(release.tables[name].snapshot_id) if release and name in release.tables else None
        )
        if released and (main is None or (main.sequence_number or 0) < (released.sequence_number or 0)):
            table.apply([point_ref(released.snapshot_id)])
        elif staged := stored.metadata.refs.get(unfinished):
            table.apply([RemoveSnapshotsUpdate(snapshot_ids=[staged.snapshot_id])])


def _tag(product: str, number: int) -> str:
    return f"{RELEASE_TAG_PREFIX}{product}-{number}"
