"""`medallion maintain`, `recover` and `erase` as jobs."""

import datetime as dt

import dagster as dg
from pydantic import Field

from medallion_assets.contract.project import Project, load_project
from medallion_assets.contract.table import Schedule
from medallion_assets.operations.erase import finish_erasures, has_work, late_rows_mark
from medallion_assets.operations.maintain import maintain
from medallion_assets.operations.recover import recover
from medallion_assets.orchestration.jobs import operation_job, reporting
from medallion_assets.orchestration.resources import workspace_of
from medallion_assets.orchestration.run_history import prune_runs
from medallion_assets.orchestration.schedules import schedule_for
from medallion_assets.runtime.workspace import Workspace

_HOURLY, _DAILY = Schedule(cron="40 * * * *"), Schedule(cron="20 2 * * *")
_FIGURES = (
    "files_before", "files_after", "bytes_before", "bytes_after", "data_files_before", "data_files_after",
    "snapshots_expired", "rows_removed", "files_deleted",
)  # fmt: skip
_LATE_ROWS_TAG = "medallion/only_late_rows"
_NIGHTLY = Schedule(cron="0 1 * * *")


class MaintainConfig(dg.Config):
    dry_run: bool = Field(False, description="Only report.")


def maintenance_definitions(project: Project) -> dg.Definitions:
    about = "Merge small files, expire snapshots, apply retain_rows, and delete what nothing refers to."

    @operation_job("medallion_maintain", about, MaintainConfig, op_name="maintain")
    @reporting(project)
    def upkeep(context: dg.OpExecutionContext) -> None:
        dry_run = context.op_config["dry_run"]
        runs = prune_runs(context.instance, project, dry_run=dry_run)
        # Folding all deletes in every hour would rewrite a whole table for a few changed rows.
        report = maintain(workspace_of(project, context.resources), dry_run=dry_run, keep_recent_deletes=True)
        for note in report.notes:
            context.log.warning(note)
        figures = {figure: report.total(figure) for figure in _FIGURES} | {"dagster_runs_deleted": runs}
        if report.problems:
            raise dg.Failure("\n".join(report.problems), dict(figures))
        context.add_output_metadata(figures)

    check = _recovery_job(project, "damage_check", "Fail if the catalog or a table's file is lost.", dry_run=True)
    # It has no schedule: a catalog that seems lost may be a wrong setting.
    repair = _recovery_job(project, "recover", "Restore a lost catalog or gold.duckdb, or adopt a moved lake.")
    when = project.settings.automation.maintenance or _HOURLY
    hourly = schedule_for("maintenance", when, upkeep, "Keeps the lake small and quick.")
    daily = schedule_for("damage_check", _DAILY, check, "Looks for lost files.")
    return dg.Definitions(jobs=[upkeep, check, repair], schedules=[hourly, daily])


def _recovery_job(project: Project, name: str, description: str, *, dry_run: bool = False) -> dg.JobDefinition:
    @operation_job(f"medallion_{name}", description, op_name=name)
    @reporting(project)
    def job(context: dg.OpExecutionContext) -> None:
        done = recover(workspace_of(project, context.resources), dry_run=dry_run)
        if done.left:
            raise dg.Failure("\n".join(done.lines))
        context.log.info("\n".join(done.lines))

    return job


def erasure_definitions(project: Project) -> dg.Definitions:
    # The job takes no configuration, which Dagster would store: requests wait in the lake.
    @operation_job("medallion_erase", "Carries out the erasure requests that wait in the lake.")
    @reporting(project)
    def erase(context: dg.OpExecutionContext) -> None:
        # A column may have been marked since the definitions were loaded.
        workspace = workspace_of(load_project(project.paths.root), context.resources)
        receipts = finish_erasures(workspace, only_late_rows=context.has_tag(_LATE_ROWS_TAG))
        for receipt in receipts:
            context.log.info(" ".join(receipt.summary))
        context.add_output_metadata({"receipts": dg.MetadataValue.json([r.model_dump(mode="json") for r in receipts])})

    def request(_: dt.date) -> dg.RunRequest | dg.SkipReason:
        return dg.RunRequest() if has_work(Workspace.of(project).lake) else dg.SkipReason("No erasure is waiting.")

    @dg.sensor(
        name="late_rows",
        job_name=erase.name,
        description="Erases stored rows that refer to an erased person's late records.",
        minimum_interval_seconds=30,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def late_rows() -> dg.RunRequest | dg.SkipReason:
        if (mark := late_rows_mark(Workspace.of(project))) is None:
            return dg.SkipReason("No row has passed to or from an erased person.")
        # Dagster launches each key once, so work that fails is left to the schedule.
        return dg.RunRequest(run_key=mark, tags={_LATE_ROWS_TAG: "true"})

    when = project.settings.automation.erasure or _NIGHTLY
    schedule = schedule_for("erasure", when, erase, "Erases the people whose requests wait.", request)
    return dg.Definitions(jobs=[erase], schedules=[schedule], sensors=[late_rows])
