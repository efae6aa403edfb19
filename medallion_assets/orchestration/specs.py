"""A table's asset spec and check specs, from its contract."""

import datetime as dt
import re
from collections.abc import Collection
from pathlib import Path

import dagster as dg

from medallion_assets.contract.project import Project
from medallion_assets.contract.spec import TableSpec
from medallion_assets.contract.table import Owned

_MIN_FRESHNESS = dt.timedelta(minutes=1)  # Dagster takes no less
_KINDS = {"bronze": "bronze", "silver": "silver", "gold": "gold"}


def asset_key(table: str) -> dg.AssetKey:
    return dg.AssetKey(table.split("."))


def daily_partitions(project: Project) -> dg.DailyPartitionsDefinition:
    first = min(project.settings.first_day, dt.datetime.now(dt.UTC).date())
    return dg.DailyPartitionsDefinition(start_date=first.isoformat(), end_offset=1)


def asset_spec(
    project: Project, table: TableSpec, reads: Collection[str], partitions: dg.DailyPartitionsDefinition
) -> dg.AssetSpec:
    owned, contract_file = _contract_of(project, table)
    limit = table.fresh_within
    return dg.AssetSpec(
        asset_key(table.name),
        deps=[asset_key(name) for name in sorted(reads)],
        description=table.description,
        group_name=table.layer,
        owners=[_owner(owned.owner)],
        kinds={"iceberg", *filter(None, [_KINDS.get(table.layer)])},
        partitions_def=partitions,
        skippable=True,
        freshness_policy=dg.FreshnessPolicy.time_window(fail_window=max(limit, _MIN_FRESHNESS)) if limit else None,
        metadata={
            "dagster/table_name": table.name,
            "dagster/column_schema": column_schema(table),
            "contract": project.label(contract_file),
        },
    )


def check_specs(table: TableSpec, partitions: dg.DailyPartitionsDefinition) -> list[dg.AssetCheckSpec]:
    return [
        dg.AssetCheckSpec(
            check.name,
            asset=asset_key(table.name),
            description=check.description,
            blocking=check.blocking,
            partitions_def=partitions,
        )
        for check in table.checks
    ]


def column_schema(table: TableSpec) -> dg.TableSchema:
    return dg.TableSchema(
        [
            dg.TableColumn(
                column.name,
                str(column.type),
                column.description,
                dg.TableColumnConstraints(nullable=not column.required, unique=table.key == (column.name,)),
            )
            for column in table.columns
        ]
    )


def _contract_of(project: Project, table: TableSpec) -> tuple[Owned, Path]:
    if source := project.source_of.get(table.name):
        return source.contract, source.path
    model = project.models[table.name]
    return model.owned, model.path


def _owner(owner: str) -> str:
    """Dagster takes an email address or a team."""
    if re.fullmatch(r"[\w.%+-]+@[\w.-]+\.[A-Za-z]{2,7}", owner, re.ASCII):
        return owner
    return f"team:{owner.removeprefix('team:')}"
