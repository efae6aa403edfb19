"""The columns that a select gives."""

from dataclasses import dataclass, field

from sqlglot import exp

from medallion_assets.contract.plan.relations import Cause
from medallion_assets.contract.plan.sql_groups import picked
from medallion_assets.contract.plan.sql_scope import Scope, bare_expression
from medallion_assets.contract.plan.terms import Term


@dataclass
class SelectList:
    values: list[tuple[str, Term | Cause]] = field(default_factory=list)
    of_one_row: list[Term] = field(default_factory=list)  # those of them that hold no aggregate
    has_others: bool = False


def select_list(select: exp.Select, scope: Scope) -> SelectList:
    """As far as it can be listed: an unknown column could shift or hide those after it."""
    listed = SelectList()
    for node in select.selects:
        value = bare_expression(node)
        if isinstance(value, exp.Star) or (isinstance(value, exp.Column) and value.is_star):
            columns = _starred(value, scope)
        elif _may_be_several(node):
            columns = None
        elif select.args.get("group") and (term := picked(node, scope)):
            listed.values.append((node.alias, term))
            continue
        else:
            name = node.alias or (value.name if isinstance(value, exp.Column) else "")
            columns = [(name, scope.value(node))]
        if columns is None:
            listed.has_others = True
            break
        listed.values += columns
        listed.of_one_row += [term for _, term in columns if isinstance(term, Term)]
    return listed


def _may_be_several(node: exp.Expr) -> bool:
    value = bare_expression(node)
    if isinstance(value, exp.Explode | exp.Unnest):
        # A struct unnests into its fields.
        return not node.alias or value.find(exp.Struct, exp.PropertyEQ, exp.Kwarg) is not None
    stars = [star for star in value.find_all(exp.Star) if star.parent_select is node.parent]
    return value.find(exp.Columns) is not None or any(not isinstance(star.parent, exp.Count) for star in stars)


def _starred(node: exp.Expr, scope: Scope) -> list[tuple[str, Term | Cause]] | None:
    if isinstance(node, exp.Column):
        star, source = node.this, scope.source(node.table)
        if source is None or source.has_others:
            return None
        columns = source.columns
    elif scope.has_others:
        return None
    else:
        star, columns = node, scope.star
    left_out, replaced, renamed = (star.args.get(key) or [] for key in ("except_", "replace", "rename"))
    changed = [*(each.name for each in left_out), *(each.alias for each in replaced), *(e.this.name for e in renamed)]
    names = [column.name.lower() for column in columns]
    if star.args.get("ilike") or any(names.count(name.lower()) != 1 for name in changed):
        return None
    new_values = {each.alias.lower(): scope.value(each) for each in replaced}
    new_names = {each.this.name.lower(): each.alias for each in renamed}
    gone = {each.name.lower() for each in left_out}
    return [
        (new_names.get(name, column.name), new_values.get(name, Term(column)))
        for name, column in zip(names, columns, strict=True)
        if name not in gone
    ]
