"""The `kafka` section of medallion.yaml. Credentials come from the environment, never from here."""

import datetime as dt
import re
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from medallion_assets.contract.fields import Names, Section, Timeout


def _addresses(entries: list[str]) -> list[str]:
    addresses = [address.strip() for entry in entries for address in entry.split(",")]
    if not addresses or not all(re.fullmatch(r"([\w.-]+|\[[0-9A-Fa-f:.]+\]):[0-9]{1,5}", each) for each in addresses):
        raise ValueError("write each broker as host:port, with no scheme or credentials")
    return addresses


def _registry_url(url: str) -> str:
    if "@" in url:
        raise ValueError(
            "keep credentials out of the address; set MEDALLION_SCHEMA_REGISTRY_USERNAME and "
            "MEDALLION_SCHEMA_REGISTRY_PASSWORD in the environment"
        )
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.query or parts.fragment:
        raise ValueError("write it as http://host:port or https://host:port")
    return url.rstrip("/")


class KafkaSettings(Section):
    brokers: Annotated[Names, AfterValidator(_addresses)]
    """Where to find the cluster, as host:port."""
    schema_registry: Annotated[str, AfterValidator(_registry_url)] | None = None
    """The Schema Registry's URL, for Confluent-framed messages."""
    group: str = Field("medallion", min_length=1)
    """The consumer group that mirrors Bronze's offsets, for lag tools. It is never read."""
    timeout: Timeout = dt.timedelta(seconds=10)
    """How long to wait for a broker or the registry to answer."""

    @property
    def client_options(self) -> dict[str, Any]:
        return {
            "brokers": ",".join(self.brokers),
            "schema_registry": self.schema_registry,
            "group": self.group,
            "timeout_seconds": self.timeout.total_seconds(),
        }
