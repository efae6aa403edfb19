import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from medallion_assets.cli.console import ProjectOption, open_workspace, print_table, say
from medallion_assets.runtime.words import counted
from medallion_resources.errors import UsageError

if TYPE_CHECKING:
    from medallion_assets.operations.erase import Plan, Receipt
    from medallion_assets.operations.erase.requests import Request
    from medallion_assets.runtime.workspace import Workspace

_SHOWN_FILES = 10


def erase(
    kind: Annotated[
        str | None,
        typer.Argument(metavar="KIND", help="A contract's `subject`, such as customer. Without it: finish what waits."),
    ] = None,
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="ID", help="Values of such a column: ids or email addresses.")
    ] = None,
    by: Annotated[
        str | None, typer.Option(metavar="NAME", help="Who decided, for the receipt. Required, but for --dry-run.")
    ] = None,
    from_file: Annotated[
        Path | None, typer.Option("--from-file", metavar="FILE", help="More ids, one to a line.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would go, and change nothing.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    later: Annotated[bool, typer.Option("--later", help="Leave the request for the scheduled job.")] = False,
    project: ProjectOption = None,
) -> None:
    """Remove people from every table, file and snapshot for good, and search the lake to prove it."""
    from medallion_assets.operations import erase as erasure
    from medallion_assets.operations.erase.requests import waiting
    from medallion_assets.operations.replay.decide import named

    workspace = open_workspace(project)
    if kind is None:
        if from_file:
            raise UsageError("Say what the ids are, as in `medallion erase customer --from-file ids.txt --by NAME`.")
        requests = waiting(workspace.lake)
        lines = [f"Request {each.id} of {each.by} waits: {_asked_for(each)}." for each in requests]
        if not lines and erasure.has_work(workspace.lake):
            lines = ["Rows have passed to or from erased people, and what refers to them is yet to follow."]
        say(*lines or ["No erasure is waiting."])
        if dry_run or later:
            return
    else:
        people = [*(ids or ()), *_lines_of(from_file)]
        if by is None and not dry_run:
            raise UsageError("--by is missing. The receipt records who decided, as in --by 'Privacy team'.")
        actor = "" if dry_run else named(by or "")
        if not (dry_run or yes or sys.stdin.isatty()):
            raise UsageError("An erasure cannot be undone. Look at it with --dry-run, then pass --yes.")
        if dry_run or not yes:
            _show_plan(erasure.preview(workspace, kind, people))
            if dry_run or not typer.confirm("This cannot be undone. Erase?"):
                say("Nothing was changed.")
                return
        request = erasure.request_erasure(workspace, kind, people, actor)
        if later:
            say(f"Request {request.id} waits for the erasure job, or for `medallion erase`.")
            return
    for receipt in erasure.finish_erasures(workspace):
        _show_receipt(receipt)


def erase_late_rows(workspace: "Workspace") -> None:
    """After a run, which may have shown that stored rows refer to an erased person's."""
    # Erasure takes long to import, and most lakes have never had one.
    if not any(workspace.lake.store.list("erasures")):
        return
    from medallion_assets.operations.erase import finish_erasures

    for receipt in finish_erasures(workspace, only_late_rows=True):
        say("", "Rows that refer to an erased person's late records were stored, and are erased now:")
        _show_records(receipt.erased, receipt.unlinked)
        say(*receipt.summary)


def _lines_of(file: Path | None) -> list[str]:
    try:
        return [line for line in file.read_text(encoding="utf-8-sig").splitlines() if line.strip()] if file else []
    except (OSError, UnicodeError):
        raise UsageError(f"{file} cannot be read as UTF-8 text. Give a file with one id to a line.") from None


def _asked_for(request: "Request") -> str:
    return counted(len(request.ids), request.kind) if request.ids else "rows that refer to erased people's"


def _show_records(erased: dict[str, int], unlinked: dict[str, int]) -> None:
    if tables := sorted({*erased, *unlinked}):
        rows = ([name, f"{erased.get(name, 0):,}", f"{unlinked.get(name, 0):,}"] for name in tables)
        print_table(["records of", "erased", "unlinked"], rows, right=(1, 2))
    else:
        say("No Bronze record is theirs. They are kept out from now on all the same.")


def _show_list(title: str, lines: list[str]) -> None:
    if lines:
        say(title, *(f"  {line}" for line in lines))


def _show_shared(count: int) -> None:
    if count:
        say(f"Also someone else's, and so kept in that person's rows: {counted(count, 'identifier')}.")


def _show_plan(plan: "Plan") -> None:
    _show_records(plan.records(erased=True), plan.records(erased=False))
    _show_shared(plan.shared)
    _show_list("No person's own row has these ids. See whether they are mistyped:", plan.unknown)
    if plan.snapshots:
        say(f"{counted(len(plan.snapshots), 'reference snapshot')} would be rewritten.")
    _show_list("Built again, certified days included:", [model.name for model in plan.scope.models])
    if plan.since:
        say(f"The tables that change lose their snapshots since {plan.since:%Y-%m-%d %H:%M} UTC.")
    _show_list("These open replays end:", [replay.id for replay in plan.open_replays])
    files = plan.landing_files
    if len(files) > _SHOWN_FILES:
        files = [*files[:_SHOWN_FILES], f"and {len(files) - _SHOWN_FILES:,} more"]
    _show_list("These landing files held them:", files)
    _show_list("Out of reach:", plan.unreachable)


def _show_receipt(receipt: "Receipt") -> None:
    _show_records(receipt.erased, receipt.unlinked)
    _show_shared(receipt.shared_identifiers)
    if receipt.unknown_ids:
        asked = counted(receipt.subjects, "id")
        say(f"No {receipt.kind}'s own row had {receipt.unknown_ids:,} of the {asked}. Check for a mistyped one.")
    say(*receipt.summary)
    title = "Their name or number is still in these. See whether it is someone else's, or in free text:"
    _show_list(title, receipt.namesakes)
    _show_list("Out of reach, and for you to see to:", receipt.unreachable)
