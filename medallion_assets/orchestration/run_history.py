"""Bounding Dagster's history. A lakehouse that runs on arrival makes thousands of runs a day."""

import contextlib
import datetime as dt
from pathlib import Path

import dagster as dg
import sqlalchemy
from dagster._core.storage.dagster_run import FINISHED_STATUSES
from dagster._core.storage.event_log import SqliteEventLogStorage
from dagster._core.storage.event_log.schema import AssetCheckExecutionsTable, SqlEventLogStorageTable
from dagster._core.storage.event_log.sql_event_log import SqlEventLogStorage
from dagster._core.storage.runs import SqlRunStorage
from dagster._core.storage.runs.schema import RunsTable

from medallion_assets.contract.project import Project
from medallion_assets.orchestration.jobs import own_jobs
from medallion_assets.orchestration.specs import asset_key

KEEP_FOR = dt.timedelta(days=30)
MOST_RUNS = 1000  # of each job
_PREFIXES = ("medallion_", "kappa_replay")
_FEWEST_RUNS = 20


def prune_runs(
    instance: dg.DagsterInstance, project: Project, *, dry_run: bool = False, now: dt.datetime | None = None
) -> int:
    """Delete the old finished runs of Medallion's jobs. An instance may hold its user's too. Returns how many."""
    oldest, stale = (now or dt.datetime.now(dt.UTC)) - KEEP_FOR, set[str]()
    for job in _own_jobs(instance, project):
        newest_first = instance.get_run_ids(dg.RunsFilter(job_name=job, statuses=FINISHED_STATUSES))
        old = instance.get_run_ids(dg.RunsFilter(job_name=job, statuses=FINISHED_STATUSES, updated_before=oldest))
        stale |= set(old).difference(newest_first[:_FEWEST_RUNS]).union(newest_first[MOST_RUNS:])
    if stale:
        stale -= _last_to_build_a_partition(instance, project)
    for run_id in () if dry_run else stale:
        _delete(instance, run_id)
    return len(stale)


def _own_jobs(instance: dg.DagsterInstance, project: Project) -> set[str]:
    runs = instance.run_storage
    query = sqlalchemy.select(RunsTable.c.pipeline_name).distinct()
    names = [row["pipeline_name"] for row in runs.fetchall(query)] if isinstance(runs, SqlRunStorage) else []
    return own_jobs(project) | {name for name in names if name.startswith(_PREFIXES)}


def _last_to_build_a_partition(instance: dg.DagsterInstance, project: Project) -> set[str]:
    """Without its run, the UI would show the partition as never built."""
    events, table = instance.event_log_storage, SqlEventLogStorageTable
    if not isinstance(events, SqlEventLogStorage):
        return set()
    last = (
        sqlalchemy.select(sqlalchemy.func.max(table.c.id))
        .where(table.c.asset_key.in_([asset_key(name).to_string() for name in project.tables]))
        .where(table.c.dagster_event_type == dg.DagsterEventType.ASSET_MATERIALIZATION.value)
        .group_by(table.c.asset_key, table.c.partition)
    )
    with events.index_connection() as connection:
        return set(
            connection.execute(sqlalchemy.select(table.c.run_id).where(table.c.id.in_(last)).distinct()).scalars()
        )


def _delete(instance: dg.DagsterInstance, run_id: str) -> None:
    """Dagster leaves a deleted run's check results and its SQLite file. The run goes last, so a rerun finishes this."""
    events = instance.event_log_storage
    events.delete_events(run_id)
    if isinstance(events, SqlEventLogStorage):
        with events.index_connection() as connection:
            connection.execute(AssetCheckExecutionsTable.delete().where(AssetCheckExecutionsTable.c.run_id == run_id))
    if isinstance(events, SqliteEventLogStorage):
        for suffix in ("", "-wal", "-shm"):
            with contextlib.suppress(OSError):
                Path(events.path_for_shard(run_id) + suffix).unlink()
    instance.run_storage.delete_run(run_id)
