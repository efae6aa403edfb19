"""Following a select's columns back to its inputs.

Restricted columns are tracked with this, so it gives no answer where it might give half of one.
"""

import logging
from collections.abc import Mapping, Sequence
from typing import Literal

import sqlglot
from sqlglot import exp
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.scope import Scope, build_scope

Origins = set[tuple[str, str]]
Follow = Literal["all", "copies", "certain copies"]

# Its warnings are about writing SQL for other engines.
logging.getLogger("sqlglot").setLevel(logging.ERROR)


class _UnknownError(Exception):
    pass


def sql_lineage(
    text: str,
    inputs: Mapping[str, Sequence[str]],
    full_names: Mapping[str, str] | None = None,
    follow: Follow = "all",
) -> dict[str, Origins]:
    """The inputs' columns behind each output column, by its lower-case name. Filters and joins do not count.

    To `follow` only `copies` leaves out a column that is worked out. `certain copies` also leaves out one whose row
    an outer join may do without.
    """
    # A full name stays one name, which no CTE has.
    names = {name: name for name in inputs} | dict(full_names or {})
    schema: dict[str, object] = {
        _as_one_name(name): dict.fromkeys(inputs[short], "unknown") for name, short in names.items()
    }
    try:
        query = next(each for each in sqlglot.parse(text, dialect="duckdb") if each)
        _join_names(query, names)
        root = build_scope(qualify(query, dialect="duckdb", schema=schema, validate_qualify_columns=False))
    except Exception:  # sqlglot does not know all of DuckDB's SQL, and fails in many ways
        return {}
    if root is None or _hides_columns(root.expression):
        return {}
    tracer, found = _TRACERS[follow](root, inputs, names), {}
    for name in _names(root):
        try:
            found[name] = tracer.output(root, name)
        except (_UnknownError, RecursionError):
            continue
    return found


def _as_one_name(name: str) -> str:
    return name.replace(".", "___")


def _join_names(query: exp.Expr, names: Mapping[str, str]) -> None:
    for table in query.find_all(exp.Table):
        if (name := f"{table.db}.{table.name}".lower()) in names:
            if not table.alias:
                table.set("alias", exp.TableAlias(this=table.this))
            table.set("db", None)
            table.set("this", exp.to_identifier(_as_one_name(name)))
    for column in query.find_all(exp.Column):
        if f"{column.db}.{column.table}".lower() in names:
            column.set("db", None)


def _hides_columns(query: exp.Expr) -> bool:
    """Whether some select has columns that cannot be listed, which could also shift or shadow the others."""
    selected = (each for select in query.find_all(exp.Select) for each in select.selects)
    return query.find(exp.Columns, exp.Pivot) is not None or any(map(_may_be_several, selected))


def _may_be_several(selected: exp.Expr) -> bool:
    value = selected.unalias()
    if isinstance(value, exp.Explode | exp.Unnest):
        return not selected.alias or selected.alias.startswith("_col_")  # a struct unnests into its fields
    return isinstance(value, exp.Star | exp.Column | exp.Dot) and value.is_star


def _names(scope: Scope) -> list[str]:
    query = scope.expression.unnest()
    if isinstance(query, exp.SetOperation):
        left, right = map(_names, scope.set_operation_scopes)
        return left + [name for name in right if query.args.get("by_name") and name not in left]
    return [each.alias_or_name.lower() for each in query.selects] if isinstance(query, exp.Select) else []


class _Tracer:
    def __init__(self, root: Scope, inputs: Mapping[str, Sequence[str]], names: Mapping[str, str]) -> None:
        self.spelled: dict[tuple[str, str], tuple[str, str]] = {}
        for name, short in names.items():
            for column in inputs[short]:
                self.spelled[_as_one_name(name).lower(), column.lower()] = short, column
        self.scopes = {id(scope.expression): scope for scope in root.traverse()}
        self.known: dict[tuple[int, str], Origins] = {}

    def output(self, scope: Scope, name: str) -> Origins:
        if (id(scope), name) not in self.known:
            self.known[id(scope), name] = self._output(scope, name)
        return self.known[id(scope), name]

    def _output(self, scope: Scope, name: str) -> Origins:
        query, names = scope.expression.unnest(), _names(scope)
        if isinstance(query, exp.Lateral | exp.Unnest | exp.Values):
            return self._used_in(query, scope)
        # A recursive step is seen here without the branch that feeds it.
        if names.count(name) != 1 or self.scopes.get(id(scope.expression)) is not scope:
            raise _UnknownError
        if isinstance(query, exp.Select):
            return self._used_in(query.selects[names.index(name)], scope)
        origins: Origins = set()
        for branch in scope.set_operation_scopes:
            own = _names(branch)
            if not query.args.get("by_name"):
                if len(own) != len(names):
                    raise _UnknownError
                origins |= self.output(branch, own[names.index(name)])
            elif name in own:
                origins |= self.output(branch, name)
        return origins

    def _used_in(self, expression: exp.Expr, scope: Scope) -> Origins:
        origins: Origins = set()
        for node in expression.walk(prune=lambda node: isinstance(node, exp.Select | exp.SetOperation | exp.Column)):
            if isinstance(node, exp.Select | exp.SetOperation):
                if (inner := self.scopes.get(id(node))) is None:
                    raise _UnknownError
                origins = origins.union(*(self.output(inner, name) for name in _names(inner)))
            elif isinstance(node, exp.Column):
                origins |= self._column(node, scope)
            elif _reads_unnamed_columns(node):
                raise _UnknownError
        return origins

    def _column(self, column: exp.Column, scope: Scope) -> Origins:
        holder: Scope | None = scope
        while holder and column.table not in holder.sources:
            holder = holder.parent
        source = holder.sources[column.table] if holder and not column.is_star else None
        if isinstance(source, Scope):
            return self.output(source, column.name.lower())
        if holder is None or not isinstance(source, exp.Table):
            raise _UnknownError
        if isinstance(source.this, exp.Func):
            return self._used_in(source.this, holder)
        origin = self.spelled.get((source.name.lower(), column.name.lower()))
        if origin is None or source.alias_column_names:
            raise _UnknownError
        return {origin}


class _CopyTracer(_Tracer):
    def _used_in(self, expression: exp.Expr, scope: Scope) -> Origins:
        value = expression.unalias().unnest()
        # As in a union, each row has the value of one of these.
        if isinstance(value, exp.Coalesce):
            return {origin for each in (value.this, *value.expressions) for origin in self._used_in(each, scope)}
        if not isinstance(value, exp.Column):
            raise _UnknownError
        return self._column(value, scope)


class _CertainCopyTracer(_Tracer):
    def _used_in(self, expression: exp.Expr, scope: Scope) -> Origins:
        value = expression.unalias().unnest()
        if not isinstance(value, exp.Column):
            raise _UnknownError
        for join in scope.expression.args.get("joins", ()):
            is_joined = join.alias_or_name == value.table
            if join.side == "FULL" or join.side == ("LEFT" if is_joined else "RIGHT"):
                raise _UnknownError
        return self._column(value, scope)


_TRACERS = {"all": _Tracer, "copies": _CopyTracer, "certain copies": _CertainCopyTracer}


def _reads_unnamed_columns(node: exp.Expr) -> bool:
    """A whole row, a column by its number, or `column.function()`, which sqlglot takes for a schema's function."""
    if isinstance(node, exp.Star):
        return not isinstance(node.parent, exp.Count)
    if isinstance(node, exp.Dot):
        return isinstance(node.this, exp.Identifier)
    return isinstance(node, exp.TableColumn | exp.PositionalColumn)
