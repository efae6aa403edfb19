"""The Iceberg catalog and the warehouse folder."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from pyiceberg.catalog import Catalog
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import PyArrowFileIO

from medallion_resources.locks import FileLocks, Locks
from medallion_resources.store import LocalStore, Store

CATALOG_NAME = "medallion"


@dataclass(frozen=True)
class Warehouse:
    """Nothing is written until the catalog is first used."""

    folder: Path

    @property
    def exists(self) -> bool:
        return (self.folder / "catalog.db").exists()

    @property
    def location(self) -> str:
        return self.store.location

    @cached_property
    def store(self) -> Store:
        return LocalStore(self.folder)

    @cached_property
    def locks(self) -> Locks:
        return FileLocks(self.folder / "locks")

    @cached_property
    def io(self) -> FileIO:
        return PyArrowFileIO()

    @cached_property
    def catalog(self) -> Catalog:
        uri = f"sqlite:///{quote(str(self.folder / 'catalog.db'))}?timeout=60"
        # Two first runs would both create the catalog's own tables.
        with self.locks.hold("catalog"):
            return SqlCatalog(CATALOG_NAME, uri=uri, warehouse=self.location)


def readable(location: str) -> str:
    """A location as Polars and DuckDB take it."""
    return location.removeprefix("file://")
