from pathlib import Path
from typing import Annotated

import typer

from medallion_assets.cli.console import ProjectOption, say


def export(
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to write; else odcs/ in the project's folder.")
    ] = None,
    project: ProjectOption = None,
) -> None:
    """Write each contract as an Open Data Contract Standard v3 file."""
    from medallion_assets.contract.odcs import write_odcs
    from medallion_assets.contract.project import load_project

    loaded = load_project(project)
    say(*map(str, write_odcs(loaded, out or loaded.paths.root / "odcs")))
