"""A project's tables."""

import contextlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from pyiceberg.exceptions import NamespaceAlreadyExistsError, NoSuchTableError
from pyiceberg.table import Table as IcebergTable

from medallion_assets.contract.code import Recipe
from medallion_assets.contract.iceberg_schema import iceberg_schema, partition_spec, table_properties
from medallion_assets.contract.spec import TableSpec
from medallion_assets.lake.table import Table
from medallion_resources.errors import MedallionError
from medallion_resources.iceberg import Warehouse
from medallion_resources.lake_format import check_format, record_format
from medallion_resources.local_files import write_atomically
from medallion_resources.locks import exclusive

_PREFIX = {"quarantine": "silver"}


@dataclass(frozen=True)
class Lake:
    warehouse: Warehouse
    say: Callable[[str], None] = lambda _: None  # told about long work and waits

    def __post_init__(self) -> None:
        check_format(self.folder)

    @property
    def folder(self) -> Path:
        return self.warehouse.folder

    def lock(self, name: str) -> AbstractContextManager[None]:
        return exclusive(self.folder / "locks", name, self.say)

    def load(self, name: str) -> IcebergTable | None:
        if not self.warehouse.exists:
            return None
        try:
            return self.warehouse.catalog.load_table(name)
        except NoSuchTableError:
            return None
        except FileNotFoundError:
            raise MedallionError(
                f"The catalog lists {name}, but its metadata file is gone. If the project was moved, move it back; "
                "otherwise restore the lake from a backup."
            ) from None

    def table(self, spec: TableSpec) -> Table:
        """For reading."""
        return Table(spec, self.load(spec.name), self.warehouse.io)

    @contextlib.contextmanager
    def writing(self, spec: TableSpec) -> Iterator[Table]:
        """For the holder of the table's lock. Creates the table, and leaves no uncommitted file behind."""
        stored = self.load(spec.name) or self._create(spec)
        self.require_own(stored)
        table = Table(spec, stored, self.warehouse.io)
        try:
            yield table
        finally:
            table.discard()

    def require_own(self, stored: IcebergTable) -> None:
        if not stored.location().startswith(f"{self.warehouse.location}/"):
            raise MedallionError(
                f"{'.'.join(stored.name())} is stored at {stored.location()}, outside this project's "
                "lake, so the project "
                "was moved or copied. Run it from its first place, or delete the copy's lake/ folder to start anew."
            )

    def keep_recipe(self, recipe: Recipe) -> None:
        if not (path := self._recipe_file(recipe.digest)).exists():
            write_atomically(path, recipe.text)

    def recipe(self, digest: str) -> Recipe | None:
        """The text behind a digest, if it is there and unchanged."""
        path = self._recipe_file(digest)
        found = Recipe(path.read_bytes().decode(errors="replace")) if digest.isalnum() and path.exists() else None
        return found if found and found.digest == digest else None

    def _recipe_file(self, digest: str) -> Path:
        return self.folder / "code" / f"{digest}.json"

    def _create(self, spec: TableSpec) -> IcebergTable:
        catalog, schema = self.warehouse.catalog, iceberg_schema(spec)
        with self.lock("catalog"):
            record_format(self.folder)
            with contextlib.suppress(NamespaceAlreadyExistsError):
                catalog.create_namespace(spec.namespace)
        location = f"{self.warehouse.location}/{_PREFIX.get(spec.layer, spec.layer)}/{spec.namespace}/{spec.short_name}"
        return catalog.create_table(
            spec.name, schema, location, partition_spec(spec, schema), properties=table_properties(spec)
        )
