"""The catalogue for analysts, from contracts and the lake's metadata.

It is passed around, so it takes only names, descriptions, counts and days. Rows, keys, the texts of findings and
errors, and the text of models and rules may all hold values, and are left out.
"""

import datetime as dt
from dataclasses import dataclass

from medallion_assets.lake import releases
from medallion_assets.operations.catalog.lineage import Node, lineage_of
from medallion_assets.operations.catalog.tables import GoldTable, ProductReader
from medallion_assets.operations.status import lake_status
from medallion_assets.runtime.workspace import Workspace

DEFAULT_FILE = "catalog.html"


@dataclass(frozen=True)
class ProductEntry:
    name: str
    owner: str
    description: str | None
    tables: list[GoldTable]


@dataclass(frozen=True)
class Catalog:
    project: str
    made_at: dt.datetime
    products: list[ProductEntry]
    lineage: dict[str, Node]

    @property
    def tables(self) -> list[GoldTable]:
        return [table for product in self.products for table in product.tables]


def read_catalog(workspace: Workspace) -> Catalog:
    project, now = workspace.project, dt.datetime.now(dt.UTC)
    statuses = {status.table: status for status in lake_status(workspace)}
    latest = releases.latest(workspace.lake)
    certifications = releases.certifications(workspace.lake)
    products = []
    for product in sorted(project.products, key=lambda product: product.name):
        reader = ProductReader(workspace, product, statuses, latest.get(product.name), certifications.get(product.name))
        models = sorted(product.published, key=lambda model: model.name.lower())
        tables = [reader.table(model, now.date()) for model in models]
        if tables:
            products.append(ProductEntry(product.name, product.contract.owner, product.contract.description, tables))
    published = [table.name for product in products for table in product.tables]
    return Catalog(project.paths.root.name, now, products, lineage_of(project, published, statuses))
