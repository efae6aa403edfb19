import dataclasses
import datetime as dt
from typing import TYPE_CHECKING, Annotated

import typer

from medallion_assets.cli.console import (
    Format,
    FormatOption,
    ProjectOption,
    complain,
    open_workspace,
    print_json,
    print_table,
    say,
)
from medallion_assets.runtime.words import counted
from medallion_resources.errors import UsageError

if TYPE_CHECKING:
    from medallion_assets.operations.maintain import Report

_HEADER = ("table", "live files", "stored files", "stored bytes", "snapshots expired", "rows removed")
_LONGEST_GRACE = dt.timedelta(days=365)


def maintain(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would be done, and change nothing.")] = False,
    grace: Annotated[
        str, typer.Option(metavar="TIME", help="Keep the files of snapshots replaced this recently: 30m, 2h or 0.")
    ] = "1h",
    keep_recent_deletes: Annotated[
        bool,
        typer.Option("--keep-recent-deletes", help="Rewrite no file for a few recent deletes, as the schedule does."),
    ] = False,
    output: FormatOption = Format.TABLE,
    project: ProjectOption = None,
) -> None:
    """Merge small files, fold deletes in, expire snapshots, apply retain_rows, and delete unused files."""
    from medallion_assets.operations.maintain import maintain as maintain_lake

    wait, workspace = _grace(grace), open_workspace(project)
    report = maintain_lake(workspace, dry_run=dry_run, grace=wait, keep_recent_deletes=keep_recent_deletes)
    runs = 0
    if workspace.project.paths.dagster_home.exists():
        from medallion_assets.orchestration.instance import open_instance
        from medallion_assets.orchestration.run_history import prune_runs

        with open_instance(workspace.project.paths) as instance:
            runs = prune_runs(instance, workspace.project, dry_run=dry_run)
    if output is Format.JSON:
        tables = list(map(dataclasses.asdict, report.changes.values()))
        print_json(vars(report) | {"changes": tables, "dry_run": dry_run, "dagster_runs_deleted": runs})
    else:
        _print(report, runs, dry_run=dry_run)
    if report.problems:
        complain("\n".join(dict.fromkeys(report.problems)))
        raise typer.Exit(1)


def _grace(text: str) -> dt.timedelta:
    from medallion_assets.contract.fields import duration

    try:
        wait = dt.timedelta() if text == "0" else duration(text)
    except ValueError as error:
        raise UsageError(f"--grace {error}.") from None
    if wait > _LONGEST_GRACE:
        raise UsageError(f"--grace {text} is over a year. To keep snapshots longer, set `keep_snapshots`.")
    return wait


def _print(report: "Report", runs: int, *, dry_run: bool) -> None:
    from rich.filesize import decimal

    if not report.changes:
        say(*report.notes, "There is no table to maintain yet.")
        return
    rows = [
        (
            each.name,
            _moved(f"{each.data_files_before:,}", f"{each.data_files_after:,}") if each.data_files_before else "",
            _moved(f"{each.files_before:,}", f"{each.files_after:,}"),
            _moved(decimal(each.bytes_before), decimal(each.bytes_after)),
            f"{each.snapshots_expired:,}" if each.snapshots_expired else "",
            f"{each.rows_removed:,}" if each.rows_removed else "",
        )
        for each in report.changes.values()
    ]
    print_table(_HEADER, rows, right=range(1, len(_HEADER)))
    before, after = (
        f"{counted(report.total(f'files_{when}'), 'file')}, {decimal(report.total(f'bytes_{when}'))}"
        for when in ("before", "after")
    )
    deleted = counted(report.total("files_deleted"), "file")
    if runs:
        deleted += f" and {counted(runs, 'old Dagster run')}"
    say("", f"Before: {before}. After: {after}. {'Would delete' if dry_run else 'Deleted'} {deleted}.")
    if report.total("bytes_after") > report.total("bytes_before"):
        say("Merging takes space at first: the small files stay while `keep_snapshots` keeps a snapshot of them.")
    if waiting := report.total("files_waiting"):
        say(
            f"Left for readers of snapshots that were just replaced: {counted(waiting, 'file')}, "
            f"{decimal(report.total('bytes_waiting'))}. A later run deletes them, or --grace 0 does now."
        )
    for note in report.notes:
        say(note)
    if dry_run:
        say("Nothing was changed. The figures after leave out the files that merging would write and set free.")


def _moved(before: str, after: str) -> str:
    return before if before == after else f"{before} -> {after}"
