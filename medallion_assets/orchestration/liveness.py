"""Telling a run that is at work from one whose process was killed, which Dagster would show as running for ever."""

import os
import time
from collections.abc import Collection, Iterator
from pathlib import Path

import dagster as dg
from filelock import FileLock, Timeout

from medallion_resources.paths import ProjectPaths

_UNFINISHED = [
    dg.DagsterRunStatus.QUEUED,
    dg.DagsterRunStatus.NOT_STARTED,
    dg.DagsterRunStatus.STARTING,
    dg.DagsterRunStatus.STARTED,
    dg.DagsterRunStatus.CANCELING,
]
_START_SECONDS = 180


def sign_of_life(paths: ProjectPaths) -> dg.ResourceDefinition:
    @dg.resource(description="A file lock that shows the run's process to be alive.")
    def held_lock(context: dg.InitResourceContext) -> Iterator[None]:
        _folder(paths).mkdir(parents=True, exist_ok=True)
        name = f"{context.run.run_id if context.run else 'none'}.{os.getpid()}"
        note = _folder(paths) / f"{name}.alive"
        with FileLock(_lock_of(note)):
            note.touch()
            try:
                yield
            finally:
                note.unlink(missing_ok=True)
        _lock_of(note).unlink(missing_ok=True)

    return held_lock


def living_runs(instance: dg.DagsterInstance, paths: ProjectPaths, own_jobs: Collection[str]) -> list[dg.DagsterRun]:
    """The unfinished runs. Those that are found dead are marked as failed, and left out."""
    living = []
    for record in instance.get_run_records(dg.RunsFilter(statuses=_UNFINISHED)):
        run = record.dagster_run
        notes = list(_folder(paths).glob(f"{run.run_id}.*.alive"))
        if notes:
            dead = all(map(_is_abandoned, notes))
        else:
            # Our jobs run in one process, which takes its lock as it starts.
            waiting = run.job_name not in own_jobs or run.status is dg.DagsterRunStatus.QUEUED
            dead = not waiting and _silent_seconds(instance, record) > _START_SECONDS
        if not dead:
            living.append(run)
        elif (latest := instance.get_run_by_id(run.run_id)) and not latest.is_finished:
            instance.report_run_failed(run, "The run's process is gone. Nothing is lost; its work is done again.")
            for path in (*notes, *map(_lock_of, notes)):
                path.unlink(missing_ok=True)
    return living


def _silent_seconds(instance: dg.DagsterInstance, record: dg.RunRecord) -> float:
    last = instance.get_records_for_run(record.dagster_run.run_id, limit=1, ascending=False).records
    return time.time() - (last[0].timestamp if last else record.create_timestamp.timestamp())


def _is_abandoned(note: Path) -> bool:
    try:
        with FileLock(_lock_of(note), timeout=0):
            return note.exists()
    except Timeout:
        return False


def _lock_of(note: Path) -> Path:
    return note.with_suffix(".lock")


def _folder(paths: ProjectPaths) -> Path:
    return paths.lake / "locks" / "runs"
