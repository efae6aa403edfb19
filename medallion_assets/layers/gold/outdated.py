"""A product is not released from Silver rows that are known to be out of date."""

from collections.abc import Iterator

from medallion_assets.contract.source_columns import OUTDATED
from medallion_assets.lake.table import Table
from medallion_assets.runtime.waiting import Doubt
from medallion_assets.runtime.words import counted
from medallion_assets.runtime.workspace import Workspace


def outdated_inputs(workspace: Workspace, inputs: list[Table], up_to_date: dict[str, int]) -> list[Doubt]:
    """For each Silver table among or behind these inputs that has rows whose newest change is in quarantine.

    `up_to_date` has a snapshot of each table that is known to have none, and takes those found here.
    """
    doubts = {}
    for table in silver_behind(workspace, inputs):
        name = table.spec.name
        if workspace.project.source_of[name].contract.outdated_rows == "warn":
            continue
        if table.snapshot_id is None or up_to_date.get(name) == table.snapshot_id:
            continue
        if rows := table.view.count_values(OUTDATED):
            doubts[name] = Doubt(
                "outdated_rows",
                f"it reads {name}, where the newest change of {counted(rows, 'row')} is in "
                f"quarantine. Have a later change sent, or fix the contract and use `medallion replay start {name}`. "
                "To publish the older rows meanwhile, set `outdated_rows: warn` in that table's contract",
            )
        else:
            up_to_date[name] = table.snapshot_id
    return list(doubts.values())


def silver_behind(workspace: Workspace, inputs: list[Table]) -> Iterator[Table]:
    for table in inputs:
        model, source = workspace.project.models.get(table.spec.name), workspace.project.source_of.get(table.spec.name)
        if OUTDATED in table.spec.by_name:
            yield table
        elif source and source.history and table.spec.name == source.history.name:
            yield workspace.table(source.name)
        elif model and model.is_enriched:
            # An enriched table that lags still has the rows of the Silver that it read.
            marks, read = table.progress().inputs, []
            for name in set(model.short_names.values()) & marks.keys():
                above = workspace.table(name)
                read.append(above.at_version(marks[name].version) or above)
            yield from silver_behind(workspace, read)
