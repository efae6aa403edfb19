"""Dagster's own run launcher, which can also cancel the runs of the worker that `medallion dev` keeps."""

import dagster as dg

LOCATION = "medallion"  # the code location of `medallion dev`
# Its value says whose worker it is. The UI hides tags with this prefix.
WORKER_TAG = ".dagster/medallion_worker"


class RunLauncher(dg.DefaultRunLauncher):
    def terminate(self, run_id: str) -> bool:
        run = self._instance.get_run_by_id(run_id)
        if run is None or run.is_finished or worker_of(run) is None:
            return bool(super().terminate(run_id))  # type: ignore[no-untyped-call]
        # The worker follows its run's status.
        self._instance.report_run_canceling(run)
        return True


def worker_of(run: dg.DagsterRun) -> str | None:
    """A run that repeats one of the worker's may have copied its tags."""
    return None if run.parent_run_id else run.tags.get(WORKER_TAG)
