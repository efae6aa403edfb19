"""The columns that a select can tell from others. It gives the same without the rest."""

from sqlglot import exp

from medallion_assets.contract.plan.relations import Query


def used_names(tree: exp.Expr, query: Query) -> frozenset[str] | None:
    """In lower case. None if it may use columns that it does not name."""
    if query.has_others or tree.find(exp.Columns, exp.PositionalColumn, exp.Pivot, exp.Summarize):
        return None
    if any(join.method.upper() == "NATURAL" for join in tree.find_all(exp.Join)):
        return None
    if any(table.alias_column_names and isinstance(table.this, exp.Identifier) for table in tree.find_all(exp.Table)):
        return None
    stars = [star for star in tree.find_all(exp.Star) if not isinstance(star.parent, exp.Count)]
    if not all(map(_only_passes_on, stars)):
        return None
    aliases = {node.alias_or_name.lower() for node in tree.find_all(exp.Table, exp.Subquery)}
    if any(column.name.lower() in aliases and not column.table for column in tree.find_all(exp.Column)):
        return None  # perhaps a whole row
    names = {identifier.name.lower() for identifier in tree.find_all(exp.Identifier)}
    return frozenset(names | {column.name.lower() for column in query.columns})


def _only_passes_on(star: exp.Star) -> bool:
    """Not where the place of a column counts, or where rows are compared."""
    item = star.parent if isinstance(star.parent, exp.Column) else star
    select = item.parent
    if not isinstance(select, exp.Select) or select.args.get("group"):
        return False
    if (distinct := select.args.get("distinct")) and not distinct.args.get("on"):
        return False
    for clause in filter(None, (distinct, select.args.get("order"))):
        if clause.find(exp.Literal, exp.Var) or any(each.name.lower() == "all" for each in clause.find_all(exp.Column)):
            return False
    holder = select.parent
    if holder is None or isinstance(holder, exp.Exists):
        return True
    is_table = isinstance(holder, exp.CTE) or isinstance(holder.parent, exp.From | exp.Join)
    return is_table and not isinstance(holder, exp.SetOperation) and not holder.alias_column_names
