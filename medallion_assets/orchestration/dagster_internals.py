"""Every use of Dagster's private API. Read this file again whenever Dagster's pin moves."""

import contextlib
import datetime as dt
import json
import logging
import os
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

import dagster as dg
import sqlalchemy
from dagster._core.definitions.asset_checks.asset_check_evaluation import AssetCheckEvaluationTargetMaterializationData
from dagster._core.definitions.data_version import DATA_VERSION_TAG, CachingStaleStatusResolver
from dagster._core.definitions.job_base import InMemoryJob
from dagster._core.events import (
    ASSET_CHECK_EVENTS,
    ASSET_EVENTS,
    EVENT_TYPE_TO_PIPELINE_RUN_STATUS,
    StepMaterializationData,
)
from dagster._core.execution.api import ExecuteRunWithPlanIterable, create_execution_plan, job_execution_iterator
from dagster._core.execution.context_creation_job import (
    PlanOrchestrationContextManager,
    orchestration_context_event_generator,
)
from dagster._core.instance.ref import InstanceRef
from dagster._core.instance.utils import RUNLESS_JOB_NAME, RUNLESS_RUN_ID
from dagster._core.remote_origin import RegisteredCodeLocationOrigin, RemoteJobOrigin, RemoteRepositoryOrigin
from dagster._core.scheduler.instigation import InstigatorStatus
from dagster._core.snap import snapshot_from_execution_plan
from dagster._core.storage.event_log import SqliteEventLogStorage
from dagster._core.storage.event_log.schema import (
    AssetCheckExecutionsTable,
    AssetEventTagsTable,
    AssetKeyTable,
    SqlEventLogStorageTable,
)
from dagster._core.storage.event_log.sql_event_log import SqlEventLogStorage
from dagster._core.storage.event_log.sqlite import sqlite_event_log
from dagster._core.storage.event_log.sqlite.sqlite_event_log import INDEX_SHARD_NAME
from dagster._core.storage.partition_status_cache import AssetStatusCacheValue
from dagster._core.storage.runs import SqliteRunStorage, SqlRunStorage
from dagster._core.storage.runs.schema import RunsTable
from dagster._core.storage.runs.sqlite import sqlite_run_storage
from dagster._core.storage.schedules.sqlite import sqlite_schedule_storage
from dagster._core.storage.sql import check_alembic_revision
from dagster._core.storage.sqlite import SQLITE_BUSY_TIMEOUT_SECONDS
from dagster._core.storage.tags import (
    ASSET_PARTITION_RANGE_END_TAG,
    ASSET_PARTITION_RANGE_START_TAG,
    GRPC_INFO_TAG,
    SENSOR_NAME_TAG,
)
from dagster._record import copy
from dagster._serdes import deserialize_value, serialize_value

# Projects' dagster.yaml files hold the first of these.
NO_COMPUTE_LOGS_MODULE = "dagster._core.storage.noop_compute_log_manager"
DAEMON_MODULE = "dagster._daemon"
OF_A_RANGE = "range"  # the data version of a step's result for several partitions
_OPEN_SHARDS = 8
_EVENTS, _TAGS, _CHECKS = SqlEventLogStorageTable, AssetEventTagsTable, AssetCheckExecutionsTable
_INSERT_EVENT, _INSERT_RESULT = _EVENTS.insert(), _CHECKS.insert()
_UPDATE_ASSET = AssetKeyTable.update().where(AssetKeyTable.c.asset_key == sqlalchemy.bindparam("name"))
_RESULT_KEY = ("asset_key", "check_name", "run_id", "partition")
_UPDATE_RESULT = _CHECKS.update().where(
    *(_CHECKS.c[name].is_not_distinct_from(sqlalchemy.bindparam(f"own_{name}")) for name in _RESULT_KEY)
)
_MATERIALIZED = dg.DagsterEventType.ASSET_MATERIALIZATION.value
_PLANNED = dg.DagsterEventType.ASSET_MATERIALIZATION_PLANNED.value
_IN_RUN_LOG = 100  # of a table's materializations in one step. The asset's page has them all.
_AT_ONCE = 5000  # rows or values in one statement
# Serializing an event costs many times more than storing it, so one with these marks is made, and they are replaced.
_DAY_MARK, _TEXT_MARK, _NUMBER_MARK, _TIME_MARK = "\x01", "\x02", -918273645546372819, -918273645.5


def instance_reference(home: Path, overrides: dict[str, Any]) -> InstanceRef:
    """Unlike DagsterInstance.from_config, it takes settings beside those of dagster.yaml."""
    return InstanceRef.from_dir(str(home), overrides=overrides)


@contextlib.contextmanager
def without_loading_migrations() -> Iterator[None]:
    """To open a SQLite file, Dagster loads its 50 migrations, and then only asks whether the file has a revision."""

    def revisions(_: object, connection: sqlalchemy.Connection) -> tuple[str | None, str]:
        if not sqlalchemy.inspect(connection).has_table("alembic_version"):
            return None, "head"
        return connection.exec_driver_sql("select version_num from alembic_version").scalar(), "head"

    modules = [vars(module) for module in (sqlite_run_storage, sqlite_schedule_storage, sqlite_event_log)]
    for module in modules:
        module["check_alembic_revision"] = revisions
    try:
        yield
    finally:
        for module in modules:
            module["check_alembic_revision"] = check_alembic_revision


@contextlib.contextmanager
def trust_partitions() -> Iterator[None]:
    """Dagster calls a day unsynced once its code or a table above it has changed, such as any row of a dimension.

    The engine builds every day that a change reaches, so the other days of the lake's tables are not behind.
    """
    resolver: Any = CachingStaleStatusResolver
    usual = resolver._get_stale_causes

    def causes(self: CachingStaleStatusResolver, key: Any) -> Any:
        asset = self.asset_graph.get(key.asset_key)
        is_table = "layer" in asset.tags and "contract" in asset.metadata
        return [] if is_table and key.partition_key else usual(self, key=key)

    resolver._get_stale_causes = causes
    try:
        yield
    finally:
        resolver._get_stale_causes = usual


def connect_storage(instance: dg.DagsterInstance, *, keep_connections: bool) -> None:
    """Dagster would create its tables at their first use."""
    _ = instance.run_storage, instance.event_log_storage, instance.schedule_storage  # each opens when it is read
    if keep_connections:
        # Else Dagster connects anew, several times, for each event. A connection is not kept until it is stale.
        instance.event_log_storage.optimize_for_webserver(statement_timeout=0, pool_recycle=5, max_overflow=20)


def partition_range_tags(first: str, last: str) -> dict[str, str]:
    return {ASSET_PARTITION_RANGE_START_TAG: first, ASSET_PARTITION_RANGE_END_TAG: last}


def scheduled_time(context: dg.ScheduleEvaluationContext) -> dt.datetime | None:
    """None for a schedule that is evaluated by hand, where the public property raises."""
    return context._scheduled_execution_time


@contextlib.contextmanager
def code_server(instance: dg.DagsterInstance, module: str, folder: Path, location: str) -> Iterator[dict[str, Any]]:
    """Runs one that can be reloaded, as `dagster dev` does. Gives its entry for a workspace.yaml."""
    # Slow to import, and only `medallion dev` needs them.
    from dagster._cli.proxy_server_manager import ProxyServerManager
    from dagster._core.workspace.load_target import ModuleTarget

    target = ModuleTarget(module_name=module, attribute=None, working_directory=str(folder), location_name=location)
    with ProxyServerManager(instance, target, code_server_log_level="ERROR") as servers:
        yield dict(servers.get_code_server_specs()[0])


def code_server_socket(run: dg.DagsterRun) -> str:
    """Of the server that started the run. Empty if there was none."""
    return str(json.loads(run.tags.get(GRPC_INFO_TAG, "{}")).get("socket", ""))


class InProcessRun:
    """As `execute_in_process`, which builds the job twice more, and tells the run's id only at its end.

    The job is all that is to run, and counts as a selection from the job of that name in the code location.
    """

    def __init__(
        self,
        instance: dg.DagsterInstance,
        job: dg.JobDefinition,
        config: Mapping[str, Any],
        partition: str | None,
        tags: Mapping[str, str],
        location: str | None = None,
    ) -> None:
        self._instance, self._job = instance, job
        tags = {**job.run_tags, **tags}
        if partition:
            tags |= job.get_tags_for_partition_key(partition, selected_asset_keys=None)
        self._plan = create_execution_plan(job, config)
        repository = location and RemoteRepositoryOrigin(RegisteredCodeLocationOrigin(location), "__repository__")
        self._run = instance.create_run(
            job_name=job.name,
            run_id=None,
            run_config=config,
            status=None,
            tags=tags,
            root_run_id=None,
            parent_run_id=None,
            step_keys_to_execute=self._plan.step_keys_to_execute,
            execution_plan_snapshot=snapshot_from_execution_plan(self._plan, job.get_job_snapshot_id()),
            job_snapshot=job.get_job_snapshot(),
            parent_job_snapshot=None,
            asset_selection=frozenset(job.asset_layer.selected_asset_keys),
            asset_check_selection=None,
            resolved_op_selection=None,
            op_selection=None,
            remote_job_origin=RemoteJobOrigin(repository, job.name) if repository else None,
            job_code_origin=None,
            asset_graph=job.asset_layer.asset_graph,
        )
        self.run_id = self._run.run_id

    def execute(self) -> dg.ExecuteInProcessResult:
        context = PlanOrchestrationContextManager(
            context_event_generator=orchestration_context_event_generator,
            job=InMemoryJob(self._job),
            execution_plan=self._plan,
            dagster_run=self._run,
            instance=self._instance,
            run_config=self._run.run_config,
        )
        events = list(ExecuteRunWithPlanIterable(self._plan, job_execution_iterator, context))
        return dg.ExecuteInProcessResult(events, self._instance.get_run_by_id(self.run_id) or self._run, {}, self._job)


def sensor_tags(sensor: str) -> dict[str, str]:
    return {SENSOR_NAME_TAG: sensor}


def is_sensor_stopped(instance: dg.DagsterInstance, location: str, sensor: str) -> bool:
    states = instance.all_instigator_state(instigator_statuses={InstigatorStatus.STOPPED})
    return any((state.origin.location_name, state.instigator_name) == (location, sensor) for state in states)


def job_names(instance: dg.DagsterInstance) -> list[str]:
    """Of every stored run, also of jobs that no longer exist."""
    if not isinstance(instance.run_storage, SqlRunStorage):
        return []
    query = sqlalchemy.select(RunsTable.c.pipeline_name).distinct()
    return [row["pipeline_name"] for row in instance.run_storage.fetchall(query)]


def latest_run_of_each_partition(instance: dg.DagsterInstance, assets: Sequence[dg.AssetKey]) -> set[str]:
    """Those that hold a partition's latest materialization, or its latest result of a check."""
    events, table = instance.event_log_storage, SqlEventLogStorageTable
    if not isinstance(events, SqlEventLogStorage):
        return set()
    latest = (
        sqlalchemy.select(sqlalchemy.func.max(table.c.id))
        .where(table.c.asset_key.in_([key.to_string() for key in assets]))
        .where(table.c.dagster_event_type == dg.DagsterEventType.ASSET_MATERIALIZATION.value)
        .group_by(table.c.asset_key, table.c.partition)
    )
    latest_results = (
        sqlalchemy.select(sqlalchemy.func.max(_CHECKS.c.id))
        .where(_CHECKS.c.asset_key.in_([key.to_string() for key in assets]))
        .group_by(_CHECKS.c.asset_key, _CHECKS.c.check_name, _CHECKS.c.partition)
    )
    query = sqlalchemy.union(
        sqlalchemy.select(table.c.run_id).where(table.c.id.in_(latest)),
        sqlalchemy.select(_CHECKS.c.run_id).where(_CHECKS.c.id.in_(latest_results)),
    )
    with events.index_connection() as connection:
        return set(connection.execute(query).scalars())


def delete_run(instance: dg.DagsterInstance, run_id: str) -> None:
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


def check_targets(instance: dg.DagsterInstance, assets: Collection[dg.AssetKey]) -> dict[dg.AssetKey, Any]:
    """Each asset's latest materialization, as a check's result has to name it to be shown."""
    entries = [record.asset_entry for record in instance.get_asset_records(list(assets))] if assets else []
    return {
        entry.asset_key: _target(last.storage_id, last.run_id, last.timestamp)
        for entry in entries
        if (last := entry.last_materialization_record)
    }


def planned_assets(instance: dg.DagsterInstance, run: dg.DagsterRun) -> set[dg.AssetKey]:
    plan = (
        instance.get_execution_plan_snapshot(run.execution_plan_snapshot_id) if run.execution_plan_snapshot_id else None
    )
    return {*plan.asset_selection, *(key.asset_key for key in plan.asset_check_keys)} if plan else set()


def give_partition(context: dg.AssetExecutionContext, partitions: dg.PartitionsDefinition, key: str) -> None:
    """To a run that was launched with none. Its steps share the run's tags, and read their partition from them."""
    tags = partitions.get_tags_for_partition_key(key)
    context.instance.add_run_tags(context.run.run_id, tags)
    cast(dict[str, str], context.run.tags).update(tags)


def version_tags(version: str) -> dict[str, str]:
    return {DATA_VERSION_TAG: version}


def has_sql_storage(instance: dg.DagsterInstance) -> bool:
    return isinstance(instance.event_log_storage, SqlEventLogStorage)


@dataclass(frozen=True)
class Origin:
    """The step that reports. By default, none."""

    run_id: str = RUNLESS_RUN_ID
    job: str = RUNLESS_JOB_NAME
    step: str | None = None
    failing_run: str | None = None  # one that is about to fail, and will carry out no more of its plans for the asset


class Materialized(NamedTuple):
    id: int
    run_id: str
    stored_at: dt.datetime
    version: str | None


class CheckRow(NamedTuple):
    id: int
    target: int | None  # the id of the materialization that it is about
    failure: str | None  # its description


class Plan(NamedTuple):
    id: int
    partition: str | None
    run_id: str


class AssetLog:
    """One asset's rows in Dagster's event log, read and written in bulk. Its public API takes 11 ms for each."""

    def __init__(self, instance: dg.DagsterInstance, key: dg.AssetKey, origin: Origin) -> None:
        assert isinstance(instance.event_log_storage, SqlEventLogStorage)
        self._instance, self._storage = instance, instance.event_log_storage
        self._key, self._name, self.origin = key, key.to_string(), origin
        self._results: list[dict[str, Any]] = []
        self._is_own = _EVENTS.c.asset_key == self._name
        if (details := self._storage._get_assets_details([key])[0]) and details.last_wipe_timestamp:
            self._is_own &= _EVENTS.c.timestamp > _as_stored(details.last_wipe_timestamp)
        self.latest = self._latest_materializations(after=0)

    def take_in_results(self, version_of: Callable[[str | None], str]) -> None:
        """Read the step's own materializations. Those of a range have one data version, and each is given its own."""
        new = self._latest_materializations(after=self._last_id)
        self.latest |= new
        if of_range := [key for key, found in new.items() if found.version == OF_A_RANGE]:
            update = _TAGS.update().where(_TAGS.c.event_id == sqlalchemy.bindparam("event"), _is_version_tag())
            with self._storage.index_transaction() as connection:
                connection.execute(update, [{"event": new[key].id, "value": version_of(key)} for key in of_range])

    def materialize(
        self,
        contents: Mapping[str | None, tuple[int, str]],
        metadata: dict[str, Any],
        of_last: dict[str, Any],
        origin: Origin,
    ) -> None:
        """Each partition has its rows and its data version. The last one gets `of_last` as its metadata."""
        *others, last = contents
        event = self._materialization(origin, last, *contents[last], of_last)
        template = (
            serialize_value(self._materialization(origin, _DAY_MARK, _NUMBER_MARK, _TEXT_MARK, metadata))
            if others
            else ""
        )
        stored = self._storage._event_to_row(event)
        rows = [stored | {"partition": key, "event": _filled(template, key, *contents[key])} for key in others]
        rows.append(stored)
        if origin.run_id and self._storage.is_run_sharded:
            with self._storage.run_connection(origin.run_id) as connection:
                connection.execute(_INSERT_EVENT, rows[-_IN_RUN_LOG:])
        before = self._last_id
        with self._storage.index_transaction() as connection:
            connection.execute(_INSERT_EVENT, rows)
            is_new = (_EVENTS.c.id > before) & (_EVENTS.c.timestamp == stored["timestamp"]) & self._is_materialization
            ids = dict(connection.execute(sqlalchemy.select(_EVENTS.c.partition, _EVENTS.c.id).where(is_new)).all())
            tag = {"asset_key": self._name, "key": DATA_VERSION_TAG, "event_timestamp": stored["timestamp"]}
            tags = [tag | {"event_id": ids[key], "value": version} for key, (_, version) in contents.items()]
            connection.execute(_TAGS.insert(), tags)
            self._storage._store_asset_event(connection, event, ids[last])
        for key, (_, version) in contents.items():
            self.latest[key] = Materialized(ids[key], origin.run_id, stored["timestamp"], version)

    def check_rows(self, checks: Collection[str]) -> dict[str, dict[str | None, CheckRow]]:
        """Each check's latest result on each partition.

        Those that a run has planned and will no longer give are deleted. The origin is done with these `checks`.
        """
        column, is_own = _CHECKS.c, _CHECKS.c.asset_key == self._name
        latest = sqlalchemy.select(sqlalchemy.func.max(column.id)).where(is_own, column.execution_status != "PLANNED")
        failure = sqlalchemy.case((column.execution_status == "FAILED", column.evaluation_event))
        results = sqlalchemy.select(
            column.check_name, column.partition, column.id, column.materialization_event_storage_id, failure
        ).where(column.id.in_(latest.group_by(column.check_name, column.partition)))
        is_planned = is_own & (column.execution_status == "PLANNED")
        found: dict[str, dict[str | None, CheckRow]] = defaultdict(dict)
        with self._storage.index_connection() as connection:
            for check, partition, number, target, event in connection.execute(results):
                found[check][partition] = CheckRow(number, target, event and _description_of(event))
            planning = set(connection.execute(sqlalchemy.select(column.run_id).where(is_planned)).scalars())
        if others := list(planning - {self.origin.run_id}):
            unfinished = {run.run_id for run in self._instance.get_runs(dg.RunsFilter(others)) if not run.is_finished}
        else:
            unfinished = set()
        ended = planning - unfinished - ({self.origin.run_id} - {self.origin.failing_run})
        is_done = (column.run_id == self.origin.run_id) & column.check_name.in_(checks)
        if planning:
            with self._storage.index_transaction() as connection:
                connection.execute(_CHECKS.delete().where(is_planned, column.run_id.in_(ended) | is_done))
        return found

    def add_results(self, result: dg.AssetCheckEvaluation, partitions: Collection[str | None]) -> None:
        """The same result for each of these partitions, about its latest materialization. `flush` stores them."""
        now, templates = time.time(), {}
        row = {
            "asset_key": self._name,
            "check_name": result.check_name,
            "run_id": self.origin.run_id,
            "execution_status": "SUCCEEDED" if result.passed else "FAILED",
            "evaluation_event_timestamp": _as_stored(now),
        }
        for partition in partitions:
            target = self.latest.get(partition)
            if (shape := (partition is None, target is None)) not in templates:
                marked = _target(_NUMBER_MARK, _TEXT_MARK, _TIME_MARK)
                data = copy(result, partition=partition and _DAY_MARK, target_materialization_data=target and marked)
                templates[shape] = serialize_value(
                    _entry(self.origin, dg.DagsterEventType.ASSET_CHECK_EVALUATION, data, now)
                )
            event = _filled(templates[shape], partition, *(target[:2] if target else (0, "")))
            own = {
                "partition": partition,
                "evaluation_event": event.replace(str(_TIME_MARK), _seconds(target.stored_at)) if target else event,
                # Dagster needs an event's id here, and only to order results by.
                "evaluation_event_storage_id": target.id if target else 1,
                "materialization_event_storage_id": target.id if target else None,
            }
            self._results.append(row | own)

    def flush(self) -> None:
        if not self._results:
            return
        by_check = defaultdict(list)
        for row in self._results:
            by_check[row["check_name"]].append(row["partition"])
        with self._storage.index_transaction() as connection:
            # Dagster allows one result for each run and partition, and counts all that have no run as one.
            for check, partitions in by_check.items():
                self._delete_results(connection, check, partitions, _CHECKS.c.run_id == self.origin.run_id)
            connection.execute(_INSERT_RESULT, self._results)
        self._results = []

    def forget_results(self, check: str, partitions: Sequence[str | None]) -> None:
        if partitions:
            with self._storage.index_transaction() as connection:
                self._delete_results(connection, check, partitions, _CHECKS.c.execution_status != "PLANNED")

    def open_plans(self, *, is_partitioned: bool) -> list[Plan]:
        """The materializations that runs have planned since their partition's last one, the newest first."""
        later, planned = _EVENTS.alias(), _EVENTS.c
        is_followed = sqlalchemy.exists().where(
            later.c.asset_key == self._name,
            later.c.dagster_event_type == _MATERIALIZED,
            later.c.partition == planned.partition,
            later.c.id > planned.id,
        )
        query = sqlalchemy.select(planned.id, planned.partition, planned.run_id).order_by(planned.id.desc())
        query = query.where(self._is_own, planned.dagster_event_type == _PLANNED)
        query = query.where(~is_followed if is_partitioned else planned.id > self._last_id)
        with self._storage.index_connection() as connection:
            rows = connection.execute(query).all()
        # Dagster plans even an asset that has no partitions for the run's.
        return [Plan(number, partition if is_partitioned else None, run_id) for number, partition, run_id in rows]

    def plan_again(self, events: Sequence[int]) -> None:
        """Copies them, so that they come after every materialization."""
        columns = [column for column in _EVENTS.c if column.name != "id"]
        for start in range(0, len(events), _AT_ONCE):
            chosen = sqlalchemy.select(*columns).where(_EVENTS.c.id.in_(events[start : start + _AT_ONCE]))
            with self._storage.index_transaction() as connection:
                connection.execute(_EVENTS.insert().from_select(columns, chosen))

    def withdraw(self, events: Sequence[int]) -> None:
        """They stay in their runs' logs, and no longer count for the asset."""
        for start in range(0, len(events), _AT_ONCE):
            with self._storage.index_transaction() as connection:
                chosen = _EVENTS.c.id.in_(events[start : start + _AT_ONCE])
                connection.execute(_EVENTS.update().where(chosen).values(asset_key=None))

    def set_statuses(
        self, partitions: dg.PartitionsDefinition, failed: Collection[str], running: Mapping[str, int], seen: int
    ) -> None:
        """Dagster keeps a summary of an asset's partitions, and adds to it the events after `seen`.

        Once the asset has a materialization, every partition is up to date unless it has failed or is `running`.
        """
        none = partitions.empty_subset()
        summary = AssetStatusCacheValue(
            max(seen, self._last_id),
            partitions.get_serializable_unique_identifier(),
            _all_of(partitions, dt.datetime.now(dt.UTC).date()) if self.latest else none.serialize(),
            none.with_partition_keys(failed).serialize(),
            none.with_partition_keys(running).serialize(),
            min(running.values(), default=None),
        )
        update = AssetKeyTable.update().where(AssetKeyTable.c.asset_key == self._name)
        with self._storage.index_transaction() as connection:
            connection.execute(update.values(cached_status_data=serialize_value(summary)))

    @property
    def _last_id(self) -> int:
        return max((found.id for found in self.latest.values()), default=0)

    @property
    def _is_materialization(self) -> sqlalchemy.ColumnElement[bool]:
        return self._is_own & (_EVENTS.c.dagster_event_type == _MATERIALIZED)

    def _latest_materializations(self, after: int) -> dict[str | None, Materialized]:
        column = _EVENTS.c
        latest = sqlalchemy.select(sqlalchemy.func.max(column.id)).where(self._is_materialization, column.id > after)
        version = sqlalchemy.select(_TAGS.c.value).where(_TAGS.c.event_id == column.id, _is_version_tag())
        query = sqlalchemy.select(
            column.partition, column.id, column.run_id, column.timestamp, version.scalar_subquery()
        )
        query = query.where(column.id.in_(latest.group_by(column.partition).correlate(None)))
        with self._storage.index_connection() as connection:
            return {partition: Materialized(*rest) for partition, *rest in connection.execute(query)}

    def _delete_results(
        self, connection: sqlalchemy.Connection, check: str, partitions: Sequence[str | None], condition: Any
    ) -> None:
        delete = _CHECKS.delete().where(_CHECKS.c.asset_key == self._name, _CHECKS.c.check_name == check, condition)
        if None in partitions:
            connection.execute(delete.where(_CHECKS.c.partition.is_(None)))
        days = [partition for partition in partitions if partition]
        for start in range(0, len(days), _AT_ONCE):
            connection.execute(delete.where(_CHECKS.c.partition.in_(days[start : start + _AT_ONCE])))

    def _materialization(
        self, origin: Origin, partition: str | None, rows: int, version: str, metadata: dict[str, Any]
    ) -> dg.EventLogEntry:
        own = {"dagster/partition_row_count": rows} if partition else {}
        event = dg.AssetMaterialization(self._key, None, metadata | own, partition, version_tags(version))
        return _entry(origin, dg.DagsterEventType.ASSET_MATERIALIZATION, StepMaterializationData(event), time.time())


def _entry(origin: Origin, kind: dg.DagsterEventType, data: Any, timestamp: float) -> dg.EventLogEntry:
    event = dg.DagsterEvent(kind.value, origin.job, event_specific_data=data, step_key=origin.step)
    fields = (None, logging.DEBUG, "", origin.run_id, timestamp, origin.step, origin.job, event)
    return dg.EventLogEntry(*fields)  # type: ignore[no-untyped-call]


def _target(event: int, run_id: str, timestamp: float) -> AssetCheckEvaluationTargetMaterializationData:
    return AssetCheckEvaluationTargetMaterializationData(storage_id=event, run_id=run_id, timestamp=timestamp)


def _is_version_tag() -> sqlalchemy.ColumnElement[bool]:
    # The concatenation keeps the database from choosing the index on keys over the one on events.
    return _TAGS.c.key + "" == DATA_VERSION_TAG


def _filled(template: str, partition: str | None, number: int, text: str) -> str:
    """Partitions, versions and runs' ids have no character that JSON escapes."""
    return template.replace("\\u0001", partition or "").replace("\\u0002", text).replace(str(_NUMBER_MARK), str(number))


def _as_stored(timestamp: float) -> dt.datetime:
    return dt.datetime.fromtimestamp(timestamp, dt.UTC).replace(tzinfo=None)


@lru_cache(100)
def _seconds(stored: dt.datetime) -> str:
    return str(stored.replace(tzinfo=dt.UTC).timestamp())


def _description_of(event: str) -> str:
    found = deserialize_value(event, dg.EventLogEntry).get_dagster_event().asset_check_evaluation_data
    return found.description or found.check_name


@lru_cache(4)
def _all_of(partitions: dg.PartitionsDefinition, _today: dt.date) -> str:
    return partitions.subset_with_all_partitions().serialize()


class PooledEventLog(SqliteEventLogStorage):
    """SQLite's event log with its connections kept open. The files are the same as the stock storage's.

    That opens, compiles for, syncs and closes a database up to three times for each event.
    """

    def __init__(self, base_dir: str, inst_data: Any = None) -> None:
        self._engines: dict[str, sqlalchemy.Engine] = {}  # the least recently used first
        self._tables: set[str] = set()
        self._columns: set[str] = set()  # of the table of assets
        super().__init__(base_dir, inst_data)
        if INDEX_SHARD_NAME not in self._engines:
            # A killed process may have left the index half made. This finishes it, before a run copies its tables.
            self._engines[INDEX_SHARD_NAME] = self._open(INDEX_SHARD_NAME)

    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Any) -> Self:
        return cls(inst_data=inst_data, **config_value)

    @contextlib.contextmanager
    def _connect(self, shard: str) -> Iterator[sqlalchemy.Connection]:
        with self._db_lock:
            self._engines[shard] = engine = self._engines.pop(shard, None) or self._open(shard)
            if len(self._engines) > _OPEN_SHARDS:
                self._engines.pop(next(iter(self._engines))).dispose()
            with engine.begin() as connection:
                yield connection

    def _open(self, shard: str) -> sqlalchemy.Engine:
        engine = _pooled_engine(self.conn_string_for_shard(shard))
        if shard not in self._initialized_dbs:
            if shard == INDEX_SHARD_NAME:
                self._initdb(engine)
            else:
                self._copy_tables(shard)
            self._initialized_dbs.add(shard)
        return engine

    def _copy_tables(self, shard: str) -> None:
        """A run's file has the same tables as the index. Dagster would load its migrations to make them."""
        connection = sqlite3.connect(self.path_for_shard(shard), SQLITE_BUSY_TIMEOUT_SECONDS, isolation_level=None)
        with contextlib.closing(connection):
            has_tables = "select 1 from sqlite_master where name = 'event_logs'"
            if connection.execute(has_tables).fetchall():
                return
            with contextlib.closing(sqlite3.connect(self.path_for_shard(INDEX_SHARD_NAME))) as index:
                statements = index.execute("select sql from sqlite_master where name not like 'sqlite%'").fetchall()
                revisions = index.execute("select version_num from alembic_version").fetchall()
            sync_at_checkpoints(connection, None)
            connection.execute("begin immediate")
            if not connection.execute(has_tables).fetchall():
                for (statement,) in statements:
                    connection.execute(statement)
                connection.executemany("insert into alembic_version values (?)", revisions)
            connection.execute("commit")

    def _has_asset_key_col_on_connection(self, conn: sqlalchemy.Connection, column_name: str) -> bool:
        """Dagster asks this for each materialization."""
        if column_name not in self._columns and super()._has_asset_key_col_on_connection(conn, column_name):
            self._columns.add(column_name)
        return column_name in self._columns

    def _store_asset_event(self, conn: sqlalchemy.Connection, event: dg.EventLogEntry, event_id: int) -> None:
        """Dagster first tries to insert the asset's row, which is nearly always there."""
        key = event.get_dagster_event().asset_key
        values = self._get_asset_entry_values(event, event_id, self._has_asset_key_index_cols_on_connection(conn))
        if key and values and not conn.execute(_UPDATE_ASSET, values | {"name": key.to_string()}).rowcount:
            super()._store_asset_event(conn, event, event_id)

    def has_table(self, table_name: str) -> bool:
        """Dagster asks this for each check result, through a new engine."""
        if table_name not in self._tables and super().has_table(table_name):
            self._tables.add(table_name)
        return table_name in self._tables

    def store_event(self, event: dg.EventLogEntry) -> None:
        """As Dagster's, which builds its statement anew for each event, and takes it through more transactions."""
        row, kind = self._event_to_row(event), event.dagster_event_type
        with self.run_connection(event.run_id) as connection:
            connection.execute(_INSERT_EVENT, row)
        if kind in ASSET_EVENTS or kind in ASSET_CHECK_EVENTS or kind in EVENT_TYPE_TO_PIPELINE_RUN_STATUS:
            with self.index_connection() as connection:
                number = connection.execute(_INSERT_EVENT, row).lastrowid
                if kind in ASSET_EVENTS:
                    self._store_asset_event_tags(connection, [event], [number])
                    self._store_asset_event(connection, event, number)
                if kind in ASSET_CHECK_EVENTS:
                    _store_check_event(connection, event, row, number)
        # The UI follows a run by watching this file, and the event has only reached the write-ahead log.
        with contextlib.suppress(OSError):
            os.utime(self.path_for_shard(event.run_id))

    def wipe(self) -> None:
        self._close()
        self._tables.clear()
        super().wipe()

    def dispose(self) -> None:
        super().dispose()
        self._close()

    def _close(self) -> None:
        while self._engines:
            self._engines.popitem()[1].dispose()


def _store_check_event(
    connection: sqlalchemy.Connection, event: dg.EventLogEntry, row: dict[str, Any], id: int
) -> None:
    """A result takes the place of its run's plan for that partition. `row` and `id` are the event's in the log."""
    data: Any = event.get_dagster_event().event_specific_data
    check = {"asset_key": data.asset_key.to_string(), "check_name": data.check_name, "run_id": event.run_id}
    check |= {
        "evaluation_event": row["event"],
        "evaluation_event_timestamp": row["timestamp"],
        "evaluation_event_storage_id": id,
    }
    if not isinstance(data, dg.AssetCheckEvaluation):
        partitions = data.partitions_subset.get_partition_keys() if data.partitions_subset else [None]
        connection.execute(
            _INSERT_RESULT, [check | {"execution_status": "PLANNED", "partition": p} for p in partitions]
        )
        return
    target = data.target_materialization_data
    check |= {
        "execution_status": "SUCCEEDED" if data.passed else "FAILED",
        "partition": data.partition,
        "materialization_event_storage_id": target.storage_id if target else None,
    }
    own = {f"own_{name}": check[name] for name in _RESULT_KEY}
    if not (event.run_id and connection.execute(_UPDATE_RESULT, check | own).rowcount):
        connection.execute(_INSERT_RESULT, check)


class PooledRunStorage(SqliteRunStorage):
    """SQLite's run storage with its connections kept open. The stock one makes an engine for each query."""

    def __init__(self, conn_string: str, inst_data: Any = None) -> None:
        super().__init__(conn_string, inst_data)
        self._engine = _pooled_engine(conn_string)

    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Any) -> Self:
        return cls.from_local(inst_data=inst_data, **config_value)

    @contextlib.contextmanager
    def connect(self) -> Iterator[sqlalchemy.Connection]:
        with self._engine.begin() as connection:
            yield connection

    def dispose(self) -> None:
        self._engine.dispose()


def _pooled_engine(address: str) -> sqlalchemy.Engine:
    engine = _engine_of(address)
    engine.dispose()  # of connections to a file that may have been deleted since
    return engine


@lru_cache(2 * _OPEN_SHARDS)
def _engine_of(address: str) -> sqlalchemy.Engine:
    """It keeps its compiled statements for the next instance."""
    engine = sqlalchemy.create_engine(address, connect_args={"timeout": SQLITE_BUSY_TIMEOUT_SECONDS}, max_overflow=-1)
    sqlalchemy.event.listen(engine, "connect", sync_at_checkpoints)
    return engine


def sync_at_checkpoints(connection: object, _: object) -> None:
    """A power cut may cost the last events, never the file; and the lake, not this log, is the truth."""
    if isinstance(connection, sqlite3.Connection):
        # Dagster turns this on only after it has made its tables, each with syncs of its own.
        connection.execute("pragma journal_mode = wal")
        connection.execute("pragma synchronous = normal")
