"""The person in models' tables: the marks that their columns inherit, and the rows that cannot be made again."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache

import polars as pl

from medallion_assets.contract.column_lineage import Origin, copied_columns, model_lineage
from medallion_assets.contract.columns import Column
from medallion_assets.contract.model_tables import ModelTable
from medallion_assets.contract.product import ModelContract
from medallion_assets.contract.project import Project
from medallion_assets.contract.source_tables import Source
from medallion_assets.contract.spec import TableSpec
from medallion_assets.lake.horizon import below, latest_horizon
from medallion_assets.lake.table import FILE_ROWS
from medallion_assets.layers.derived.progress import ModelProgress
from medallion_assets.layers.derived.recorded import recorded_model
from medallion_assets.layers.suppression import subjects
from medallion_assets.layers.suppression.rows import files_naming, without_people
from medallion_assets.layers.suppression.subjects import Subjects
from medallion_assets.runtime.workspace import Workspace
from medallion_resources.errors import MedallionError

_Marks = set[tuple[str | None, str | None]]  # each a `subject` and a `pii`


def with_inherited_marks(project: Project, model: ModelTable) -> dict[str, Column]:
    """A column has the `subject` and `pii` of an input's that it copies, or comes from under the same name and type."""

    @cache
    def columns_of(table: str) -> Mapping[str, Column]:
        if above := project.models.get(table):
            return _marked_columns(project, above, columns_of)
        return project.source_of[table].contract.columns

    return _marked_columns(project, model, columns_of)


def _marked_columns(
    project: Project, model: ModelTable, columns_of: Callable[[str], Mapping[str, Column]]
) -> dict[str, Column]:
    inputs = {short: columns_of(read.table) for short, read in model.contract.inputs.items()}
    lineage, copies = model_lineage(model, project.tables), copied_columns(model, project.tables, certain=True)
    possible_copies = copied_columns(model, project.tables, certain=False)

    def marks_of(origins: Iterable[Origin]) -> _Marks:
        found = [inputs.get(short, {}).get(name) for short, name in origins]
        return {(each.subject, each.pii) if each else (None, None) for each in found}

    def marked(name: str, column: Column) -> Column:
        origins = lineage.get(name, {(short, name) for short in inputs})
        alike = [inputs[short][name] for short, each in origins if each == name and name in inputs.get(short, ())]
        marks: _Marks = {(each.subject, each.pii) for each in alike if each.type == column.type or each.pii == "token"}
        # Any table may have an `id`.
        if name != "id":
            marks.discard((None, None))
        # In a union, all of these must agree: a supplier may have a customer's number.
        marks |= marks_of((short, each) for short, each in copies.get(name, ()) if each != name)
        if not marks:
            marks = marks_of(possible_copies.get(name, ()))
        if column.subject or len(marks) != 1:
            return column
        ((subject, pii),) = marks
        return column.model_copy(update={"subject": subject, "pii": column.pii or pii})

    return {name: marked(name, column) for name, column in model.contract.columns.items()}


def _versions(workspace: Workspace, model: ModelTable, spec: TableSpec) -> list[ModelTable]:
    """The model, and then the one that built its table, if that is stuck with other columns."""
    if spec is not model.spec:
        built_by = workspace.table(model.name).progress_as(ModelProgress).model
        with contextlib.suppress(MedallionError):
            return [model, recorded_model(workspace, model, built_by)]
    return [model]


def _stored_contract(project: Project, versions: list[ModelTable], spec: TableSpec) -> ModelContract:
    """With the marks of the columns that the table has."""
    model, *earlier = versions
    columns = with_inherited_marks(project, model)
    known = {column.renamed_from: column for column in columns.values() if column.renamed_from} | columns
    for each in earlier:
        known = with_inherited_marks(project, each) | known
    return model.contract.model_copy(update={"columns": {name: known[name] for name in spec.by_name if name in known}})


def _copies_of(project: Project, model: ModelTable, source: Source, column: str) -> set[str]:
    """The model's columns that are that one of the source under any name, also by way of other models."""

    @cache
    def in_table(table: str) -> set[str]:
        if above := project.models.get(table):
            return in_model(above)
        return {column} if project.source_of[table].name == source.name else set()

    def in_model(each: ModelTable) -> set[str]:
        origins = {(short, name) for short, read in each.contract.inputs.items() for name in in_table(read.table)}
        copies = copied_columns(each, project.tables, certain=True)
        return {name for name, copied in copies.items() if copied <= origins}

    return in_model(model)


def _under_own_names(
    project: Project, model: ModelTable, source: Source, keys: pl.DataFrame, *, is_only_source: bool
) -> Iterator[pl.DataFrame]:
    """The source's keys, under each set of names that the model may have for them."""
    names = [_copies_of(project, model, source, column) for column in keys.columns]
    if keys.width > 1 and any(len(copies) > 1 for copies in names):
        names = [set() for _ in names]  # they may be of different rows
    # Any source may have an `id`.
    if keys.columns != ["id"] or is_only_source:
        names = [copies or {column} for copies, column in zip(names, keys.columns, strict=True)]
    for own in itertools.product(*map(sorted, names)):
        if len(set(own)) == keys.width:
            yield keys.rename(dict(zip(keys.columns, own, strict=True)))


def clean_model(
    workspace: Workspace, model: ModelTable, people: Subjects, deleted: Mapping[str, pl.DataFrame], *, stuck: bool
) -> None:
    """After its rebuild, which leaves held days and those below the horizon alone, and all if the table is `stuck`."""
    project, spec = workspace.project, workspace.table(model.name).stored_spec()
    versions = _versions(workspace, model, spec)
    contract = _stored_contract(project, versions, spec)
    tables_above = project.tables_above([model.name])
    above = [source for source in project.sources if tables_above & {spec.name for spec in source.silver_tables}]
    marks = [mark for mark in subjects.subject_marks(contract.columns) if mark[1] in people.values]
    unlink = contract.on_erase == "unlink" or any(source.contract.on_erase == "unlink" for source in above)
    is_marked = any(kind in people.values for _, kind in subjects.subject_marks(model.contract.columns))
    # With no subject column, a row is the person's if it has a deleted row's key.
    parents = [
        keys
        for source in above
        if not is_marked and deleted[source.name].height
        for keys in _under_own_names(
            project, versions[-1], source, deleted[source.name], is_only_source=len(above) == 1
        )
        if all(spec.schema.get(name) == kind for name, kind in keys.schema.items())
    ]
    if workspace.table(model.name).snapshot is None:
        return
    with workspace.lake.writing(spec) as table:
        view, read = table.view, map(project.tables.__getitem__, tables_above)
        horizon = latest_horizon(workspace.lake.table(each) for each in read if each.layer != "bronze")
        not_rebuilt = table.progress_as(ModelProgress).held_days | below(horizon, view.by_day())
        frozen = view if stuck else view.on_days(not_rebuilt)
        hit = files_naming(view, people, marks)
        for keys in parents:
            hit = hit.plus(frozen.without(hit).files_of(frozen.matching(keys, with_path=True)).files)
        for part in hit.in_parts(FILE_ROWS):
            rows = part.read()
            left, _ = without_people(rows, contract, people.in_rows(rows, marks), unlink)
            for keys in parents:
                left = left.join(keys, on=keys.columns, how="anti", maintain_order="left")
            view = view.without(part).plus(table.write(left))
        if hit.files:
            # Gold's version stays: it would have days built again that cannot be, or that are held anyway.
            table.commit(view, table.progress().after_changing(hit.by_day() if model.is_enriched else ()))
