"""Each table's state, from metadata alone."""

import datetime as dt
from dataclasses import dataclass, field

from medallion_assets.contract.source_tables import Source
from medallion_assets.contract.spec import TableSpec
from medallion_assets.lake import audit_log, releases
from medallion_assets.lake.audit_log import Finding
from medallion_assets.lake.table import Table
from medallion_assets.layers.bronze.files import LandingFiles
from medallion_assets.layers.bronze.progress import BronzeProgress
from medallion_assets.layers.derived.build import ModelProgress
from medallion_assets.layers.workspace import Workspace


@dataclass
class TableStatus:
    table: str
    layer: str
    rows: int
    last_update: dt.datetime | None
    snapshot_id: int | None
    pending: int = 0
    pending_unit: str = ""
    quarantined: int | None = None
    failing_checks: list[Finding] = field(default_factory=list)
    error: str | None = None
    release: str | None = None


def lake_status(workspace: Workspace) -> list[TableStatus]:
    project, lake = workspace.project, workspace.lake
    tables = {name: lake.table(spec) for name, spec in project.tables.items()}
    released = {name: release.id for release in releases.latest(lake).values() for name in release.tables}
    statuses = []
    for name, table in tables.items():
        log = audit_log.read(lake, name)
        status = TableStatus(name, table.spec.layer, table.rows, table.progress().changed_at, table.snapshot_id)
        status.failing_checks, status.error, status.release = log.findings, log.error, released.get(name)
        status.pending, status.pending_unit = _pending(workspace, table.spec, tables)
        if (source := project.source_of.get(name)) and name == source.name:
            status.quarantined = tables[source.quarantine.name].rows
        statuses.append(status)
    return statuses


def _pending(workspace: Workspace, spec: TableSpec, tables: dict[str, Table]) -> tuple[int, str]:
    if model := workspace.project.models.get(spec.name):
        built = tables[spec.name].progress_as(ModelProgress)
        inputs = {read.table for read in model.contract.inputs.values()}
        return sum(
            built.inputs.get(name) != tables[name].mark for name in inputs if tables[name].progress().version
        ), "inputs"
    source: Source = workspace.project.source_of[spec.name]
    bronze = tables[source.bronze.name]
    if spec.layer == "bronze":
        return len(LandingFiles(workspace, source, bronze.progress_as(BronzeProgress)).pending()), "files"
    mark = tables[source.name].progress().inputs.get(source.bronze.name)
    read = mark.batch if mark else 0
    is_behind = spec.name == source.name and bronze.progress_as(BronzeProgress).batch > read
    return bronze.view.between("_batch", read + 1, None).rows if is_behind else 0, "records"
