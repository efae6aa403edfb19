"""A project as Dagster definitions."""

import warnings

import dagster as dg
from dagster_duckdb import DuckDBResource

from medallion_assets.contract.project import Project
from medallion_assets.operations.steps import steps_of
from medallion_assets.orchestration import assets
from medallion_assets.orchestration.specs import daily_partitions
from medallion_resources import duck
from medallion_resources.dagster_resources import IcebergResource, LandingResource

RUN_JOB = "medallion_run"


def build_definitions(project: Project, watcher: assets.Watcher | None = None) -> dg.Definitions:
    # Checks with partitions are a preview feature, and the version of Dagster is pinned.
    warnings.filterwarnings("ignore", category=dg.PreviewWarning, message=".*partitions_def.*")
    partitions = daily_partitions(project)
    tables = [
        assets.step_assets(project, step, place, partitions, watcher) for place, step in enumerate(steps_of(project))
    ]
    run = dg.define_asset_job(
        RUN_JOB,
        tables,
        description="Bring every table up to date.",
        run_tags={assets.CATCH_UP_TAG: "true"},
        executor_def=dg.in_process_executor,
    )
    return dg.Definitions(
        assets=tables,
        jobs=[run],
        resources={
            assets.ICEBERG: IcebergResource(folder=str(project.paths.lake)),
            assets.LANDING: LandingResource(folder=str(project.paths.landing)),
            assets.DUCKDB: DuckDBResource(database=":memory:", connection_config=duck.OFFLINE),
        },
    )
