"""The command line. Each command imports what it needs when it runs, so that --help and sql start quickly."""

import atexit
import gc
import os
import sys

import typer

from medallion_assets.cli import (
    backfill,
    certify,
    console,
    contracts,
    demo,
    dev,
    erase,
    init,
    maintain,
    metrics,
    quarantine,
    recover,
    replay,
    reset,
    run,
    sql,
    status,
    trace,
    verify,
)
from medallion_resources.errors import MedallionError

app = typer.Typer(
    name="medallion",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.callback(help="A lakehouse from YAML contracts.")(console.remember_project)
for command in (
    init.init,
    demo.demo,
    run.run,
    dev.dev,
    status.status,
    sql.sql,
    quarantine.quarantine,
    trace.trace,
    verify.verify,
    backfill.backfill,
    certify.certify,
    reset.reset,
    maintain.maintain,
    erase.erase,
    recover.recover,
    metrics.metrics,
):
    app.command()(command)
app.add_typer(replay.app, name="replay")
app.add_typer(contracts.app, name="contracts")


def main() -> None:
    # Imports make a million objects that never die, and a load frees and takes the same large buffers over and over.
    gc.set_threshold(50_000, 20, 20)
    atexit.register(gc.freeze)
    os.environ.setdefault(
        "_RJEM_MALLOC_CONF", f"dirty_decay_ms:5000,narenas:{1 + (os.cpu_count() or 1) // 4}"
    )  # Polars
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "5000")  # Arrow
    try:
        app()
    except MedallionError as error:
        console.complain(str(error))
        sys.exit(error.exit_status)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        console.complain(
            f"{error.filename or 'A file'} cannot be used: {error.strerror or error}. Mend that, and try again."
        )
        sys.exit(1)
