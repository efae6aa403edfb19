from typing import Annotated

import typer

from medallion_assets.cli.console import ProjectOption, open_workspace, say


def reset(
    table: Annotated[str, typer.Argument(help="A table with a source contract.")],
    by: Annotated[str | None, typer.Option(metavar="NAME", help="Who decided, for the ledger.")] = None,
    project: ProjectOption = None,
) -> None:
    """Record that the source starts anew, after a database restore or before a fresh snapshot."""
    from medallion_assets.operations.reset import reset_source

    workspace = open_workspace(project)
    say(*reset_source(workspace, workspace.project.find_source(table), by))
