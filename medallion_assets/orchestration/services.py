"""Dagster's code server, webserver and daemon for one project, as children of this process."""

import contextlib
import datetime as dt
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dagster as dg

from medallion_assets.orchestration import dagster_internals, worker_state
from medallion_assets.orchestration.instance import open_instance
from medallion_assets.orchestration.liveness import FINISHED
from medallion_assets.orchestration.run_launcher import LOCATION, RunLauncher
from medallion_resources.errors import MedallionError
from medallion_resources.paths import PROJECT_VARIABLE, ProjectPaths

HOST = "127.0.0.1"
_WEBSERVER = "medallion_assets.orchestration.webserver"
_DEFINITIONS = "medallion_assets.definitions"
_STOP_SECONDS = 20
_RESTART_SECONDS = 15
_RELOAD = "mutation($name: String!) { reloadRepositoryLocation(repositoryLocationName: $name) { __typename } }"
# Runs a module, and stops it when its input closes. That happens when the parent ends, even by SIGKILL.
_TETHER = """\
import os, runpy, signal, sys, threading, time
def follow():
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(30)
    os._exit(1)
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=follow, daemon=True).start()
try:
    runpy.run_module(sys.argv.pop(1), run_name="__main__")
except KeyboardInterrupt:
    pass
"""


class Services:
    def __init__(self, port: int, instance: dg.DagsterInstance, log: Path) -> None:
        self.instance, self.log = instance, log
        self._seen_until = dt.datetime.now(dt.UTC)
        self._reported: set[str] = set()
        self.url = f"http://{HOST}:{port}"
        self.children: dict[str, subprocess.Popen[bytes]] = {}
        self.worker_troubles: list[str] = []  # those that have not been told of yet
        self._worker: subprocess.Popen[bytes] | None = None
        self._stopping, self._starting_worker = threading.Event(), threading.Lock()

    def start(self, name: str, module: str, *arguments: str) -> None:
        self.children[name] = self._spawn("-c", _TETHER, module, *arguments)

    def keep_worker(self, module: str) -> None:
        """Starts one, and another whenever it ends."""
        threading.Thread(target=self._replace_workers, args=[module], name="workers", daemon=True).start()

    def newly_finished(self) -> list[dg.DagsterRun]:
        """The runs that have ended since the last call."""
        # A run's time is taken a little before it is stored, so the looks overlap.
        since, self._seen_until = self._seen_until - dt.timedelta(minutes=1), dt.datetime.now(dt.UTC)
        runs = self.instance.get_runs(dg.RunsFilter(statuses=FINISHED, updated_after=since))
        new, self._reported = [run for run in runs if run.run_id not in self._reported], {run.run_id for run in runs}
        return new[::-1]

    def require_alive(self) -> None:
        for name, child in self.children.items():
            if child.poll() is not None:
                raise MedallionError(
                    f"Dagster's {name} stopped with status {child.returncode}; {self.log} says why. "
                    "Nothing is lost: start `medallion dev` again."
                )

    def answers(self) -> bool:
        return self._ask("{ version }", {}, timeout=5)

    def reload(self) -> bool:
        return self._ask(_RELOAD, {"name": LOCATION}, timeout=180)

    def stop(self) -> None:
        with self._starting_worker:
            self._stopping.set()
        children = [*self.children.values(), *filter(None, [self._worker])]
        for child in children:
            assert child.stdin
            child.stdin.close()
        for child in children:
            try:
                child.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                child.kill()
                child.wait()

    def _replace_workers(self, module: str) -> None:
        told = None
        while True:
            started_at = time.monotonic()
            try:
                with self._starting_worker:
                    if self._stopping.is_set():
                        return
                    # Out of the reach of Ctrl-C, which would fail its run. Stopping it cancels the run.
                    worker = self._worker = self._spawn("-m", module, process_group=0)
            except OSError as error:
                trouble = f"No worker can be started, so new input waits: {error}. Fix that; it is tried again."
                if trouble != told:
                    self.worker_troubles.append(trouble)
                told = trouble
                self._stopping.wait(_RESTART_SECONDS)
                continue
            told = None
            if status := worker.wait():
                self.worker_troubles.append(
                    f"The worker ended with status {status}, and is replaced. Nothing is lost; see {self.log}."
                )
            if status > 0:  # an error, which may well recur
                self._stopping.wait(started_at + _RESTART_SECONDS - time.monotonic())

    def _spawn(self, *arguments: str, process_group: int | None = None) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-P", *arguments]
        with self.log.open("ab") as log:
            return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log, process_group=process_group)

    def _ask(self, query: str, variables: dict[str, Any], timeout: float) -> bool:
        body = json.dumps({"query": query, "variables": variables}).encode()
        request = urllib.request.Request(f"{self.url}/graphql", body, {"Content-Type": "application/json"})
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=timeout):
                return True
        except OSError:
            return False


@contextlib.contextmanager
def running_services(paths: ProjectPaths, port: int, worker_module: str) -> Iterator[Services]:
    """Only the webserver has a port. The code server listens on a Unix socket."""
    os.environ |= {
        PROJECT_VARIABLE: str(paths.root),
        "DAGSTER_HOME": str(paths.dagster_home),
        "DAGSTER_DISABLE_TELEMETRY": "1",
    }
    with contextlib.ExitStack() as stack:
        instance = stack.enter_context(open_instance(paths))
        log = paths.dagster_home / "dev.log"
        if log.exists():
            log.replace(log.with_suffix(".previous.log"))
        services = Services(port, instance, log)
        services.newly_finished()  # those are old news
        # Where runs are to be launched in another way, the sensor does it.
        has_worker = isinstance(instance.run_launcher, RunLauncher)
        if has_worker:
            os.environ[worker_state.VARIABLE] = str(worker_state.file_of(paths))
        with _children_print_to(log):
            server = stack.enter_context(dagster_internals.code_server(instance, _DEFINITIONS, paths.root, LOCATION))
        workspace = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "workspace.yaml"
        workspace.write_text(json.dumps({"load_from": [server]}), encoding="utf-8")
        stack.callback(_cancel_runs, instance, server["grpc_server"].get("socket"))
        stack.callback(services.stop)
        if has_worker:
            services.keep_worker(worker_module)
        common = ("--instance-ref", dg.serialize_value(instance.get_ref()), "--workspace", str(workspace))
        address = ("--host", HOST, "--port", str(port))
        services.start("webserver", _WEBSERVER, *address, "--dagster-log-level", "warning", *common)
        services.start("daemon", dagster_internals.DAEMON_MODULE, "run", "--log-level", "warning", *common)
        yield services


@contextlib.contextmanager
def _children_print_to(log: Path) -> Iterator[None]:
    """Dagster starts its code server with our own output, and a run from the UI prints every event there."""
    sys.stdout.flush()
    kept = {number: os.dup(number) for number in (1, 2)}
    try:
        with log.open("ab") as stream:
            for number in kept:
                os.dup2(stream.fileno(), number)
        yield
    finally:
        for number, copy in kept.items():
            os.dup2(copy, number)
            os.close(copy)


def _cancel_runs(instance: dg.DagsterInstance, socket: str | None) -> None:
    """The code server would outlive us to finish its runs. An interrupted run costs only a rerun."""

    def ours() -> list[dg.DagsterRun]:
        busy = [dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]
        runs = instance.get_runs(dg.RunsFilter(statuses=busy))
        return [run for run in runs if dagster_internals.code_server_socket(run) == socket]

    for run in ours():
        try:
            instance.run_launcher.terminate(run.run_id)
        except dg.DagsterError:
            # Ctrl-C has reached the code server and the run as well.
            instance.report_run_canceled(run, "`medallion dev` was stopped.")
    deadline = time.monotonic() + _STOP_SECONDS
    while ours() and time.monotonic() < deadline:
        time.sleep(0.2)
    for run in ours():
        instance.report_run_canceled(run, "`medallion dev` was stopped.")
