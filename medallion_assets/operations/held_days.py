"""What a held day's rows were built from. The table's progress has moved on since, and they have not."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from medallion_assets.contract.days import Day, parse_day, shifted
from medallion_assets.contract.model_tables import ModelTable
from medallion_assets.lake.table import Table
from medallion_assets.layers.derived.build import ModelProgress
from medallion_assets.layers.workspace import Workspace
from medallion_assets.operations.read_only_lake import ReadOnlyLake
from medallion_assets.operations.recorded import recorded_model


@dataclass(frozen=True)
class Built:
    days: set[Day]
    table: Table
    model: ModelTable
    inputs: dict[str, Table]  # by full name


def as_built(workspace: Workspace, lake: ReadOnlyLake, table: Table, days: Collection[Day]) -> Iterator[Built]:
    """The newest states in which these days had today's files and were up to date, as far as those are kept."""
    project, left = workspace.project, set(days)
    name = table.spec.name
    for then in lake.states(project.tables[name]):
        if not left or then.spec.schema != table.spec.schema:
            return
        if not (chosen := left - _held(then)):
            continue
        chosen = {day for day in chosen if _files(then, day) == _files(table, day)}
        progress = then.progress_as(ModelProgress)
        if not chosen or not progress.model:
            continue
        model, inputs = recorded_model(workspace, project.models[name], progress.model), {}
        for read in model.contract.inputs.values():
            mark = progress.inputs.get(read.table)
            if mark is None or (found := lake.as_read_by(then, project.tables[read.table], mark)) is None:
                chosen = set()
                break
            inputs[read.table] = found
            # Within a product, a model sees rows that its input holds back, and those were not stored.
            if project.product_of.get(read.table) is project.product_of[name] and (held := _held(found)):
                reached = model.spec.own_days(shifted(held, -read.lookahead, read.lookback))
                chosen -= reached if read.by == "partition" else set(chosen)
        if chosen:
            left -= chosen
            yield Built(chosen, then, model, inputs)


def _held(table: Table) -> set[Day]:
    return set(map(parse_day, table.progress_as(ModelProgress).held))


def _files(table: Table, day: Day) -> set[str]:
    return {file.file_path for file in table.view.on_days([day]).files}
