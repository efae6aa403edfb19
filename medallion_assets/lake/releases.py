"""Releases: the states of a data product's tables that were published together, and which days are certified."""

import datetime as dt
from collections.abc import Callable, Collection, Mapping, Sequence

from pydantic import BaseModel

from medallion_assets.contract.days import Day, date_of, region_of
from medallion_assets.contract.model_tables import Product
from medallion_assets.contract.spec import TableSpec
from medallion_assets.lake import ledger
from medallion_assets.lake.lake import Lake
from medallion_assets.lake.ledger_table import Entry
from medallion_assets.lake.table import Table
from medallion_assets.lake.view import View

KIND, CERTIFICATION = "release", "certification"
MayRestate = Callable[[str, Day], bool]  # whether a table's certified day may change


class ReleasedTable(BaseModel):
    uuid: str
    snapshot_id: int
    rows: int
    model_digest: str
    key: list[str]
    required: list[str]
    inputs: dict[str, int] = {}  # the version of each input that it was built from
    is_published: bool = True


class Release(BaseModel):
    product: str
    number: int
    version: str
    released_at: dt.datetime
    tables: dict[str, ReleasedTable]
    replay: str | None = None  # whose approval or rollback made it

    @property
    def id(self) -> str:
        return f"{self.product}-{self.number}"

    @property
    def published(self) -> dict[str, ReleasedTable]:
        """Without the product's private steps."""
        return {name: table for name, table in self.tables.items() if table.is_published}

    def is_of(self, product: Product) -> bool:
        """Whether it has the product's present version and tables."""
        listed = {name: table.is_published for name, table in self.tables.items()}
        wanted = {model.name: model.contract.publish for model in product.tables}
        return self.version == product.contract.version and listed == wanted

    @property
    def entry(self) -> Entry:
        return Entry(kind=KIND, subject=self.product, detail={"id": self.id, **self.model_dump(mode="json")})

    def repeated_with(self, tables: Mapping[str, Table]) -> "Release":
        """The next release, when these tables have lost rows in place. Its code and inputs are still this one's."""
        release = self.model_copy(deep=True)
        release.number, release.released_at, release.replay = self.number + 1, dt.datetime.now(dt.UTC), None
        for name, released in release.tables.items():
            if name in tables and (snapshot_id := tables[name].snapshot_id):
                released.snapshot_id, released.rows = snapshot_id, tables[name].rows
        return release


class Certification(BaseModel):
    """These days are signed off as this release has them."""

    release: str
    days: tuple[dt.date, dt.date] | None = None  # the first and the last, of tables that have no regions
    regions: dict[str, tuple[dt.date, dt.date]] = {}

    def span(self, region: str | None) -> tuple[dt.date, dt.date] | None:
        return self.days if region is None else self.regions.get(region)

    def covers(self, day: Day) -> bool:
        span, date = self.span(region_of(day)), date_of(day)
        return bool(span and date and span[0] <= date <= span[1])

    def extend(self, region: str | None, dates: Collection[dt.date]) -> None:
        known = [*dates, *(self.span(region) or ())]
        if region is None:
            self.days = min(known), max(known)
        else:
            self.regions[region] = min(known), max(known)


def restates_nothing(table: str, day: Day) -> bool:
    return False


def latest(lake: Lake) -> dict[str, Release]:
    """Each product's current release."""
    return {product: Release(**entry.detail) for product, entry in ledger.latest(lake, KIND).items()}


def current(lake: Lake, products: Collection[str]) -> list[Release]:
    return [release for product, release in sorted(latest(lake).items()) if product in products]


def history(lake: Lake) -> list[Release]:
    return [Release(**entry.detail) for entry in ledger.entries(lake, KIND)]


def certifications(lake: Lake) -> dict[str, Certification]:
    return {product: Certification(**entry.detail) for product, entry in ledger.latest(lake, CERTIFICATION).items()}


def next_id(product: Product, previous: Release | None) -> str:
    return f"{product.name}-{previous.number + 1 if previous else 1}"


def describe(product: Product, previous: Release | None, tables: Mapping[str, Table]) -> Release:
    """The release that follows `previous`, of the tables in these states."""
    released = {}
    for model in product.tables:
        table = tables[model.name]
        assert table.snapshot_id is not None, "every table of a product is built before its first release"
        released[model.name] = ReleasedTable(
            uuid=table.uuid,
            snapshot_id=table.snapshot_id,
            rows=table.rows,
            model_digest=(table.progress().model_extra or {}).get("model", model.recipe.digest),
            key=list(model.spec.key),
            required=[column.name for column in model.spec.columns if column.required],
            inputs={name: mark.version for name, mark in table.progress().inputs.items()},
            is_published=model.contract.publish,
        )
    number, now = previous.number + 1 if previous else 1, dt.datetime.now(dt.UTC)
    return Release(
        product=product.name, number=number, version=product.contract.version, released_at=now, tables=released
    )


def entries_of_reissue(lake: Lake, release: Release, actor: str | None) -> list[Entry]:
    """For a release that comes by a decision and not by new data. The days that were certified stay so."""
    entries = [release.entry]
    if certified := certifications(lake).get(release.product):
        detail = certified.model_copy(update={"release": release.id}).model_dump(mode="json")
        entries.append(Entry(kind=CERTIFICATION, subject=release.product, detail=detail, actor=actor))
    return entries


def open_table(lake: Lake, release: Release, name: str) -> Table | None:
    """A table as that release published it, or None if its snapshot is no longer kept."""
    released, stored = release.tables[name], lake.load(name)
    snapshot = stored.snapshot_by_id(released.snapshot_id) if stored else None
    if stored is None or snapshot is None:
        return None
    return Table.as_stored(TableSpec(name, "gold", (), "", key=tuple(released.key)), stored, snapshot)


def by_table(published: Sequence[Release], *, with_private: bool = False) -> dict[str, Release]:
    """Where a table has moved to another product, the later release is the one that counts."""
    in_time = sorted(published, key=lambda release: release.released_at)
    latest_of = {name: release for release in in_time for name in release.tables}
    return {name: release for name, release in latest_of.items() if with_private or name in release.published}


def views(lake: Lake, published: Sequence[Release], *, with_private: bool = False) -> dict[str, View]:
    shown = by_table(published, with_private=with_private)
    return {name: table.view for name, release in shown.items() if (table := open_table(lake, release, name))}
