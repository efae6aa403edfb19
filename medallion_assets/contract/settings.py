"""The project's optional medallion.yaml."""

import datetime as dt

from medallion_assets.contract.automation_settings import AutomationSettings
from medallion_assets.contract.fields import Section
from medallion_assets.contract.kafka_settings import KafkaSettings


class Settings(Section):
    first_day: dt.date = dt.date(2020, 1, 1)
    """The first partition that Dagster shows. Rows of earlier days are kept all the same."""
    kafka: KafkaSettings | None = None
    automation: AutomationSettings = AutomationSettings()
