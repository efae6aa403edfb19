"""Running the lakehouse in this process, as a Dagster run."""

import datetime as dt

from medallion_assets.contract.project import Project
from medallion_assets.orchestration.assets import Watcher
from medallion_assets.orchestration.instance import open_instance
from medallion_assets.orchestration.lakehouse import RUN_JOB, build_definitions

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def catch_up(project: Project, watcher: Watcher) -> list[str]:
    """Bring every table up to date. Returns the failures that the watcher could not be told of, which are bugs."""
    job = build_definitions(project, watcher).resolve_job_def(RUN_JOB)
    today = dt.datetime.now(dt.UTC).date().isoformat()
    with open_instance(project.paths) as instance:
        result = job.execute_in_process(_QUIET, instance, today, raise_on_error=False, tags=job.run_tags)
    errors = [event.step_failure_data.error for event in result.get_step_failure_events()]
    unexpected = [
        error for error in errors if error and error.cls_name not in ("Failure", "DagsterAssetCheckFailedError")
    ]
    if not result.success and not errors:
        return [f"The Dagster run {result.run_id} stopped before its end. Nothing is lost; run again."]
    return [(error.cause or error).to_string() for error in unexpected]
