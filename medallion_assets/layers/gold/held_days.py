"""Certified days that are held as they were signed off, though their model would give other rows by now."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from medallion_assets.contract.days import Day, day_text, in_order
from medallion_assets.contract.model_tables import ModelTable, Product
from medallion_assets.contract.project import Project
from medallion_assets.lake import releases
from medallion_assets.lake.lake import Lake
from medallion_assets.lake.read_only import ReadOnlyLake
from medallion_assets.lake.releases import MayRestate
from medallion_assets.lake.table import Table
from medallion_assets.layers.derived.inputs import Inputs
from medallion_assets.layers.derived.progress import ModelProgress
from medallion_assets.layers.derived.recorded import recorded_model
from medallion_assets.runtime.workspace import Workspace


@dataclass(frozen=True)
class Built:
    days: set[Day]
    table: Table
    model: ModelTable
    inputs: dict[str, Table]  # by full name


def pending_restatements(workspace: Workspace) -> dict[str, list[Day]]:
    """By table: the certified days that would be different if they were built now."""
    certified, pending = releases.certifications(workspace.lake), dict[str, list[Day]]()
    for name, product in workspace.project.product_of.items():
        if certification := certified.get(product.name):
            held = workspace.table(name).progress_as(ModelProgress).held_days
            pending[name] = in_order(filter(certification.covers, held))
    return {name: days for name, days in pending.items() if days}


def days_to_restate(workspace: Workspace, table: Table) -> list[Day]:
    """Those of one table. The ledger is read only if it holds any day."""
    product = workspace.project.product_of.get(table.spec.name)
    if product is None or not (held := table.progress_as(ModelProgress).held_days):
        return []
    certification = releases.certifications(workspace.lake).get(product.name)
    return in_order(filter(certification.covers, held)) if certification else []


def keep_certified_days(production: Lake, branch: Lake, product: Product, replayed: MayRestate) -> None:
    """Give the branch production's rows for every certified day that is not `replayed`.

    Such a day is marked as held, so it is built again, and any difference waits as a pending restatement.
    """
    certified = releases.certifications(production).get(product.name)
    for model in product.tables:
        published = production.table(model.spec)
        if certified is None or published.snapshot is None or published.why_unusable:
            continue
        with branch.writing(model.spec) as table:
            differing = table.view.days_with_other_files(published.view)
            days = {day for day in differing if certified.covers(day) and not replayed(model.name, day)}
            if not days:
                continue
            theirs = published.progress_as(ModelProgress)
            progress = table.progress_as(ModelProgress).after_changing(days)
            progress.held = list(map(day_text, in_order(days | progress.held_days | theirs.held_days)))
            progress.held_for_code = sorted({*progress.held_for_code, *theirs.held_for_code})
            kept = published.view.on_days(days)
            # A column that was added on both sides has two field ids, so those rows are written again.
            files = kept.files if published.schema.fields == table.schema.fields else table.write(kept.read())
            table.commit(table.view.without(table.view.on_days(days)).plus(files), progress)


def as_built(workspace: Workspace, lake: ReadOnlyLake, table: Table, days: Collection[Day]) -> Iterator[Built]:
    """The newest states in which these days had today's files and were up to date, as far as those are kept."""
    project, left = workspace.project, set(days)
    name = table.spec.name
    for then in lake.states(project.tables[name]):
        if not left or then.spec.schema != table.spec.schema:
            return
        progress = then.progress_as(ModelProgress)
        if not (chosen := left - progress.held_days):
            continue
        chosen -= then.view.days_with_other_files(table.view)
        if not chosen or not progress.model:
            continue
        model, inputs = recorded_model(workspace, project.models[name], progress.model), {}
        for read in model.contract.inputs.values():
            mark = progress.inputs.get(read.table)
            if mark is None or (found := lake.as_read_by(then, project.tables[read.table], mark)) is None:
                chosen = set()
                break
            inputs[read.table] = found
        if chosen and (chosen := _apart_from_holds(project, model, inputs, chosen)):
            left -= chosen
            yield Built(chosen, then, model, inputs)


def _apart_from_holds(project: Project, model: ModelTable, tables: dict[str, Table], days: set[Day]) -> set[Day]:
    """Within a product, a model sees rows that its input holds back, and those were not stored."""
    inputs = Inputs.stored(model, tables.__getitem__)
    for short, name in model.short_names.items():
        held = tables[name].progress_as(ModelProgress).held_days
        if held and project.product_of.get(name) is project.product_of[model.name]:
            is_by_day = inputs.plan.is_daily and inputs.plan.reads_by_partition(short)
            days = days - inputs.reach.of_days(short, held) if is_by_day else set()
    return days
