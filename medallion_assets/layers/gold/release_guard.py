"""Holding a data product's contract to what its last release promised."""

from medallion_assets.contract.compatibility import Promise, PromisedColumn, PromisedTable, compare, is_major_bump
from medallion_assets.contract.fields import is_reserved
from medallion_assets.contract.model_tables import ModelTable, Product
from medallion_assets.contract.spec import TableSpec
from medallion_assets.lake import catalog_checks, releases
from medallion_assets.lake.lake import Lake
from medallion_assets.lake.releases import Release
from medallion_assets.lake.table import Table
from medallion_assets.runtime.blame import blaming
from medallion_resources.errors import ContractError


class BrokenPromiseError(ContractError):
    def __init__(self, message: str, table: str) -> None:
        super().__init__(message)
        self.table = table  # the first that is at fault


def check_fit(lake: Lake, product: Product) -> None:
    """Raises unless the product keeps its promises, and each table can change in place or anew."""
    refuse_breaking_changes(lake, product)
    refuse_moved_tables(lake, product)
    for model in product.tables:
        if stored := lake.load(model.name):
            with blaming(model.name):
                catalog_checks.require_latest(lake.warehouse, stored)
            starts_anew(lake, product, model)


def refuse_breaking_changes(lake: Lake, product: Product, previous: Release | None = None) -> None:
    """Against `previous`, or else the last release."""
    previous = previous or predecessor(lake, product)
    if previous is None:
        return
    for comparison in compare([released_promise(lake, previous)], [product_promise(product)]):
        if comparison.goes_down:
            message = f"Release {previous.id} has the version {previous.version}. {comparison.fix}"
            raise BrokenPromiseError(message, product.tables[0].name)
        if comparison.refused:
            broken = "; ".join(f"in {each.table}, {each.what}" for each in comparison.changes if each.breaking)
            raise BrokenPromiseError(
                f"The contract breaks what release {previous.id} (version {previous.version}) promised, "
                f"with no new major version: {broken}. {comparison.fix}",
                next(each.table for each in comparison.changes if each.breaking),
            )


def refuse_moved_tables(lake: Lake, product: Product) -> None:
    """Days are certified by product, so in another one a table's would change with no review."""
    if moved := moved_tables(lake, product):
        name, origin = next(iter(moved.items()))
        with blaming(name):
            raise ContractError(
                f"{name} has days that were certified in the product {origin}. Put it back there; or move "
                f"it with `medallion replay start {name}`, which opens those days until they are certified again."
            )


def moved_tables(lake: Lake, product: Product) -> dict[str, str]:
    """Its tables with days that were last published by another product, a certified one; and which that was."""
    if not (certified := releases.certifications(lake).keys() - {product.name}):
        return {}
    latest, names = releases.latest(lake), [model.name for model in product.tables]
    has_all = product.name in latest and latest[product.name].tables.keys() >= set(names)
    in_time = sorted(latest.values() if has_all else releases.history(lake), key=lambda release: release.released_at)
    last_in = {name: release.product for release in in_time for name in release.tables}
    moved = [model for model in product.tables if last_in.get(model.name) in certified]
    return {model.name: last_in[model.name] for model in moved if model.spec.partition or _had_days(lake, model.name)}


def _had_days(lake: Lake, name: str) -> bool:
    stored = lake.load(name)
    return stored is not None and any(spec.fields for spec in stored.specs().values())


def predecessor(lake: Lake, product: Product) -> Release | None:
    """The product's last release; for one that has none, the last release of nothing but its tables."""
    latest = releases.latest(lake)
    names = {model.name for model in product.tables}
    others = [release for release in latest.values() if release.tables.keys() <= names]
    return latest.get(product.name) or max(others, key=lambda release: release.released_at, default=None)


def product_promise(product: Product) -> Promise:
    tables = {}
    for model in product.published:
        required = [c.name for c in model.spec.columns if c.required]
        tables[model.name] = _promised(model.spec, required)
    return Promise(f"data-products/{product.name}", product.contract.version, tables)


def released_promise(lake: Lake, release: Release) -> Promise:
    tables = {}
    for name, released in release.published.items():
        table = releases.open_table(lake, release, name)
        columns = _promised(table.spec, released.required).columns if table else {}
        tables[name] = PromisedTable(tuple(released.key), columns)
    return Promise(f"data-products/{release.product}", release.version, tables)


def _promised(spec: TableSpec, required: list[str]) -> PromisedTable:
    columns = {
        column.name: PromisedColumn(column.type, column.name in required, column.renamed_from)
        for column in spec.columns
        if not is_reserved(column.name)
    }
    return PromisedTable(spec.key, columns)


def certification_of(lake: Lake, product: Product, table: Table) -> releases.Certification | None:
    """None for a table that is new to the product, since nobody has signed off any row of it. One may come back."""
    name, certification = table.spec.name, releases.certifications(lake).get(product.name)
    if certification is None or name in releases.latest(lake)[product.name].tables:
        return certification
    earlier = [each.tables.get(name) for each in releases.history(lake) if each.product == product.name]
    return certification if any(each and each.uuid == table.uuid for each in earlier) else None


def is_lost_while_certified(lake: Lake, product: Product, table: Table) -> bool:
    return bool(table.spec.partition and not table.snapshot and certification_of(lake, product, table))


def starts_anew(lake: Lake, product: Product, model: ModelTable) -> bool:
    """A new major version may change anything, as Gold is only derived; but certified days change by replay alone."""
    error = lake.table(model.spec).rebuild_needed
    if error is None:
        return False
    previous = releases.latest(lake).get(product.name)
    is_certified = product.name in releases.certifications(lake)
    with blaming(model.name):
        if previous and model.name not in previous.published:
            if is_certified and (model.spec.partition or _had_days(lake, model.name)):
                raise error
        elif is_certified or (previous and not is_major_bump(previous.version, product.contract.version)):
            raise error
    return True
