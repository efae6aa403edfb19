"""The outside world as Dagster resources. They hold no secret."""

from pathlib import Path
from typing import Self

from dagster import ConfigurableResource
from pydantic import PrivateAttr

from medallion_resources.cluster import Cluster
from medallion_resources.iceberg import CATALOG_NAME, Warehouse
from medallion_resources.kafka import Kafka
from medallion_resources.landing import Landing
from medallion_resources.locations import landing_at
from medallion_resources.s3 import S3
from medallion_resources.timeouts import TIMEOUT_SECONDS


class IcebergResource(ConfigurableResource[Warehouse]):
    """The Iceberg catalog and warehouse."""

    folder: str
    url: str | None = None
    catalog_name: str = CATALOG_NAME
    catalog_properties: str | None = None
    timeout_seconds: float = TIMEOUT_SECONDS
    _opened: dict[S3, Warehouse] = PrivateAttr(default_factory=dict)

    @classmethod
    def of(cls, warehouse: Warehouse) -> Self:
        if (service := warehouse.service) is None:
            return cls(folder=str(warehouse.folder), url=warehouse.url)
        return cls(
            folder=str(warehouse.folder),
            url=warehouse.url,
            catalog_name=service.name,
            catalog_properties=service.properties,
            timeout_seconds=service.timeout_seconds,
        )

    def warehouse(self, s3: S3) -> Warehouse:
        """The steps of a run share one, and so connect to its catalog once."""
        if s3 not in self._opened:
            self._opened[s3] = self._warehouse(s3)
        return self._opened[s3]

    def _warehouse(self, s3: S3) -> Warehouse:
        if self.catalog_properties is None:
            return Warehouse(Path(self.folder), self.url, s3)
        from medallion_resources.catalogs import CatalogService

        service = CatalogService(self.catalog_name, self.catalog_properties, self.timeout_seconds)
        return Warehouse(Path(self.folder), self.url, s3, service)


class KafkaResource(ConfigurableResource[Kafka]):
    """The Kafka cluster and its Schema Registry. Credentials come from the environment, so Dagster never holds them."""

    brokers: str | None = None
    schema_registry: str | None = None
    group: str = Kafka.group
    timeout_seconds: float = Kafka.timeout_seconds

    def client(self) -> Kafka | None:
        """None if the project names no brokers."""
        return Kafka(self.brokers, self.schema_registry, self.group, self.timeout_seconds) if self.brokers else None


class ClusterResource(ConfigurableResource[Cluster]):
    """The Dask scheduler whose workers run the steps' tasks. With no address, they run in the step's own process."""

    address: str | None = None

    def cluster(self) -> Cluster | None:
        return Cluster(self.address) if self.address else None


class LandingResource(ConfigurableResource[Landing]):
    """The folder or prefix that files arrive in."""

    place: str

    def landing(self, s3: S3) -> Landing:
        return landing_at(self.place, s3)
