"""Medallion: a lakehouse from YAML contracts. docs/architecture.md lists what is public."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dagster import Definitions

__all__ = ["lakehouse_definitions"]


def lakehouse_definitions(project_dir: str | Path | None = None) -> "Definitions":
    """A project's assets, checks, jobs, schedules, sensors and resources, to merge into your own Definitions.

    The project is in `project_dir`, else in MEDALLION_PROJECT, else in the current folder.
    """
    # Imported here, so that the command line and models do not pay for Dagster.
    from medallion_assets.orchestration.lakehouse import load_definitions

    return load_definitions(project_dir)
