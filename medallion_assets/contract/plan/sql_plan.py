"""The plan of a SQL model."""

import logging
from dataclasses import replace

import sqlglot

from medallion_assets.contract.model_tables import ModelTable
from medallion_assets.contract.plan.choice import Inputs, best_plan, type_name, whole_plan
from medallion_assets.contract.plan.needs import Plan
from medallion_assets.contract.plan.relations import Cause
from medallion_assets.contract.plan.sql_columns import used_names
from medallion_assets.contract.plan.sql_query import QueryReader
from medallion_assets.contract.plan.sql_tables import full_names

# Its warnings are about writing SQL for other engines.
logging.getLogger("sqlglot").setLevel(logging.ERROR)


def sql_plan(model: ModelTable, inputs: Inputs) -> Plan:
    types = {
        name: {column: type_name(spec.by_name[column].type) for column in model.visible_columns(spec, name)}
        for name, spec in inputs.items()
    }
    for name, source in model.sources.items():
        types[name] = {column: type_name(each.parsed_type) for column, each in source.columns.items()}
    for name, frame in model.constants.items():
        types[name] = dict.fromkeys(frame.columns, "VARCHAR")
    names = {name.lower(): name for name in types} | full_names(model.code.text, model.short_names)
    try:
        tree = next(each for each in sqlglot.parse(model.code.text, dialect="duckdb") if each)
        query = QueryReader(names, types, constants=types.keys() - inputs.keys()).read(tree)
        plan, used = best_plan(model, query, inputs), used_names(tree, query)
        return replace(plan, names=used, for_changes=plan.for_changes and replace(plan.for_changes, names=used))
    except sqlglot.ParseError as error:
        line = error.errors[0]["line"] if error.errors else None
        return whole_plan(model, Cause("SQL that the planner cannot read", line))
    except Exception:  # sqlglot does not know all of DuckDB's SQL, and fails in many ways
        return whole_plan(model, Cause("SQL that the planner cannot read"))
