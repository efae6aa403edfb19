"""Telling a run that is at work from one whose process was killed, which Dagster would show as running for ever."""

import contextlib
import time
import uuid
from collections.abc import Collection, Iterator

import dagster as dg

from medallion_assets.contract.settings import read_settings
from medallion_assets.orchestration.run_notes import FOLDER, is_abandoned, lock_of
from medallion_resources.errors import MedallionError
from medallion_resources.iceberg import Warehouse
from medallion_resources.paths import ProjectPaths

FINISHED = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]
# Dagster keeps MANAGED for runs that another system looks after.
UNFINISHED = [status for status in dg.DagsterRunStatus if status not in (*FINISHED, dg.DagsterRunStatus.MANAGED)]
_START_SECONDS = 180


def run_lock(warehouse: Warehouse) -> dg.ResourceDefinition:
    @dg.resource(description="A lock that shows the run's process to be alive, to every machine that uses the lake.")
    def held_lock(context: dg.InitResourceContext) -> Iterator[None]:
        note = f"{FOLDER}/{context.run.run_id if context.run else 'none'}.{uuid.uuid4().hex[:8]}.alive"
        with contextlib.ExitStack() as stack:
            stack.callback(warehouse.locks.forget, lock_of(note))
            # If the lake is out of reach, each step says so.
            with contextlib.suppress(MedallionError):
                stack.enter_context(warehouse.locks.hold(lock_of(note)))
                warehouse.store.write(note, "")
            try:
                yield
            finally:
                with contextlib.suppress(MedallionError):
                    warehouse.store.delete([note])

    return held_lock


def living_runs(instance: dg.DagsterInstance, paths: ProjectPaths, own_jobs: Collection[str]) -> list[dg.DagsterRun]:
    """The unfinished runs. Those that are found dead are marked as failed, and left out."""
    living, warehouse = [], read_settings(paths).warehouse_of(paths)
    records = instance.get_run_records(dg.RunsFilter(statuses=UNFINISHED))
    all_notes = [file.name for file in warehouse.store.list(FOLDER)]
    for record in records:
        run = record.dagster_run
        notes = [note for note in all_notes if note.startswith(f"{FOLDER}/{run.run_id}.")]
        if notes:
            dead = all(is_abandoned(warehouse, note) for note in notes)
        else:
            # Our jobs run in one process, which takes its lock as it starts.
            waiting = run.job_name not in own_jobs or run.status is dg.DagsterRunStatus.QUEUED
            dead = not waiting and _silent_seconds(instance, record) > _START_SECONDS
        if not dead:
            living.append(run)
        elif (latest := instance.get_run_by_id(run.run_id)) and not latest.is_finished:
            instance.report_run_failed(run, "The run's process is gone. Nothing is lost; its work is done again.")
    # Also those of runs that Dagster has ended, or has lost with its storage.
    for note in all_notes:
        if not any(note.startswith(f"{FOLDER}/{run.run_id}.") for run in living) and is_abandoned(warehouse, note):
            warehouse.store.delete([note])
            warehouse.locks.forget(lock_of(note))
    return living


def _silent_seconds(instance: dg.DagsterInstance, record: dg.RunRecord) -> float:
    last = instance.get_records_for_run(record.dagster_run.run_id, limit=1, ascending=False).records
    return time.time() - (last[0].timestamp if last else record.create_timestamp.timestamp())
