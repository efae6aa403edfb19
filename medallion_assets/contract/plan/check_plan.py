"""The plan of a SQL check: which rows it must see again after a change."""

from collections.abc import Mapping
from dataclasses import replace

import sqlglot

from medallion_assets.contract.plan.analysis import analyse
from medallion_assets.contract.plan.choice import type_name
from medallion_assets.contract.plan.needs import Plan
from medallion_assets.contract.plan.relations import Map, Query, Relation, Scan
from medallion_assets.contract.plan.sql_plan import used_names
from medallion_assets.contract.plan.sql_query import QueryReader
from medallion_assets.contract.plan.terms import Term, is_key_type
from medallion_assets.contract.spec import TableSpec


def check_plan(
    sql: str, tables: Mapping[str, TableSpec], columns: Mapping[str, list[str]], short_names: Mapping[str, str]
) -> tuple[bool, Plan]:
    """Whether it judges each row of one table on its own, and otherwise a plan by a column of its result.

    The plan's inputs have the tables' full names. `columns` are those that the check sees of each.
    """
    types = {name: {column: _type_of(spec, column) for column in columns[name]} for name, spec in tables.items()}
    names = {name.lower(): name for name in tables} | {short.lower(): name for short, name in short_names.items()}
    try:
        tree = next(each for each in sqlglot.parse(sql, dialect="duckdb") if each)
        query = QueryReader(names, types, constants=set()).read(tree)
        if _is_row_by_row(query.relation):
            return True, Plan()
        return False, replace(_by_best_key(query, tables), names=used_names(tree, query))
    except Exception:  # sqlglot does not know all of DuckDB's SQL, and fails in many ways
        return False, Plan()


def _type_of(spec: TableSpec, column: str) -> str:
    """A model sees a UUID as text, and a check does not."""
    kind = spec.by_name[column].type
    return kind.duckdb if kind.kind == "uuid" else type_name(kind)


def _is_row_by_row(relation: Relation) -> bool:
    """An aggregate with no `group by` is a Map too, but lets no column of a single row through."""
    columns = set(relation.columns)
    while isinstance(relation, Map):
        values = [relation.values[column] for column in columns]
        columns = {value.column for value in values if isinstance(value, Term)}
        relation = relation.child
    return isinstance(relation, Scan) and bool(columns)


def _by_best_key(query: Query, tables: Mapping[str, TableSpec]) -> Plan:
    def cost(plan: Plan) -> tuple[int, bool, bool, bool]:
        sliced = [need for need in plan.needs if not need.anchors]
        is_table_key = all(need.column in tables[need.input].key for need in sliced)
        is_identifier = all(need.column.lower().endswith(("id", "key")) for need in sliced)
        return len(plan.whole), plan.reads_again, not is_table_key, not is_identifier

    plans = []
    for column in query.columns:
        if is_key_type(column.type) and column.type != "BOOLEAN":
            plan = analyse(query.relation, Term(column), None, tables)
            if not plan.is_whole:
                plans.append(replace(plan, key=column.name))
    return min(plans, key=cost, default=Plan())
