import typer

from medallion_assets.cli.console import ProjectOption
from medallion_assets.cli.run import run_project


def certify(project: ProjectOption = None) -> None:
    """Bring every table up to date, then certify each product's complete days, as the daily publish does."""
    raise typer.Exit(run_project(project, certify=True))
