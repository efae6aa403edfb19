"""The project's optional medallion.yaml."""

import datetime as dt

from medallion_assets.contract.automation_settings import AutomationSettings
from medallion_assets.contract.kafka_settings import KafkaSettings
from medallion_assets.contract.storage_settings import StorageSettings
from medallion_assets.contract.yaml_file import read_yaml
from medallion_resources.paths import ProjectPaths


class Settings(StorageSettings):
    first_day: dt.date = dt.date(2020, 1, 1)
    """The first partition that Dagster shows. Rows of earlier days are kept all the same."""
    kafka: KafkaSettings | None = None
    automation: AutomationSettings = AutomationSettings()


def read_settings(paths: ProjectPaths) -> Settings:
    return read_yaml(paths.settings, Settings, paths.settings.name) if paths.settings.exists() else Settings()
