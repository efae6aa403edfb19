"""The command line. Each command imports what it needs when it runs, so that --help and sql start quickly."""

import os
import sys

import typer

from medallion_assets.cli import (
    backfill,
    catalog,
    certify,
    confirm,
    connect,
    console,
    contracts,
    demo,
    dev,
    erase,
    init,
    maintain,
    metrics,
    plan,
    quarantine,
    recover,
    replay,
    reset,
    run,
    show,
    sql,
    status,
    test,
    trace,
    verify,
)
from medallion_assets.cli.dagster_record import updating_dagster
from medallion_assets.cli.interrupts import ending_on_interrupt
from medallion_assets.cli.memory import keep_freed_memory
from medallion_resources.errors import MedallionError

_CANNOT_WRITE = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN", "SQLITE_READONLY")

app = typer.Typer(
    name="medallion",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.callback(help="A lakehouse from YAML contracts.")(console.common_options)
for command in (
    init.init,
    connect.connect,
    demo.demo,
    run.run,
    show.show,
    plan.plan,
    dev.dev,
    status.status,
    sql.sql,
    catalog.catalog,
    quarantine.quarantine,
    trace.trace,
    verify.verify,
    updating_dagster(backfill.backfill),
    updating_dagster(certify.certify),
    confirm.confirm,
    updating_dagster(reset.reset),
    connect.disconnect,
    updating_dagster(maintain.maintain),
    updating_dagster(erase.erase),
    updating_dagster(recover.recover),
    metrics.metrics,
):
    app.command()(command)
app.command("test")(test.run_tests)
app.add_typer(replay.app, name="replay")
app.add_typer(contracts.app, name="contracts")


@ending_on_interrupt()
def main() -> None:
    keep_freed_memory()
    try:
        app()
    except MedallionError as error:
        console.complain(str(error))
        sys.exit(error.exit_status)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        console.complain(
            f"{error.filename or 'A file'} cannot be used: {error.strerror or error}. Fix that, and try again."
        )
        sys.exit(1)
    except Exception as error:
        if (cause := _storage_failure(error)) is None:
            raise
        console.complain(
            f"Dagster's storage, in .dagster/ or $DAGSTER_HOME, cannot be written ({cause}). "
            "Free some disk space, and repeat the command. Nothing of the lake is lost."
        )
        sys.exit(1)


def _storage_failure(error: BaseException | None) -> str | None:
    """Dagster writes to SQLite from many places, and wraps its errors. The lake's catalog explains its own."""
    while error is not None:
        if getattr(error, "sqlite_errorname", "").startswith(_CANNOT_WRITE):
            return str(error)
        error = error.__cause__ or error.__context__
    return None
