"""Erasure as a Dagster job. It takes no configuration, which Dagster would store: requests wait in the lake."""

import datetime as dt

import dagster as dg

from medallion_assets.contract.project import Project, load_project
from medallion_assets.contract.table import Schedule
from medallion_assets.layers.workspace import Workspace
from medallion_assets.operations.erase import finish_erasures, has_work
from medallion_assets.orchestration.schedules import schedule_for
from medallion_resources.errors import MedallionError

ERASURE_JOB = "medallion_erase"
_NIGHTLY = Schedule(cron="0 1 * * *")


def erasure_definitions(project: Project) -> tuple[dg.JobDefinition, dg.ScheduleDefinition]:
    root, when = project.paths.root, project.settings.automation.erasure or _NIGHTLY

    @dg.op(name="erase")
    def erase(context: dg.OpExecutionContext) -> None:
        try:
            # A column may have been marked since the definitions were loaded.
            receipts = finish_erasures(Workspace.of(load_project(root)))
        except MedallionError as error:
            raise dg.Failure(str(error), allow_retries=False) from None
        for receipt in receipts:
            context.log.info(" ".join(receipt.summary))
        context.add_output_metadata({"receipts": dg.MetadataValue.json([r.model_dump(mode="json") for r in receipts])})

    @dg.job(
        name=ERASURE_JOB,
        description="Carries out the erasure requests that wait in the lake.",
        executor_def=dg.in_process_executor,
    )
    def job() -> None:
        erase()

    def request(_: dt.date) -> dg.RunRequest | dg.SkipReason:
        return dg.RunRequest() if has_work(Workspace.of(project).lake) else dg.SkipReason("No erasure is waiting.")

    return job, schedule_for("erasure", when, job, request, "Erases the people whose requests wait.")
