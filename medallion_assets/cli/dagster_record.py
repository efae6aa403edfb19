"""Telling Dagster of what a command has changed outside a run."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import typer

from medallion_assets.cli.console import complain, open_workspace
from medallion_resources.errors import MedallionError, UnreachableError, UsageError

if TYPE_CHECKING:
    from medallion_assets.runtime.workspace import Workspace


def update_dagster(workspace: "Workspace") -> None:
    """Dagster is imported only if its record is behind the lake. The command's outcome stands if this fails."""
    from medallion_assets.layers.steps import steps_of
    from medallion_assets.orchestration import reported

    project = workspace.project
    try:
        present = reported.present_stamps(workspace.lake, project, steps_of(project))
        if reported.behind(present, reported.last_reported(project.paths.dagster_home)):
            from medallion_assets.orchestration.freshness import update_record
            from medallion_assets.orchestration.instance import open_instance

            with open_instance(project.paths) as instance:
                update_record(instance, workspace, project.paths.dagster_home)
    except (MedallionError, OSError) as error:
        complain(f"Dagster may show the tables as they were, until the next run: {error}")


def updating_dagster(command: Callable[..., None]) -> Callable[..., None]:
    """For a command that may change tables."""

    @functools.wraps(command)
    def run(**options: Any) -> None:
        try:
            command(**options)
        except (UsageError, UnreachableError):
            raise  # nothing was written, or nothing can be read
        except (typer.Exit, MedallionError):
            _update_after(options)
            raise
        _update_after(options)

    return run


def _update_after(options: dict[str, Any]) -> None:
    if options.get("dry_run"):
        return
    workspace = open_workspace(options["project"])
    # With no record yet there is none to correct. The next run, or `medallion dev`, reports everything.
    if workspace.project.paths.dagster_home.exists() or workspace.project.settings.dagster_storage:
        update_dagster(workspace)
