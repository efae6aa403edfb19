import contextlib
import signal
import socket
import time
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Annotated

import typer

from medallion_assets.cli import interrupts
from medallion_assets.cli.console import ProjectOption, complain, open_workspace, say
from medallion_resources.errors import MedallionError, UsageError
from medallion_resources.paths import ProjectPaths

if TYPE_CHECKING:
    from medallion_assets.operations.live_project import LiveProject
    from medallion_assets.orchestration.services import Services

_WORKER = "medallion_assets.cli.worker"


def dev(
    port: Annotated[int, typer.Option(min=1, max=65535, help="The UI's port on 127.0.0.1.")] = 3000,
    project: ProjectOption = None,
) -> None:
    """Open Dagster's UI on loopback, and keep every table up to date until stopped."""
    from medallion_assets.operations.live_project import LiveProject
    from medallion_assets.operations.preflight import check_code, preflight

    workspace = open_workspace(project)
    live = LiveProject(workspace.project)
    check_code(workspace)
    try:
        preflight(workspace)
    except MedallionError as error:
        # The fix may be a replay, which is launched from the UI.
        complain(f"These tables stop until this is fixed, and the others go on:\n{error}")
    with _alone(workspace.project.paths), contextlib.suppress(KeyboardInterrupt):
        _require_free(port)
        interrupts.leave_to_command()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, _interrupt_once)
        say("Starting Dagster…")
        from medallion_assets.orchestration.services import running_services

        with running_services(workspace.project.paths, port, _WORKER) as services:
            _serve(services, live)


def is_running(paths: ProjectPaths) -> bool:
    """Whether `medallion dev` is looking after this project."""
    try:
        with _alone(paths):
            return False
    except UsageError:
        return True


def _serve(services: "Services", live: "LiveProject") -> None:
    from medallion_assets.orchestration.alerts import describe_failure

    while not services.answers():
        services.require_alive()
        time.sleep(0.3)
    say(f"Dagster is ready at {services.url}. New input is taken in by itself. Ctrl-C stops it.")
    told = None
    while True:
        time.sleep(2)
        while services.worker_troubles:
            complain(services.worker_troubles.pop(0))
        services.require_alive()
        for run in services.newly_finished():
            ending = f"{run.job_name} {'succeeded' if run.is_success else 'was cancelled'}."
            if run.is_failure:
                ending = describe_failure(live.project, services.instance, run)["text"].partition(": ")[2]
            say(f"{time.strftime('%H:%M:%S')} {ending} {services.url}/runs/{run.run_id}")
        if live.refresh():
            say("The project changed, and is loaded again." if services.reload() else "Reload the project in the UI.")
        if live.problem and live.problem != told:
            complain(f"Nothing runs until this is fixed:\n{live.problem}")
        told = live.problem


def _alone(paths: ProjectPaths) -> AbstractContextManager[object]:
    from filelock import FileLock, Timeout

    folder = paths.dagster_home
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(folder / "dev.lock").acquire(timeout=0.3)
    except Timeout:
        raise UsageError(f"`medallion dev` is already running with {folder}. Use that one, or stop it first.") from None


def _require_free(port: int) -> None:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError as error:
            raise UsageError(f"Port {port} cannot be used ({error.strerror}). Choose another with --port N.") from None


def _interrupt_once(*_: object) -> None:
    # A second signal would cut the shutdown short, and leave children behind.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt
