"""The outside world as Dagster resources. Only this module of the package imports Dagster."""

from pathlib import Path

from dagster import ConfigurableResource

from medallion_resources.iceberg import Warehouse
from medallion_resources.kafka import Kafka
from medallion_resources.landing import Landing


class IcebergResource(ConfigurableResource[Warehouse]):
    """The Iceberg catalog and warehouse."""

    folder: str

    def warehouse(self) -> Warehouse:
        return Warehouse(Path(self.folder))


class KafkaResource(ConfigurableResource[Kafka]):
    """The Kafka cluster and its Schema Registry. Credentials come from the environment, so Dagster never holds them."""

    brokers: str | None = None
    schema_registry: str | None = None
    group: str = Kafka.group
    timeout_seconds: float = Kafka.timeout_seconds

    def client(self) -> Kafka | None:
        """None if the project names no brokers."""
        return Kafka(self.brokers, self.schema_registry, self.group, self.timeout_seconds) if self.brokers else None


class LandingResource(ConfigurableResource[Landing]):
    """The folder that files arrive in."""

    folder: str

    def landing(self) -> Landing:
        return Landing(Path(self.folder))
