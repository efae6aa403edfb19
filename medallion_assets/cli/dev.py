import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from medallion_assets.cli.console import ProjectOption, open_workspace, say
from medallion_resources.paths import PROJECT_VARIABLE


def dev(
    port: Annotated[int, typer.Option(min=1, max=65535, help="The UI's port on 127.0.0.1.")] = 3000,
    project: ProjectOption = None,
) -> None:
    """Open Dagster's UI for the project, on loopback."""
    from medallion_assets.operations.preflight import preflight
    from medallion_assets.orchestration.instance import open_instance

    workspace = open_workspace(project)
    preflight(workspace)
    paths = workspace.project.paths
    open_instance(paths).dispose()
    os.environ |= {PROJECT_VARIABLE: str(paths.root), "DAGSTER_HOME": str(paths.dagster_home)}
    say(f"Dagster's UI is starting at http://127.0.0.1:{port}. Ctrl-C stops it.")
    sys.stdout.flush()
    dagster = str(Path(sys.executable).with_name("dagster"))
    os.execv(dagster, [dagster, "dev", "-m", "medallion_assets.definitions", "-h", "127.0.0.1", "-p", str(port)])
