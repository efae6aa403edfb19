"""`medallion recover` as jobs. Only looking is scheduled: a catalog that seems lost may be a wrong setting."""

import dagster as dg

from medallion_assets.contract.project import Project
from medallion_assets.contract.table import Schedule
from medallion_assets.operations.recover import recover
from medallion_assets.orchestration.resources import WORKSPACE_KEYS, workspace_of
from medallion_assets.orchestration.schedules import schedule_for
from medallion_resources.errors import MedallionError

RECOVER_JOB, DAMAGE_CHECK_JOB = "medallion_recover", "medallion_damage_check"
_DAILY = Schedule(cron="20 2 * * *")


def recovery(project: Project) -> tuple[list[dg.JobDefinition], dg.ScheduleDefinition]:
    check = _job(project, DAMAGE_CHECK_JOB, "Fail if the catalog or a table's file is lost.", dry_run=True)
    mend = _job(project, RECOVER_JOB, "Mend a lost catalog or gold.duckdb, or adopt a moved lake.", dry_run=False)
    return [check, mend], schedule_for(
        "damage_check", _DAILY, check, lambda _: dg.RunRequest(), "Looks for lost files."
    )


def _job(project: Project, name: str, description: str, *, dry_run: bool) -> dg.JobDefinition:
    @dg.op(name=name.removeprefix("medallion_"), required_resource_keys=WORKSPACE_KEYS, out=dg.Out(dg.Nothing))
    def work(context: dg.OpExecutionContext) -> None:
        try:
            done = recover(workspace_of(project, context.resources), dry_run=dry_run)
        except MedallionError as error:
            raise dg.Failure(str(error)) from None
        if done.left:
            raise dg.Failure("\n".join(done.lines))
        context.log.info("\n".join(done.lines))

    @dg.job(name=name, description=description, executor_def=dg.in_process_executor)
    def job() -> None:
        work()

    return job
