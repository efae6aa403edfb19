"""The catalog in the lake's own SQLite file. A run loads and commits each table many times, so those are made cheap."""

from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.exceptions import NoSuchTableError
from pyiceberg.io import FileIO
from pyiceberg.table import StagedTable, Table
from pyiceberg.table.locations import load_location_provider
from pyiceberg.table.update import TableRequirement, TableUpdate, update_table_metadata
from pyiceberg.typedef import Identifier

from medallion_resources.table_metadata import read_metadata, remember_metadata

_METADATA_FILE = (
    "select metadata_location from iceberg_tables where catalog_name = ? and table_namespace = ? and table_name = ?"
)


class EmbeddedCatalog(SqlCatalog):
    def __init__(self, name: str, uri: str, warehouse: str, io: FileIO) -> None:
        super().__init__(name, uri=uri, warehouse=warehouse, **io.properties)
        self._io = io

    def load_table(self, identifier: str | Identifier) -> Table:
        name = self.identifier_to_tuple(identifier)
        with self.engine.connect() as connection:
            location = connection.exec_driver_sql(_METADATA_FILE, (self.name, ".".join(name[:-1]), name[-1])).scalar()
        if not location:
            raise NoSuchTableError(f"Table does not exist: {'.'.join(name)}")
        return Table(name, read_metadata(self._io, location), location, self._io, self)

    def _update_and_stage_table(
        self,
        current_table: Table | None,
        table_identifier: Identifier,
        requirements: tuple[TableRequirement, ...],
        updates: tuple[TableUpdate, ...],
    ) -> StagedTable:
        """pyiceberg makes a deep copy of the new metadata. Validating it is quicker, and spares parsing its file."""
        if current_table is None:
            return super()._update_and_stage_table(current_table, table_identifier, requirements, updates)
        for requirement in requirements:
            requirement.validate(current_table.metadata)
        last = current_table.metadata_location
        metadata = update_table_metadata(
            current_table.metadata, updates, enforce_validation=True, metadata_location=last
        )
        remember_metadata(metadata)
        locations = load_location_provider(metadata.location, metadata.properties)
        location = locations.new_table_metadata_file_location(self._parse_metadata_version(last) + 1)
        return StagedTable(table_identifier, metadata, location, self._io, self)
