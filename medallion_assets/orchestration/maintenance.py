"""`medallion maintain` as a job, and its schedule."""

import dagster as dg

from medallion_assets.contract.project import Project
from medallion_assets.contract.table import Schedule
from medallion_assets.operations.maintain import maintain
from medallion_assets.orchestration.resources import WORKSPACE_KEYS, workspace_of
from medallion_assets.orchestration.run_history import prune_runs
from medallion_assets.orchestration.schedules import schedule_for
from medallion_resources.errors import MedallionError

MAINTAIN_JOB = "medallion_maintain"
_HOURLY = Schedule(cron="40 * * * *")
_FIGURES = (
    "files_before", "files_after", "bytes_before", "bytes_after", "data_files_before", "data_files_after",
    "snapshots_expired", "rows_removed", "files_deleted",
)  # fmt: skip


def maintenance(project: Project) -> tuple[dg.JobDefinition, dg.ScheduleDefinition]:
    @dg.op(
        name="maintain",
        required_resource_keys=WORKSPACE_KEYS,
        config_schema={"dry_run": dg.Field(bool, default_value=False, description="Only report.")},
        out=dg.Out(dg.Nothing),
    )
    def tidy(context: dg.OpExecutionContext) -> None:
        dry_run = context.op_config["dry_run"]
        runs = prune_runs(context.instance, project, dry_run=dry_run)
        try:
            report = maintain(workspace_of(project, context.resources), dry_run=dry_run)
        except MedallionError as error:
            raise dg.Failure(str(error)) from None
        for note in report.notes:
            context.log.warning(note)
        figures = {figure: report.total(figure) for figure in _FIGURES} | {"dagster_runs_deleted": runs}
        if report.problems:
            raise dg.Failure("\n".join(report.problems), dict(figures))
        context.add_output_metadata(figures)

    @dg.job(
        name=MAINTAIN_JOB,
        description="Merge small files, expire snapshots, apply retain_rows, and delete what nothing refers to.",
        executor_def=dg.in_process_executor,
    )
    def job() -> None:
        tidy()

    when = project.settings.automation.maintenance or _HOURLY
    return job, schedule_for("maintenance", when, job, lambda _: dg.RunRequest(), "Keeps the lake small and quick.")
