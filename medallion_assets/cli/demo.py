import contextlib
import datetime as dt
import io
import shlex
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import typer

from medallion_assets.cli.console import open_workspace, print_table, say
from medallion_assets.cli.demo_project import DemoProject
from medallion_assets.cli.dev import is_running
from medallion_assets.cli.run import run_project
from medallion_assets.cli.sql import sql
from medallion_assets.runtime.words import counted
from medallion_resources.errors import UsageError

_LIVE_SECONDS, _ROUND_SECONDS = 120, 5


def demo(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Which demo.")] = "commerce",
    live: Annotated[bool, typer.Option("--live", help="Keep landing changes, and show Gold follow them.")] = False,
    seconds: Annotated[
        int | None,
        typer.Option(min=1, max=3600, help=f"How long --live runs; {_LIVE_SECONDS} if not given."),
    ] = None,
    project: Annotated[
        Path | None,
        typer.Option(
            "--project",
            metavar="DIR",
            help="A new, empty or demo folder; else the current one if it is such, else ./medallion-demo.",
        ),
    ] = None,
) -> None:
    """Generate a few days of data, and run it through to Gold."""
    if seconds and not live:
        raise UsageError("--seconds says how long --live runs. Add --live, or remove it.")
    sample = DemoProject(name, project)
    root = sample.paths.root
    if landed := sample.land():
        say(f"Wrote {counted(landed, 'file')} to {root}: {sample.demo.ABOUT}.", "")
    else:
        say(f"The demo's files are already in {root}.", "")
    if status := run_project(root):
        raise typer.Exit(status)
    say("", sample.demo.HEADLINE, "")
    sql(sample.demo.HEADLINE, project=root)
    if live:
        with contextlib.suppress(KeyboardInterrupt):
            _keep_landing(sample, seconds or _LIVE_SECONDS)
        if is_running(sample.paths):
            say("", "The last files may still be on their way to Gold. `medallion status` shows what is pending.")
    _say_what_to_try(sample, name)


def _keep_landing(sample: DemoProject, seconds: int) -> None:
    say("", f"Landing changes for {counted(seconds, 'second')}, and showing the rows that change. Ctrl-C stops it.")
    deadline, shown = time.monotonic() + seconds, _headline(sample)[1]
    while (began := time.monotonic()) < deadline:
        landed, watched = sample.land(more=True), is_running(sample.paths)
        taker = "the sensors of `medallion dev` take them" if watched else "running them"
        say("", f"{dt.datetime.now(dt.UTC):%H:%M:%S} UTC  landed {counted(landed, 'file')}; {taker}")
        if not watched:
            _run_quietly(sample.paths.root)
        header, rows = _headline(sample)
        if changed := [row for row in rows if row not in shown]:
            print_table(header, changed, right=range(1, len(header)), indent="  ")
        shown = rows
        sys.stdout.flush()
        time.sleep(max(0, min(began + _ROUND_SECONDS, deadline) - time.monotonic()))


def _run_quietly(root: Path) -> None:
    # In a thread, so that Ctrl-C lets the round end. Dagster would take it, and fail the run.
    with contextlib.redirect_stdout(io.StringIO()) as summary, ThreadPoolExecutor(1) as thread:
        status = thread.submit(run_project, root).result()
    if status:
        print(summary.getvalue(), end="")
        raise typer.Exit(status)


def _headline(sample: DemoProject) -> tuple[list[str], list[tuple[str, ...]]]:
    from medallion_assets.operations.query import add_lake_views
    from medallion_resources import duck

    with duck.connect() as connection:
        add_lake_views(connection, open_workspace(sample.paths.root), all_layers=False)
        found = connection.sql(sample.demo.HEADLINE)
        return found.columns, found.select("coalesce(columns(*)::varchar, 'NULL')").fetchall()


def _say_what_to_try(sample: DemoProject, name: str) -> None:
    # After `make demo`, the command is in a virtual environment that may not be active.
    program = Path(sys.argv[0]).resolve()
    found = shutil.which("medallion")
    say("", "Try next:")
    if not (found and Path(found).resolve() == program) and (activate := program.with_name("activate")).exists():
        say(f"  . {shlex.quote(str(activate))}")
    if sample.paths.root != Path.cwd():
        say(f"  cd {shlex.quote(str(sample.paths.root))}")
    commands = [
        *sample.demo.NEXT,
        ("catalog", "write a page about Gold for analysts"),
        ("dev", "open Dagster's UI"),
        (f"demo {name} --live", "watch changes flow through"),
    ]
    width = max(len(command) for command, _ in commands)
    say(*(f"  medallion {command:<{width}}  # {why}" for command, why in commands))
