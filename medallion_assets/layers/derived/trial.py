"""Running a model with no rows, to find what is wrong with it before anything is written."""

from collections.abc import Mapping
from functools import partial

import polars as pl

from medallion_assets.contract import restricted
from medallion_assets.contract.model_tables import ModelTable, Product
from medallion_assets.contract.project import Project
from medallion_assets.contract.purity.refusal import ImpureCodeError
from medallion_assets.layers.derived.output import extra_columns, shape_problems
from medallion_assets.layers.derived.polars_query import is_lazy_throughout
from medallion_assets.layers.derived.runner import Runner
from medallion_assets.runtime import user_code
from medallion_assets.runtime.blame import blaming
from medallion_assets.runtime.trials import Trial, try_all
from medallion_resources.errors import ContractError, MedallionError


def check_split_columns(project: Project, product: Product) -> None:
    """No contract says that such a column is restricted, so needing one stops only that product, and no ingestion."""
    trials: list[Trial] = []
    for model in product.tables:
        sources = (project.source_of.get(read.table) for read in model.contract.inputs.values())
        if any(source and source.split and source.current.private_columns for source in sources):
            trials.append((model.path, blaming(model.name)(partial(try_model, project, model))))
    try_all(project, trials)


def try_model(project: Project, model: ModelTable) -> None:
    """With no rows, which shows up unknown names."""
    for reader in model.readers.values():
        user_code.check_arguments(reader, 1, ())
    frames = model.empty_inputs(project.tables)
    if not model.code.is_sql:
        user_code.check_model_arguments(model.code, frames)
    try:
        made = _columns_made(model, frames)
    except ImpureCodeError:
        raise
    except ContractError:
        _blame_withheld_column(project, model, frames, None)
        raise
    # Other differences from the contract are for the table's `schema` check to report.
    if made is not None and made != model.contract.columns.keys():
        _blame_withheld_column(project, model, frames, made)


def try_result(project: Project, model: ModelTable) -> None:
    try:
        made = Runner(model.code, model.short_names, model.memory).run(model.empty_inputs(project.tables))
    except MedallionError:
        return  # it needs rows to run
    problems = shape_problems(model, made)
    # Without rows, Python that looks at its rows may give fewer columns, as a pivot does.
    is_certain = model.code.is_sql or bool(extra_columns(model, made)) or is_lazy_throughout(model, project.tables)
    if problems and is_certain:
        raise ContractError(
            f"in {model.name}, {'; '.join(problems)}. Make {model.code.reference} and the contract agree."
        )


def _columns_made(model: ModelTable, frames: Mapping[str, pl.DataFrame]) -> set[str] | None:
    """Those of the contract that the model gives. None if it needs rows to run, as it rightly may."""
    try:
        made = Runner(model.code, model.short_names, model.memory).run(frames)
        return set(made.columns) & model.contract.columns.keys()
    except ContractError:
        raise
    except MedallionError:
        return None


def _blame_withheld_column(
    project: Project, model: ModelTable, frames: Mapping[str, pl.DataFrame], made: set[str] | None
) -> None:
    """If the model does better with the restricted columns, name one that it cannot do without."""
    specs = {name: project.tables[read.table] for name, read in model.contract.inputs.items()}
    whole = {**frames, **{name: spec.empty().select(spec.model_columns) for name, spec in specs.items()}}
    withheld = [(name, column) for name in specs for column in whole[name].columns if column not in frames[name]]

    def does_better() -> bool:
        try:
            now = _columns_made(model, whole)
        except ContractError:
            return False
        return made is None or (now or set()) > made

    if withheld and does_better():
        for name, column in withheld:
            whole[name] = whole[name].drop(column)
            if not does_better():
                why = restricted.why_withheld(model, name, column, project.tables)
                if restricted.is_made_by_split(project.source_of.get(specs[name].name), column):
                    raise restricted.SplitColumnError(
                        f"{why}. The split function makes it from a restricted column; if it is coarse enough, "
                        "give it `safe_for_gold: true` in its source's contract."
                    ) from None
                raise ContractError(f"{why}.") from None
