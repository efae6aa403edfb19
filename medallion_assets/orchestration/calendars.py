"""Dagster's partitions: days, or regions by days. A job holds one kind, so connected tables share theirs."""

import datetime as dt
from dataclasses import dataclass
from functools import cached_property

import dagster as dg

from medallion_assets.contract.days import day_in, day_text
from medallion_assets.contract.project import Project
from medallion_assets.layers.steps import Step, steps_of
from medallion_assets.operations.step_groups import StepGroup, step_groups


def today() -> dt.date:
    return dt.datetime.now(dt.UTC).date()


@dataclass(frozen=True)
class Calendar:
    first: dt.date
    regions: tuple[str, ...]
    steps: tuple[Step, ...]

    @cached_property
    def partitions(self) -> dg.PartitionsDefinition:
        # East of Greenwich, a region's day begins before UTC's.
        days = dg.DailyPartitionsDefinition(start_date=self.first.isoformat(), end_offset=2 if self.regions else 1)
        regions = dg.StaticPartitionsDefinition(list(self.regions))
        return dg.MultiPartitionsDefinition({"date": days, "region": regions}) if self.regions else days

    @cached_property
    def tables(self) -> set[str]:
        return {spec.name for step in self.steps for spec in step.tables}

    def name(self, of_job: str) -> str:
        return f"{of_job}_regions" if self.regions else of_job

    def key(self, date: dt.date | None = None, region: str | None = None) -> str:
        """By default today's, in the first region: a run for it takes in all that is new, wherever it belongs."""
        return day_text(day_in(date or today(), (region or self.regions[0]) if self.regions else None))


def calendars(project: Project) -> list[Calendar]:
    return [calendar_of(project, group) for group in step_groups(project, steps_of(project))]


def calendar_of(project: Project, group: StepGroup) -> Calendar:
    return Calendar(min(project.settings.first_day, today()), group.regions, group.steps)
