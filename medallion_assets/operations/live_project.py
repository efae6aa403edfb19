"""A project whose contracts may be edited while a long-lived process uses it."""

import threading
import time
from collections.abc import Iterator
from pathlib import Path

from medallion_assets.contract.dbt.product import dbt_files
from medallion_assets.contract.project import Project, load_project
from medallion_assets.operations.preflight import check_code
from medallion_assets.runtime.workspace import Workspace
from medallion_resources.errors import MedallionError

# What fixes a broken project may be a file that its last good state did not name.
_RETRY_SECONDS = 15


class LiveProject:
    def __init__(self, project: Project) -> None:
        self.project = project  # its last good state
        self.problem: str | None = None
        self._stamp, self._tried_at = _stamp(project), time.monotonic()
        # A load takes seconds. A file that was deleted meanwhile shows only in its folder's time.
        folders = {path.parent for path in self._stamp} - {project.paths.root}
        if any(_may_be_missed(path, project) for path in (*self._stamp, *folders)):
            self._stamp = {}
        self._lock = threading.Lock()

    def refresh(self) -> bool:
        """Load the project again if its files have changed. True if `project` is now a new one."""
        with self._lock:
            stamp = _stamp(self.project)
            if stamp == self._stamp and not (self.problem and time.monotonic() - self._tried_at > _RETRY_SECONDS):
                return False
            self._stamp, self._tried_at = stamp, time.monotonic()
            try:
                project = load_project(self.project.paths.root)
                check_code(Workspace.of(project))
            except MedallionError as error:
                self.problem = str(error)
                return False
            # The earlier stamps count, so that an edit made during the load is seen next time.
            self._stamp = {path: stamp.get(path, found) for path, found in _stamp(project).items()}
            if any(_may_be_missed(path, project) for path in self._stamp.keys() - stamp.keys()):
                self._stamp = {}
            self.project, self.problem = project, None
            return True


def _stamp(project: Project) -> dict[Path, tuple[int, int] | None]:
    return {path: _stat(path) for path in _files(project)}


def _may_be_missed(path: Path, project: Project) -> bool:
    """Whether it has changed since the project's load began."""
    found = _stat(path)
    return found is not None and found[1] >= project.read_from_ns


def _stat(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_ctime_ns


def _files(project: Project) -> Iterator[Path]:
    root = project.paths.root
    yield project.paths.settings
    yield from (path for path in project.paths.contracts.rglob("*") if path.suffix.lower() in (".yaml", ".yml"))
    for source in project.sources:
        yield from (root / name for name in (*source.contract.mappings.values(), source.contract.avro_schema) if name)
    for product in project.products:
        yield from dbt_files(root, product)
    codes = [source.split for source in project.sources if source.split]
    for model in project.models.values():
        codes += [model.code, *model.readers.values()]
    for code in codes:
        yield code.path
        for module in (root.joinpath(*name.split(".")) for name in code.helpers):
            yield from (module.with_suffix(".py"), module / "__init__.py")
