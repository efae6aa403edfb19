from typing import Annotated

import typer

from medallion_assets.cli.console import ProjectOption, open_workspace, say
from medallion_assets.runtime.words import counted


def catalog(
    file_name: Annotated[
        str | None, typer.Option("--output", metavar="FILE", help="An .html file; by default lake/catalog.html.")
    ] = None,
    project: ProjectOption = None,
) -> None:
    """Write one HTML page that describes every Gold table. It holds no rows, and needs no server."""
    from medallion_assets.cli.output_file import output_file, writing
    from medallion_assets.operations.catalog import DEFAULT_FILE, read_catalog
    from medallion_assets.operations.catalog.render import render

    chosen = None if file_name is None else output_file(file_name, (".html", ".htm"))
    workspace = open_workspace(project)
    file = chosen or workspace.lake.folder / DEFAULT_FILE
    content = read_catalog(workspace)
    page = render(content)
    with writing(file) as draft:
        draft.write_bytes(page)
    say(f"Wrote the catalogue of {counted(len(content.tables), 'Gold table')} to {file}. Open it in a browser.")
