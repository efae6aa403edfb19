"""Compiling each node of a project after those that it reads, so that macros find their columns."""

import datetime as dt
import os
import re
from collections.abc import Callable
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import duckdb

from medallion_resources import duck
from medallion_resources.dbt_compiler import session as dbt
from medallion_resources.dbt_compiler.messages import Compiled, Constraint, Exposure, Node, Request, Test
from medallion_resources.dbt_compiler.microbatch import Batches, microbatch_select
from medallion_resources.dbt_compiler.names import candidates, name_tables
from medallion_resources.dbt_compiler.refusals import RefusedError, refuse_hooks, refuse_what_is_no_select
from medallion_resources.dbt_compiler.scratch import ROWS_WERE_READ, Scratch
from medallion_resources.dbt_compiler.snapshots import snapshot_select
from medallion_resources.dbt_compiler.text_columns import as_stored, with_own_types

_TABLE_KINDS = ("seed", "model", "snapshot")
_LOAD_SEED = "{% set rows = load_agate_table() %}{% do create_csv_table(model, rows) %}"
_LOAD_SEED += "{% if rows.rows %}{% do load_csv_rows(model, rows) %}{% endif %}"
_UNMATCHED_ROWS = """with both_sides as (
{rows}
),
actual as (select * exclude (actual_or_expected) from both_sides where actual_or_expected = 'actual'),
expected as (select * exclude (actual_or_expected) from both_sides where actual_or_expected = 'expected')
select 'unexpected' as difference, * from (from actual except all from expected)
union all
select 'missing', * from (from expected except all from actual)"""


def compile_project(folder: Path, request: Request, work: Path) -> Compiled:
    try:
        compiled = _Project(folder, request, dbt.Session(folder, request, work)).compile()
    except dbt.ParseError as error:
        compiled = Compiled(problems=[f"dbt cannot read the project: {_one_line(error)}"])
    compiled.variables = sorted(dbt.variables_read)
    return compiled


class _Project:
    def __init__(self, folder: Path, request: Request, session: dbt.Session) -> None:
        self.folder, self.request, self.session = folder, request, session
        self.manifest = manifest = session.manifest
        self.result = Compiled()
        self.left_out = self._excluded()
        self.nodes = {id_: node for id_, node in manifest.nodes.items() if node.resource_type in _TABLE_KINDS}
        self.tables = name_tables(list(self.nodes.values()), list(manifest.sources.values()), request)
        self.materialized = {id_: node.config.materialized for id_, node in self.nodes.items()}
        for node in self.nodes.values():
            if node.config.materialized == "ephemeral":
                node.config.materialized = "view"  # so that it is named, and not pasted in
        seeds = [node for node in self.nodes.values() if node.resource_type == "seed"]
        self.scratch = Scratch(session.cursor, [session.folder_of(seed) / seed.original_file_path for seed in seeds])
        self.scratch.add_schema(request.namespace)
        self.has_rows: set[str] = set()  # the seeds, and the tables that are made from them alone

    def compile(self) -> Compiled:
        self._add_lake_tables()
        try:
            order = self._in_order()
        except CycleError as error:
            circle = " → ".join(self.tables[id_] for id_ in error.args[1])
            return Compiled(problems=[f"{circle} read each other in a circle. Remove one `ref`."])
        for node in order:
            self._attempt(node, self._table)
        for node in self.manifest.nodes.values():
            # dbt disables a test of a model that is not there, and leaves it among the others.
            if node.resource_type == "test" and node.config.enabled:
                self._attempt(node, self._data_test)
            elif node.resource_type == "operation" and "hooks" not in self.request.ignore:
                self._attempt(node, lambda hook: refuse_hooks(self.session, hook, [hook.raw_code]))
        for definition in self.manifest.unit_tests.values():
            self._attempt(definition, self._unit_test)
        for function in self.manifest.functions.values():
            self._attempt(function, lambda node: refuse_what_is_no_select(self.session, node, self.request.ignore))
        self.result.exposures = [self._exposure(each) for each in self.manifest.exposures.values()]
        self.result.problems = list(dict.fromkeys(self.result.problems))
        return self.result

    def _excluded(self) -> set[str]:
        manifest, found = self.manifest, set()
        nodes = [*manifest.nodes.values(), *manifest.unit_tests.values(), *manifest.functions.values()]
        for name in self.request.exclude:
            named = {node.unique_id for node in nodes if name in (node.name, f"package:{node.package_name}")}
            if not named:
                self.result.problems.append(f"`exclude` names {name}, which the project lacks. Fix the name.")
            found |= named
        return found

    def _add_lake_tables(self) -> None:
        """The engine's own columns are there only where a source names them, so `select *` is as in a warehouse."""
        named: set[tuple[str | None, str]] = set()
        for id_, source in self.manifest.sources.items():
            named |= {(self.tables.get(id_), name) for name in (*source.columns, source.loaded_at_field)}
        for table, columns in self.request.tables.items():
            shown = {name: kind for name, kind in columns.items() if name[0] != "_" or (table, name) in named}
            if shown:
                self.scratch.add_columns_only(table, shown)
                self.result.source_columns[table] = list(shown)

    def _parents(self, node: Any) -> list[str]:
        """By id. A source may be one of the project's own tables, as where seeds stand in for raw data."""
        builders = {self.tables[id_]: id_ for id_ in self.nodes}
        return [builders.get(self.tables.get(id_, ""), id_) for id_ in node.depends_on_nodes]

    def _in_order(self) -> list[Any]:
        graph = {id_: sorted(set(self._parents(node)) & self.nodes.keys()) for id_, node in sorted(self.nodes.items())}
        return [self.nodes[id_] for id_ in TopologicalSorter(graph).static_order()]

    def _reads(self, node: Any) -> list[str]:
        return list(dict.fromkeys(self.tables[id_] for id_ in node.depends_on_nodes if id_ in self.tables))

    def _path(self, node: Any) -> str:
        return Path(os.path.relpath(self.session.folder_of(node) / node.original_file_path, self.folder)).as_posix()

    def _attempt(self, node: Any, compile_node: Callable[[Any], None]) -> None:
        """What is below a node that is refused or excluded is left out with it."""
        missing = [self.manifest.sources.get(id_) for id_ in node.depends_on_nodes if id_ not in self.tables]
        if self.left_out.isdisjoint([node.unique_id, *self._parents(node)]):
            self.result.problems += [self._no_table(source) for source in missing if source]
            try:
                if not any(missing):
                    compile_node(node)
                    return
            except (RefusedError, dbt.DbtError, duckdb.Error) as error:
                kind = {"operation": "hook", "unit_test": "unit test"}.get(node.resource_type, node.resource_type)
                self.result.problems.append(f"the {kind} {node.name} ({self._path(node)}) {self._why(node, error)}")
        self.left_out.add(node.unique_id)

    def _no_table(self, source: Any) -> str:
        name, wanted = f"{source.source_name}.{source.name}", candidates(source, self.request.sources)[0]
        alike = [table for table in self.request.tables if table.lower().endswith("." + wanted.partition(".")[2])]
        example = f"{name}: {alike[0] if alike else 'namespace.table'}"
        return (
            f"the source {name} ({self._path(source)}) is {wanted}, and no contract gives that table. "
            f"Add its contract, or name its table in the product's, as in `dbt: {{sources: {{{example}}}}}`."
        )

    def _why(self, node: Any, error: Exception) -> str:
        if isinstance(error, RefusedError):
            return str(error)
        if ROWS_WERE_READ in str(error):
            return (
                "asks for the lake's rows while it compiles, as `get_column_values` does, so its SQL would change "
                "with the data. List the values in a var or a seed, or add it to `exclude`."
            )
        cause = duck.explain(error, quote_data=True) if isinstance(error, duckdb.Error) else _one_line(error)
        for table in self._reads(node):
            for column in self.request.restricted.get(table, ()):
                if f'"{column.lower()}"' in cause.lower():
                    return (
                        f"needs {table}.{column}, which is restricted and may not reach Gold. "
                        "Leave it out, or store it as `pii: token`."
                    )
        return f"cannot be compiled for DuckDB: {cause.rstrip('.')}. Fix it, or add it to `exclude`."

    def _select(self, node: Any) -> str:
        """Of a model, a snapshot or a data test."""
        batches = dbt.all_batches(node)
        sql = self._of_all_batches(node, batches) if batches else self._compiled(node)
        reads = self._reads(node)
        return with_own_types(sql, {each.table: each.columns for each in self.result.nodes if each.table in reads})

    def _of_all_batches(self, node: Any, batches: Batches) -> str:
        other = replace(batches, start=batches.start + dt.timedelta(days=400), end=batches.end - dt.timedelta(days=400))
        of_other, sql = self._compiled(node, batches=other), self._compiled(node, batches=batches)
        if other.replace_events(of_other, lambda table, _: table) != batches.replace_events(
            sql, lambda table, _: table
        ):
            raise RefusedError(
                "reads `model.batch`, so its rows depend on which batches the clock has reached. Give its inputs an "
                "`event_time` and let dbt filter them, or add it to `exclude`."
            )
        return microbatch_select(sql, batches)

    def _compiled(self, node: Any, manifest: Any = None, batches: Batches | None = None) -> str:
        sql, unsteady = self.session.compile(node, manifest, batches)
        if unsteady:
            raise RefusedError(
                f"reads the clock or the run while it compiles ({', '.join(unsteady)}), so it would give other rows "
                "each time. Use a var or a column, such as a source's `_ingested_at`, or add it to `exclude`."
            )
        return re.sub(r";\s*\Z", "", sql.replace(f'"{dbt.CATALOG}"."', '"'))

    def _table(self, node: Any) -> None:
        refuse_what_is_no_select(self.session, node, self.request.ignore)
        table, reads = self.tables[node.unique_id], self._reads(node)
        versions = None
        if node.resource_type == "seed":
            self.session.render(_LOAD_SEED, node)
            sql, columns = self.scratch.as_select(table), self.scratch.columns_of(f"from {duck.qualified(table)}")
            self.has_rows.add(table)
        else:
            sql = self._select(node)
            if node.resource_type == "snapshot":
                models = {each.table: each for each in self.result.nodes}
                sql, versions = snapshot_select(node, sql, reads, models, self.request, self.scratch)
            columns = self.scratch.columns_of(sql)
            if self.scratch.repeats_a_name(sql):
                sql = f"select * from ({sql}\n)"  # which numbers the second, as dbt's `create table` does
            if self.has_rows.issuperset(reads):
                self.scratch.add_view(table, sql)
                self.has_rows.add(table)
            else:
                self.scratch.add_columns_only(table, columns)
        is_enforced = node.resource_type == "model" and node.contract.enforced
        if is_enforced:
            self.session.render("{% do get_assert_columns_equivalent(sql) %}", node)
        self.result.nodes.append(
            Node(
                kind=node.resource_type,
                name=node.name,
                path=self._path(node),
                table=table,
                sql=as_stored(sql, columns),
                columns=columns,
                reads=reads,
                config=node.config.to_dict() | {"materialized": self.materialized[node.unique_id]},
                description=node.description,
                column_descriptions={name: column.description for name, column in node.columns.items()},
                meta=_own_meta(node),
                column_meta={name: meta for name, column in node.columns.items() if (meta := _own_meta(column))},
                constraints=_constraints(node) if is_enforced else [],
                versions=versions,
            )
        )

    def _data_test(self, node: Any) -> None:
        refuse_what_is_no_select(self.session, node, self.request.ignore)
        generic = getattr(node, "test_metadata", None)
        column = getattr(node, "column_name", None)
        columns = generic.kwargs.get("combination_of_columns", [column]) if generic else []
        sql = self._select(node)
        self.result.tests.append(
            Test(
                name=node.name,
                path=self._path(node),
                sql=sql,
                stored_columns=self.scratch.columns_of(sql) if node.config.store_failures else {},
                table=self.tables.get(getattr(node, "attached_node", None) or ""),
                reads=self._reads(node),
                description=node.description,
                generic=generic.name if generic else None,
                columns=[name for name in columns if isinstance(name, str)],
                config=node.config.to_dict(),
            )
        )

    def _unit_test(self, definition: Any) -> None:
        if not definition.config.enabled:
            return
        node, manifest = self.session.unit_test(definition)
        columns = self.scratch.columns_of(self._compiled(node, manifest))
        sql = _UNMATCHED_ROWS.format(rows=self.session.actual_and_expected(node, manifest, columns))
        self.result.tests.append(
            Test(
                name=node.name,
                path=self._path(definition),
                sql=sql,
                table=self.tables[node.tested_node_unique_id],
                reads=[],
                description=definition.description,
                is_unit=True,
            )
        )

    def _exposure(self, exposure: Any) -> Exposure:
        email = exposure.owner.email
        return Exposure(
            name=exposure.name,
            kind=str(exposure.type),
            reads=self._reads(exposure),
            url=exposure.url,
            owner=(", ".join(email) if isinstance(email, list) else email) or exposure.owner.name,
            description=exposure.description or exposure.label,
        )


def _own_meta(node: Any) -> Any:
    return {**node.meta, **(node.config.meta or {})}.get("medallion")


def _constraints(node: Any) -> list[Constraint]:
    declared = [(each, each.columns) for each in node.constraints]
    declared += [(each, [name]) for name, column in node.columns.items() for each in column.constraints]
    for each, _ in declared:
        if each.type.value == "custom" or (each.type.value == "foreign_key" and not each.to):
            raise RefusedError(
                f"has the constraint `{each.expression}`, which only a database can read. "
                "Write it as a test, or give a foreign key its `to` and `to_columns`."
            )
    return [
        Constraint(
            type=each.type.value, columns=columns, expression=each.expression, to=each.to, to_columns=each.to_columns
        )
        for each, columns in declared
    ]


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())
