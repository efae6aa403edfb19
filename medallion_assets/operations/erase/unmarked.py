"""Personal columns that no contract marks: those that are named so, and those that a model passes on."""

import re
from collections.abc import Mapping

from medallion_assets.contract.column_lineage import model_lineage
from medallion_assets.contract.columns import Column
from medallion_assets.contract.model_tables import ModelTable
from medallion_assets.contract.project import Project

_NAMED = re.compile(
    r"(?P<email>e?mail(address)?)|(?P<name>(full|first|last|display)?name)|(?P<phone>(phone|mobile)(number)?)"
)


def named_as(column: str, kind: str) -> str | None:
    """Whether a column is the person's email, name or phone. A `manager_email` is someone else's."""
    found = _NAMED.fullmatch(column.lower().removeprefix(kind.lower()).replace("_", ""))
    return found.lastgroup if found else None


def with_inherited_marks(project: Project, model: ModelTable) -> dict[str, Column]:
    """A column that comes from an input's of the same name and type has that one's `subject` and `pii`."""
    inputs = {short: _columns_of(project, read.table) for short, read in model.contract.inputs.items()}
    lineage = model_lineage(model, project.tables)

    def marked(name: str, column: Column) -> Column:
        origins = lineage.get(name, {(short, name) for short in inputs})
        alike = [inputs[short][name] for short, each in origins if each == name and name in inputs.get(short, ())]
        marks = {(each.subject, each.pii) for each in alike if each.type == column.type or each.pii == "token"}
        # Any table may have an `id`.
        if name != "id":
            marks.discard((None, None))
        if column.subject or len(marks) != 1:
            return column
        ((subject, pii),) = marks
        return column.model_copy(update={"subject": subject, "pii": column.pii or pii})

    return {name: marked(name, column) for name, column in model.contract.columns.items()}


def _columns_of(project: Project, table: str) -> Mapping[str, Column]:
    if model := project.models.get(table):
        return with_inherited_marks(project, model)
    return project.source_of[table].contract.columns
