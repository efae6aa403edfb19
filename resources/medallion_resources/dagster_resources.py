"""The outside world as Dagster resources. Only this module of the package imports Dagster."""

from pathlib import Path

from dagster import ConfigurableResource

from medallion_resources.iceberg import Warehouse
from medallion_resources.landing import Landing


class IcebergResource(ConfigurableResource[Warehouse]):
    """The Iceberg catalog and warehouse."""

    folder: str

    def warehouse(self) -> Warehouse:
        return Warehouse(Path(self.folder))


class LandingResource(ConfigurableResource[Landing]):
    """The folder that files arrive in."""

    folder: str

    def landing(self) -> Landing:
        return Landing(Path(self.folder))
