"""How to reach a Kafka cluster. Nothing connects, and no client library loads, until it is used."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

from medallion_resources.errors import UsageError

if TYPE_CHECKING:
    from medallion_resources.kafka_connection import Connection
    from medallion_resources.schema_registry import SchemaRegistry

# MEDALLION_KAFKA_SASL_USERNAME sets librdkafka's sasl.username, and so on.
VARIABLE_PREFIX = "MEDALLION_KAFKA_"


@dataclass(frozen=True)
class Kafka:
    brokers: str
    schema_registry: str | None = None
    group: str = "medallion"
    timeout_seconds: float = 10

    def connect(self) -> "Connection":
        from medallion_resources.kafka_connection import Connection

        return Connection({"bootstrap.servers": self.brokers} | _from_environment(), self.group, self.timeout_seconds)

    def registry(self) -> "SchemaRegistry | None":
        if self.schema_registry is None:
            return None
        from medallion_resources.schema_registry import SchemaRegistry

        return SchemaRegistry(self.schema_registry, self.timeout_seconds)


def _from_environment() -> dict[str, str]:
    properties = {
        name.removeprefix(VARIABLE_PREFIX).lower().replace("_", "."): value
        for name, value in os.environ.items()
        if name.startswith(VARIABLE_PREFIX) and value
    }
    # librdkafka would pass over these settings, and connect in the clear.
    protocol = properties.get("security.protocol", "").upper()
    for part, choices in (("SASL", "SASL_SSL or SASL_PLAINTEXT"), ("SSL", "SSL or SASL_SSL")):
        if part not in protocol and any(name.startswith(f"{part.lower()}.") for name in properties):
            raise UsageError(
                f"{VARIABLE_PREFIX}{part}_* settings would have no effect. "
                f"Set {VARIABLE_PREFIX}SECURITY_PROTOCOL to {choices}, or unset them."
            )
    return properties
