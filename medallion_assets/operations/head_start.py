"""Letting databases work on their logs while a run imports the engine and checks the project."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from medallion_assets.contract.settings import read_settings
from medallion_assets.lake.database_files import followed_as
from medallion_resources.errors import MedallionError
from medallion_resources.paths import ProjectPaths


@contextmanager
def databases_started(project: Path | None) -> Iterator[None]:
    """It changes nothing. What is wrong with an address or the store is for the run itself to report."""
    paths = ProjectPaths.find(project)
    settings = read_settings(paths)
    with ExitStack() as stack:
        for database, url in settings.databases.items():
            from medallion_resources.databases.engines import implementation_of

            with suppress(MedallionError, OSError):
                if followed := followed_as(settings.store_of(paths), paths, database):
                    stack.enter_context(implementation_of(url).head_start(url, *followed))
        yield
