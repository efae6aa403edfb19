from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from medallion_assets.cli.console import ProjectOption, open_workspace
from medallion_assets.cli.dagster_record import update_dagster
from medallion_assets.cli.erase import erase_late_rows
from medallion_assets.cli.memory import starting_up
from medallion_assets.cli.summary import RunWatcher

if TYPE_CHECKING:
    from medallion_assets.layers.receipts import Receipts
    from medallion_assets.layers.steps import Step
    from medallion_assets.operations.step_groups import StepGroup
    from medallion_assets.runtime.workspace import Workspace


def run(
    select: Annotated[
        list[str] | None,
        typer.Option("--select", "-s", metavar="+TABLE+", help="Only this table; with +, all above or below it too."),
    ] = None,
    project: ProjectOption = None,
) -> None:
    """Bring every table up to date, and say what changed."""
    if select:
        raise typer.Exit(run_project(project, select=select))
    with ExitStack() as stack:
        with starting_up():
            from medallion_assets.operations.head_start import databases_started

            stack.enter_context(databases_started(project))
        status = run_project(project)
    # Not within the block, which reports a database's last error only if it ends with no exception.
    raise typer.Exit(status)


def run_project(project: Path | None, *, certify: bool = False, select: list[str] | None = None) -> int:
    """Runs the steps that may have work. If there are none, Dagster is not even imported."""
    with starting_up():
        from medallion_assets.layers.receipts import Receipts
        from medallion_assets.layers.steps import steps_of
        from medallion_assets.operations.forgotten_databases import forgotten_databases
        from medallion_assets.operations.preflight import preflight

        workspace = open_workspace(project)
        all_steps = steps_of(workspace.project)
        groups = _chosen_groups(workspace, all_steps, select)
        receipts = Receipts(workspace, all_steps)
        preflight(workspace, workspace.project.tables.keys() - receipts.settled)

    chosen = [step for group in groups for step in group.steps]
    tables = [spec.name for step in chosen for spec in step.tables]
    due = set(tables) if certify else receipts.due(chosen)
    watcher = RunWatcher(receipts)
    bugs = _launch(workspace, groups, due, watcher, certify=certify)
    steps = [step for step in chosen if not due.isdisjoint(step.written)]
    reported = {name for step in steps for name in step.written}
    watcher.warnings = receipts.warnings(name for name in tables if name not in reported)
    if not (bugs or watcher.has_errors):
        watcher.notes += _notes_after_success(workspace, receipts)
    receipts.save()
    watcher.notes += forgotten_databases(workspace)
    status = watcher.summarise(steps, bugs, f"Nothing new: every {'selected ' if select else ''}table is up to date.")
    erase_late_rows(workspace)
    update_dagster(workspace)
    return status


def _chosen_groups(workspace: "Workspace", steps: list["Step"], select: list[str] | None) -> list["StepGroup"]:
    from medallion_assets.operations.selection import selected_steps
    from medallion_assets.operations.step_groups import StepGroup, groups_in_use, step_groups

    groups = step_groups(workspace.project, steps)
    if not select:
        return groups_in_use(workspace, groups)
    names = {step.name for step in selected_steps(workspace.project, select)}
    return [StepGroup(group.regions, tuple(step for step in group.steps if step.name in names)) for group in groups]


def _launch(
    workspace: "Workspace", groups: list["StepGroup"], due: set[str], watcher: RunWatcher, *, certify: bool
) -> list[str]:
    from medallion_assets.orchestration.run_notes import has_abandoned_run

    # Dagster shows a run that was killed as running, until it is told.
    if not due and not has_abandoned_run(workspace.lake.warehouse):
        return []
    with starting_up():
        from medallion_assets.orchestration.launch import catch_up

    return catch_up(workspace.project, groups, due, watcher, certify=certify)


def _notes_after_success(workspace: "Workspace", receipts: "Receipts") -> list[str]:
    from medallion_assets.operations.changed_code import changes_not_applied
    from medallion_assets.operations.removed_tables import removed_tables

    tables, remarks = workspace.project.tables, receipts.remarks()
    for name in tables.keys() - remarks.keys():
        remarks[name] = list(changes_not_applied(workspace, [name]))
    receipts.keep_remarks(remarks)
    notes = [*(sentence for name in tables for sentence in remarks[name]), *removed_tables(workspace)]
    if any(workspace.lake.store.list("replays")):
        from medallion_assets.operations.replay.edits import clear_spent_plans

        clear_spent_plans(workspace)
    return notes
