"""The definitions that build tables. The command line loads no others, which spares it their imports."""

import warnings

import dagster as dg

from medallion_assets.contract.project import Project
from medallion_assets.orchestration.assets import Watcher, step_assets
from medallion_assets.orchestration.calendars import calendars
from medallion_assets.orchestration.consumers import consumer_specs
from medallion_assets.orchestration.freshness import freshness_checks
from medallion_assets.orchestration.jobs import lakehouse_jobs
from medallion_assets.orchestration.named_jobs import named_jobs
from medallion_assets.orchestration.resources import lakehouse_resources


def table_definitions(project: Project, watcher: Watcher | None = None) -> dg.Definitions:
    # Checks with partitions are a preview feature, and the version of Dagster is pinned.
    warnings.filterwarnings("ignore", category=dg.PreviewWarning, message=".*partitions_def.*")
    groups = calendars(project)
    return dg.Definitions(
        assets=[
            *(
                step_assets(project, step, place, calendar, watcher)
                for calendar in groups
                for place, step in enumerate(calendar.steps)
            ),
            *consumer_specs(project),
        ],
        asset_checks=[freshness_checks(project)],
        jobs=list(lakehouse_jobs(project, groups, named_jobs(project, groups)).values()),
        resources=lakehouse_resources(project),
    )
