"""What the worker of `medallion dev` leaves for the next one, and for the sensor. Losing it costs an early retry."""

import os
from pathlib import Path

from pydantic import BaseModel, ValidationError

from medallion_resources.paths import ProjectPaths

VARIABLE = "MEDALLION_WORKER_STATE"  # set for all processes of a `medallion dev` that has a worker


class WorkerState(BaseModel):
    cursor: str | None = None
    doing: str = ""
    is_running: bool = False
    deaths: int = 0  # of workers within a run, in a row


def file_of(paths: ProjectPaths) -> Path:
    return paths.dagster_home / "worker.json"


def read(file: Path) -> WorkerState:
    try:
        return WorkerState.model_validate_json(file.read_bytes())
    except (OSError, ValidationError):
        return WorkerState()


def of_this_dev() -> WorkerState | None:
    file = os.environ.get(VARIABLE)
    return read(Path(file)) if file else None
