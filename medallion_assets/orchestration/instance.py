"""The Dagster instance that the command line and the UI share."""

from pathlib import Path

import dagster as dg

from medallion_resources.local_files import write_atomically
from medallion_resources.locks import exclusive
from medallion_resources.paths import ProjectPaths

_SETTINGS = """\
telemetry:
  enabled: false
nux:
  enabled: false
# Steps print nothing, and capturing their output would start two more processes for each run.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
"""


def prepare_home(paths: ProjectPaths) -> Path:
    """Settings that are there are the user's, and stay."""
    settings = paths.dagster_home / "dagster.yaml"
    if not settings.exists():
        write_atomically(settings, _SETTINGS)
    return paths.dagster_home


def open_instance(paths: ProjectPaths) -> dg.DagsterInstance:
    home = prepare_home(paths)
    # Two first runs would both create Dagster's tables.
    with exclusive(home, "instance"):
        instance = dg.DagsterInstance.from_config(str(home))
        _ = instance.run_storage, instance.event_log_storage, instance.schedule_storage
    return instance
