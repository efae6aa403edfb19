import contextlib
import datetime as dt
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from medallion_assets.cli.console import (
    Format,
    FormatOption,
    ProgressLine,
    ProjectOption,
    open_workspace,
    print_json,
    print_table,
    say,
)
from medallion_assets.cli.dagster_record import updating_dagster

if TYPE_CHECKING:
    from medallion_assets.operations.replay.store import Dossier
    from medallion_assets.runtime.workspace import Workspace

app = typer.Typer(no_args_is_help=True, help="Rebuild from Bronze, review, and approve.", rich_markup_mode=None)
ReplayId = Annotated[str, typer.Argument(metavar="ID", help="As `replay start` and `replay list` print it.")]
By = Annotated[str, typer.Option(metavar="NAME", help="Who decides. The name is recorded, not authenticated.")]


@contextlib.contextmanager
def followed(project: Path | None) -> Iterator["Workspace"]:
    """A workspace that tells of long work and waits on standard error."""
    workspace, progress = open_workspace(project), ProgressLine()
    progress.clear()
    try:
        yield replace(workspace, lake=replace(workspace.lake, say=progress.show))
    finally:
        progress.clear()


def _day(flag: str, text: str) -> Any:
    return typer.Option(flag, formats=["%Y-%m-%d"], metavar="DAY", help=text)


@app.command()
def start(
    table: Annotated[str, typer.Argument(metavar="TABLE", help="The table to rebuild. All below it follow.")],
    first: Annotated[dt.datetime | None, _day("--from", "The first day.")] = None,
    last: Annotated[dt.datetime | None, _day("--to", "The last day.")] = None,
    region: Annotated[str | None, typer.Option(metavar="NAME", help="Only rows of this region.")] = None,
    offsets: Annotated[
        list[str] | None, typer.Option(metavar="[PARTITION:]FIRST-LAST", help="Only these Kafka offsets.")
    ] = None,
    splitter: Annotated[
        str | None, typer.Option(metavar="DIGEST", help="Only records that this splitter read.")
    ] = None,
    quarantined: Annotated[bool, typer.Option("--quarantined", help="Only quarantined records that pass now.")] = False,
    pending: Annotated[bool, typer.Option("--pending", help="Only a Gold table's pending restatements.")] = False,
    refresh_sources: Annotated[
        bool, typer.Option("--refresh-sources", help="Enrich with the reference files as they are now.")
    ] = False,
    expect: Annotated[
        Path | None, typer.Option(metavar="FILE", help="CSV or Parquet of the table's known-good rows.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Stop after the impact manifest.")] = False,
    output: FormatOption = Format.TABLE,
    project: ProjectOption = None,
) -> None:
    """Build a candidate with the present code, which no reader of production sees."""
    from medallion_assets.operations.replay.bounds import Bounds
    from medallion_assets.operations.replay.start import start_replay

    bounds = Bounds(
        first=first.date() if first else None,
        last=last.date() if last else None,
        region=region,
        offsets=offsets or [],
        splitter=splitter,
        quarantined=quarantined,
        pending=pending,
    )
    with followed(project) as workspace:
        dossier = start_replay(
            workspace, table, bounds, refresh_sources=refresh_sources, expect=expect, dry_run=dry_run
        )
    _print(dossier, output)
    raise typer.Exit(int(dossier.replay.status == "blocked"))


@app.command()
def show(replay_id: ReplayId, output: FormatOption = Format.TABLE, project: ProjectOption = None) -> None:
    """Print a replay's impact and evidence."""
    from medallion_assets.operations.replay.store import find

    _print(find(open_workspace(project).lake, replay_id), output)


@app.command()
@updating_dagster
def approve(replay_id: ReplayId, by: By, output: FormatOption = Format.TABLE, project: ProjectOption = None) -> None:
    """Switch every table to the candidate, with what has arrived since applied on top."""
    from medallion_assets.operations.replay.promote import approve_replay

    with followed(project) as workspace:
        dossier = approve_replay(workspace, replay_id, by)
    _print_decision(dossier, output)


@app.command()
def reject(
    replay_id: ReplayId,
    by: Annotated[str | None, typer.Option(metavar="NAME", help="Who decides.")] = None,
    output: FormatOption = Format.TABLE,
    project: ProjectOption = None,
) -> None:
    """Discard the candidate."""
    from medallion_assets.operations.replay.decide import reject_replay

    _print_decision(reject_replay(open_workspace(project).lake, replay_id, by), output)


@app.command()
@updating_dagster
def rollback(replay_id: ReplayId, by: By, output: FormatOption = Format.TABLE, project: ProjectOption = None) -> None:
    """Undo an approved replay. Later data is kept."""
    from medallion_assets.operations.replay.promote import roll_back_replay

    with followed(project) as workspace:
        dossier = roll_back_replay(workspace, replay_id, by)
    _print_decision(dossier, output)


@app.command("list")
def list_replays(output: FormatOption = Format.TABLE, project: ProjectOption = None) -> None:
    """List the replays, oldest first."""
    from medallion_assets.operations.replay.store import all_replays

    replays = all_replays(open_workspace(project).lake)
    replays = [each for each in replays if not (each.is_plan and each.status in ("expired", "failed"))]
    if output is Format.JSON:
        print_json([replay.model_dump(mode="json", include=_PUBLIC) for replay in replays])
    elif replays:
        rows = [
            (r.id, r.table, r.bounds, r.status, f"{r.started_at:%Y-%m-%d %H:%M}", r.decided_by or "") for r in replays
        ]
        print_table(["id", "table", "bounds", "status", "started (UTC)", "decided by"], rows)
    else:
        say("There has been no replay.")


_PUBLIC = {"id", "table", "bounds", "status", "started_at", "decided_by", "decided_at", "releases", "old_releases"}


def _print(dossier: "Dossier", output: Format) -> None:
    from medallion_assets.operations.replay.sections import headline, sections

    replay, evidence = dossier.replay, dossier.evidence
    if output is Format.JSON:
        content = replay.model_dump(mode="json", include=_PUBLIC)
        content["manifest"] = dossier.manifest.model_dump(mode="json")
        content["evidence"] = evidence.model_dump(mode="json") if evidence else None
        content["report"] = str(dossier.report) if evidence else None
        print_json(content)
        return
    say(headline(dossier))
    for section in sections(dossier):
        say("", f"{section.title}:", *(f"  {note}" for note in section.notes))
        if section.rows:
            print_table(section.header, section.rows, section.numeric, indent="  ")
    say("", f"Manifest: {dossier.address('manifest.json')}", *([f"Report:   {dossier.report}"] if evidence else []))
    if replay.status == "ready":
        say(f"Query it:   medallion sql --replay {replay.id} 'select …'")
        say(f"Approve it: medallion replay approve {replay.id} --by NAME")


def _print_decision(dossier: "Dossier", output: Format) -> None:
    from medallion_assets.operations.replay.sections import headline, sections

    if output is Format.JSON:
        _print(dossier, output)
        return
    notes = [note for section in sections(dossier) if section.title == "Release" for note in section.notes]
    say(headline(dossier), *notes)
