"""The resources that the lakehouse's steps use. Their keys cannot clash with those of users' definitions."""

import datetime as dt
from collections.abc import Callable
from typing import Any

import dagster as dg
import polars as pl
from dagster_duckdb import DuckDBResource

from medallion_assets.contract.project import Project
from medallion_assets.lake.lake import Lake
from medallion_assets.layers.workspace import Workspace
from medallion_assets.orchestration.liveness import sign_of_life
from medallion_resources import duck
from medallion_resources.dagster_resources import IcebergResource, KafkaResource, LandingResource

ICEBERG, LANDING, DUCKDB, KAFKA = "medallion_iceberg", "medallion_landing", "medallion_duckdb", "medallion_kafka"
ALIVE, TABLES = "medallion_alive", "medallion_tables"
WORKSPACE_KEYS = {ICEBERG, LANDING, DUCKDB, KAFKA, ALIVE}


def lakehouse_resources(project: Project) -> dict[str, Any]:
    kafka = project.settings.kafka
    return {
        ICEBERG: IcebergResource(folder=str(project.paths.lake)),
        LANDING: LandingResource(folder=str(project.paths.landing)),
        DUCKDB: DuckDBResource(database=":memory:", connection_config=duck.OFFLINE),
        KAFKA: KafkaResource(**kafka.client_options) if kafka else KafkaResource(),
        ALIVE: sign_of_life(project.paths),
        TABLES: _table_reader(project),
    }


def workspace_of(project: Project, resources: Any, say: Callable[[str], None] = lambda _: None) -> Workspace:
    """From the resources of a step that requires WORKSPACE_KEYS."""
    return Workspace(
        project,
        Lake(getattr(resources, ICEBERG).warehouse(), say),
        getattr(resources, LANDING).landing(),
        getattr(resources, DUCKDB).get_connection,
        kafka=getattr(resources, KAFKA).client(),
    )


class _TableReader(dg.IOManager):
    """Gives a user's asset a table as a Polars frame: the days being materialized, or else all of it."""

    def __init__(self, project: Project, iceberg: IcebergResource) -> None:
        self._project, self._iceberg = project, iceberg

    def handle_output(self, context: dg.OutputContext, obj: object) -> None:
        raise dg.Failure(f"{TABLES} only reads the lakehouse's tables. Give your asset an I/O manager of its own.")

    def load_input(self, context: dg.InputContext) -> pl.DataFrame | pl.LazyFrame:
        spec = self._project.tables[".".join(context.asset_key.path)]
        view = Lake(self._iceberg.warehouse()).table(spec).view
        if spec.partition and context.has_asset_partitions:
            days = context.asset_partition_keys
            # Asked for every partition, it gives also the rows that have no day or lie outside the range.
            if len(days) < context.asset_partitions_def.get_num_partitions():
                view = view.on_days({dt.date.fromisoformat(day) for day in days})
        rows = view.scan().select(spec.model_columns)
        return rows if context.dagster_type.typing_type is pl.LazyFrame else rows.collect()


def _table_reader(project: Project) -> dg.IOManagerDefinition:
    @dg.io_manager(required_resource_keys={ICEBERG}, description="Reads a table for an asset that lies below it.")
    def reader(context: dg.InitResourceContext) -> _TableReader:
        return _TableReader(project, getattr(context.resources, ICEBERG))

    return reader
