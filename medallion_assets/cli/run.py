from pathlib import Path

import typer

from medallion_assets.cli.console import ProjectOption, open_workspace


def run(project: ProjectOption = None) -> None:
    """Bring every table up to date, and say what changed."""
    raise typer.Exit(run_project(project))


def run_project(project: Path | None, *, certify: bool = False) -> int:
    from medallion_assets.operations.preflight import preflight

    workspace = open_workspace(project)
    preflight(workspace)

    from medallion_assets.cli.summary import RunWatcher
    from medallion_assets.operations.steps import steps_of
    from medallion_assets.orchestration.launch import catch_up

    watcher = RunWatcher()
    bugs = catch_up(workspace.project, watcher, certify=certify)
    return watcher.summarise(steps_of(workspace.project), bugs)
