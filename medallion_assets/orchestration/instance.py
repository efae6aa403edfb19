"""The Dagster instance that the command line and the UI share."""

import os
from pathlib import Path
from typing import Any

import dagster as dg
import sqlalchemy
import yaml
from sqlalchemy.exc import DatabaseError

from medallion_assets.contract.settings import read_settings
from medallion_assets.orchestration import event_log, run_launcher
from medallion_assets.orchestration.dagster_internals import (
    NO_COMPUTE_LOGS_MODULE,
    connect_storage,
    instance_reference,
    sync_at_checkpoints,
    without_loading_migrations,
)
from medallion_resources.environment import without_secrets
from medallion_resources.errors import MedallionError, UsageError
from medallion_resources.extras import require_extra
from medallion_resources.local_files import write_atomically
from medallion_resources.locks import exclusive
from medallion_resources.paths import ProjectPaths

_URL_VARIABLE = "MEDALLION_DAGSTER_STORAGE_URL"
_SETTINGS = f"""\
# Dagster's settings for this project. Medallion writes this file once, and leaves your changes alone.
telemetry:
  enabled: false
nux:
  enabled: false
# Steps print nothing, and capturing their output would start two more processes for each run.
compute_logs:
  module: {NO_COMPUTE_LOGS_MODULE}
  class: NoOpComputeLogManager
# One backfill run at a time, which leaves room for new data.
run_queue:
  max_concurrent_runs: 3
  dequeue_interval_seconds: 1
  tag_concurrency_limits:
    - {{key: dagster/backfill, limit: 1}}
retention:
  sensor:
    purge_after_days: {{skipped: 1, failure: 30, success: 90}}
  schedule:
    purge_after_days: 90
"""


def open_instance(paths: ProjectPaths) -> dg.DagsterInstance:
    home, storage = paths.dagster_home, _named_storage(paths)
    # Two first runs would both create Dagster's tables.
    with exclusive(home, "instance"):
        settings = home / "dagster.yaml"
        if not settings.exists():
            write_atomically(settings, _SETTINGS)
        try:
            reference = instance_reference(home, _overrides(settings, storage))
        except (dg.DagsterError, yaml.YAMLError) as error:
            raise UsageError(f"{settings} is wrong. Fix it, or delete it to get the defaults.\n{error}") from None
        sqlalchemy.event.listen(sqlalchemy.Engine, "connect", sync_at_checkpoints)
        try:
            with without_loading_migrations():
                instance = dg.DagsterInstance.from_ref(reference)
                connect_storage(instance, keep_connections=bool(storage))
        except DatabaseError as error:
            fix = "Check `dagster_storage`" if storage else f"Free some disk space or, if it is damaged, delete {home}"
            raise MedallionError(
                f"Dagster's storage cannot be used ({without_secrets(error)}). {fix}: it holds no data of the lake."
            ) from None
        finally:
            sqlalchemy.event.remove(sqlalchemy.Engine, "connect", sync_at_checkpoints)
    return instance


def _named_storage(paths: ProjectPaths) -> dict[str, Any] | None:
    if (uri := read_settings(paths).dagster_storage) is None:
        return None
    require_extra("postgres", "dagster_postgres", "Dagster's storage in PostgreSQL")
    from medallion_resources.postgres import Postgres

    server = Postgres(uri, "dagster_storage")
    # Dagster would retry for minutes, and end in a traceback.
    server.session().close()
    # Dagster shows its settings in the UI and passes them on command lines, so they only name this variable.
    os.environ[_URL_VARIABLE] = server.url()
    return {"postgres": {"postgres_url": {"env": _URL_VARIABLE}}}


def _overrides(settings: Path, storage: dict[str, Any] | None) -> dict[str, Any]:
    chosen = yaml.safe_load(settings.read_bytes()) or {}
    overrides: dict[str, Any] = {} if "telemetry" in chosen else {"telemetry": {"enabled": False}}
    if "run_launcher" not in chosen:
        overrides["run_launcher"] = {"module": run_launcher.__name__, "class": run_launcher.RunLauncher.__name__}
    if storage:
        if own := sorted(chosen.keys() & {"storage", "run_storage", "event_log_storage", "schedule_storage"}):
            raise UsageError(f"{settings} has `{own[0]}`, and medallion.yaml has `dagster_storage`. Remove one.")
        overrides["storage"] = storage
    elif "storage" not in chosen:
        history = settings.parent / "history"
        if "run_storage" not in chosen:
            overrides["run_storage"] = _stored_in(history, event_log.PooledRunStorage)
        if "event_log_storage" not in chosen:
            overrides["event_log_storage"] = _stored_in(history / "runs", event_log.PooledEventLog)
    return overrides


def _stored_in(folder: Path, kind: type) -> dict[str, Any]:
    return {"module": event_log.__name__, "class": kind.__name__, "config": {"base_dir": str(folder)}}
