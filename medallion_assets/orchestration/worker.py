"""The process that takes in new input under `medallion dev`. It stays loaded, so a run begins with no imports.

It does what the sensor `new_input` would, and executes the runs itself. It ends when its input closes, which happens
when its parent ends. Like any crash, its own costs only a rerun.
"""

import contextlib
import gc
import os
import select
import signal
import socket
import sys
import threading
import time
from pathlib import Path
from typing import NoReturn

import dagster as dg

from medallion_assets.contract.project import Project, load_project
from medallion_assets.layers.receipts import Receipts
from medallion_assets.layers.steps import Step, steps_of
from medallion_assets.operations.live_project import LiveProject
from medallion_assets.operations.preflight import check_code
from medallion_assets.orchestration import dagster_internals, worker_state
from medallion_assets.orchestration.calendars import calendars
from medallion_assets.orchestration.instance import open_instance
from medallion_assets.orchestration.jobs import console, named_jobs, partition_for
from medallion_assets.orchestration.launch import job_for
from medallion_assets.orchestration.liveness import UNFINISHED
from medallion_assets.orchestration.new_input import SENSOR, Decision, InputWatch, without_last_launch
from medallion_assets.orchestration.run_launcher import LOCATION, WORKER_TAG, worker_of
from medallion_assets.runtime.memory import peak_bytes
from medallion_assets.runtime.outcome import Outcome
from medallion_assets.runtime.workspace import Workspace
from medallion_resources.errors import MedallionError
from medallion_resources.folder_watch import FolderWatch
from medallion_resources.local_files import write_atomically
from medallion_resources.locks import exclusive
from medallion_resources.paths import ProjectPaths

# Between two looks, unless a file is heard to land. Topics, databases, buckets and edits are found this way.
_LOOK_SECONDS = 3
# It makes way for a new one once it has taken this much more than it began with.
_MOST_GROWTH_BYTES = 500 << 20
_GRACE_SECONDS = 2.5  # for a cancelled run to release its locks and delete its drafts
_CANCELLED = (dg.DagsterRunStatus.CANCELING, dg.DagsterRunStatus.CANCELED)


def work(paths: ProjectPaths, started_at: float) -> None:
    """`started_at` is from before this process imported what it runs."""
    # Within a run, Dagster takes this signal for a cancellation.
    signal.signal(signal.SIGINT, lambda *_: None)
    with exclusive(paths.dagster_home, "worker"):
        if not _is_parent_gone():
            Worker(paths, open_instance(paths)).serve(started_at)


class _Watcher:
    has_checked_fit = False

    def __init__(self, receipts: Receipts) -> None:
        self._receipts = receipts

    def progressed(self, step: Step, text: str) -> None:
        return

    def finished(self, step: Step, result: Outcome | MedallionError) -> None:
        self._receipts.finished(step, result)


class Worker:
    def __init__(self, paths: ProjectPaths, instance: dg.DagsterInstance) -> None:
        self._paths, self._instance = paths, instance
        self._name = f"{socket.gethostname()}:{paths.dagster_home}"
        self._state = worker_state.read(worker_state.file_of(paths))
        self._live: LiveProject | None = None
        self._watch: tuple[Project, InputWatch] | None = None
        self._landing = paths.landing
        self._run_id: str | None = None  # of the one at work
        self._is_ending = False

    def serve(self, started_at: float) -> None:
        """Returns when a new process should take over."""
        self._clear_up_after_predecessor()
        threading.Thread(target=self._follow_orders, name="orders", daemon=True).start()
        most_bytes, folder = peak_bytes() + _MOST_GROWTH_BYTES, FolderWatch()
        while peak_bytes() < most_bytes and not _has_edited_module(started_at):
            try:
                has_run = self._look_and_run()
            except (MedallionError, OSError) as error:
                has_run = False
                self._note(doing=f"Nothing runs until this is fixed: {error}")
            # Also after a run, during which a writer may have begun a file.
            folder.wait(self._landing, 0 if has_run else _LOOK_SECONDS)
        folder.close()

    def _look_and_run(self) -> bool:
        if dagster_internals.is_sensor_stopped(self._instance, LOCATION, SENSOR):
            self._note(doing="The sensor is stopped.")
            return False
        project, watch = self._loaded()
        workspace = Workspace.of(project)
        receipts = Receipts(workspace, steps_of(project))
        decision = watch.decide(self._instance, workspace, self._state.cursor, receipts.settled)
        if not decision.launches:
            self._note(cursor=decision.cursor, doing=decision.why_none)
            return False
        self._note(cursor=decision.cursor, doing="A run is at work.", is_running=True)
        try:
            self._run(project, decision, receipts)
        finally:
            receipts.save()
        self._note(is_running=False, deaths=0)
        return True

    def _run(self, project: Project, decision: Decision, receipts: Receipts) -> None:
        # A step that follows two jobs is in both.
        for job, calendar, steps, tags in decision.launches:
            tables = receipts.due(steps)
            for step in steps:
                if step.name in decision.due and tables.isdisjoint(step.written):
                    tables |= step.written
            if not tables:
                continue
            tags = tags | {WORKER_TAG: self._name, **dagster_internals.sensor_tags(SENSOR)}
            definition = job_for(project, job, tables, _Watcher(receipts))
            run = dagster_internals.InProcessRun(
                self._instance, definition, console("WARNING"), partition_for(calendar, tables), tags, LOCATION
            )
            self._run_id = run.run_id
            run.execute()
            self._run_id = None
            if self._is_ending:
                threading.Event().wait()  # for the other thread to end the process

    def _loaded(self) -> tuple[Project, InputWatch]:
        """The project as it is on disk now."""
        if self._live is None:
            project = load_project(self._paths.root)
            check_code(Workspace.of(project))
            self._live = LiveProject(project)
            gc.freeze()
        self._live.refresh()
        if self._live.problem:
            raise MedallionError(self._live.problem)
        project = self._live.project
        if self._watch is None or self._watch[0] is not project:
            groups = calendars(project)
            self._watch = project, InputWatch(project, groups, named_jobs(project, groups))
            self._landing = Path(project.settings.landing_of(project.paths))
        return self._watch

    def _clear_up_after_predecessor(self) -> None:
        for run in self._own_runs():
            self._instance.report_run_failed(run, "The run's process is gone. Nothing is lost; its work is done again.")
        if self._state.is_running:
            # Work that has ended two workers may have done so itself, and so waits as after any failure.
            cursor = self._state.cursor if self._state.deaths else without_last_launch(self._state.cursor)
            self._note(cursor=cursor, is_running=False, deaths=self._state.deaths + 1)

    def _follow_orders(self) -> NoReturn:
        """In a thread, since nothing interrupts a long query: end when the parent has, or the UI cancels a run."""
        try:
            while not _is_parent_gone(wait_seconds=0.5):
                if self._is_cancelled():
                    self._note(is_running=False)
                    break
            self._cancel_runs()
        finally:
            os._exit(0)

    def _cancel_runs(self) -> None:
        self._is_ending = True
        for run in self._own_runs():
            if run.status not in _CANCELLED:
                self._instance.report_run_canceling(run)
        os.kill(os.getpid(), signal.SIGINT)
        deadline = time.monotonic() + _GRACE_SECONDS
        while self._run_id and time.monotonic() < deadline:
            time.sleep(0.05)
        for run in self._own_runs():
            self._instance.report_run_canceled(run, "The run is stopped. Nothing is lost; its work is done again.")

    def _own_runs(self) -> list[dg.DagsterRun]:
        """Those that have not ended."""
        runs = self._instance.get_runs(dg.RunsFilter(statuses=UNFINISHED))
        return [run for run in runs if worker_of(run) == self._name]

    def _is_cancelled(self) -> bool:
        """The UI may also mark a run as cancelled without waiting for it."""
        run_id = self._run_id
        try:
            run = self._instance.get_run_by_id(run_id) if run_id else None
        except Exception:
            # Dagster's storage is busy or away. That is no order to stop, and each kind has its own errors.
            return False
        return run is not None and run.status in _CANCELLED

    def _note(self, **changes: object) -> None:
        state = self._state.model_copy(update=changes)
        if state != self._state:
            self._state = state
            write_atomically(worker_state.file_of(self._paths), state.model_dump_json())


def _is_parent_gone(wait_seconds: float = 0) -> bool:
    return bool(select.select([sys.stdin], [], [], wait_seconds)[0])


def _has_edited_module(since: float) -> bool:
    """The project's own code is read anew with its contracts, but not what that imports from elsewhere."""
    now = time.time()
    for module in list(sys.modules.values()):
        # Asking a lazy module for an attribute would load it.
        file = getattr(module, "__dict__", {}).get("__file__")
        with contextlib.suppress(OSError):
            if isinstance(file, str) and since < os.stat(file).st_ctime < now:  # noqa: PTH116  (there are thousands)
                return True
    return False
