"""The tables and consumers of a product that is a dbt project."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from medallion_assets.contract.code import Code
from medallion_assets.contract.dbt import checks
from medallion_assets.contract.fields import is_reserved
from medallion_assets.contract.model_tables import ModelTable, Product
from medallion_assets.contract.product import (
    Consumer,
    DbtProject,
    EffectiveDated,
    Input,
    ModelColumn,
    ModelContract,
    ProductContract,
)
from medallion_assets.contract.spec import TableSpec
from medallion_assets.contract.yaml_file import parse_yaml
from medallion_resources.dbt_compiler.cache import compiled_project, project_files
from medallion_resources.dbt_compiler.messages import Compiled, Exposure, Node, Request, Test
from medallion_resources.dbt_compiler.text_columns import as_stored
from medallion_resources.errors import ContractError
from medallion_resources.paths import ProjectPaths

_SET_BY_DBT = ("model", "effective_dated", "inputs")


def dbt_files(root: Path, product: Product) -> list[Path]:
    """Those whose edit may change the product."""
    return list(project_files(root / product.contract.dbt.folder)) if product.contract.dbt else []


def in_compiling_order(root: Path, products: Iterable[Product]) -> list[Product]:
    """Those that are dbt projects, each after those whose namespace its YAML names."""
    by_name = {product.name: product for product in products if product.contract.dbt}
    if len(by_name) < 2:
        return list(by_name.values())
    needs = {}
    for name, product in by_name.items():
        files = [product.path, *(path for path in dbt_files(root, product) if path.suffix in (".yml", ".yaml"))]
        text = b"".join(path.read_bytes() for path in files).decode(errors="replace")
        others = (each for each in by_name.values() if each.contract.domain != product.contract.domain)
        needs[name] = [each.name for each in others if f"{each.contract.domain}_mart" in text]
    try:
        return [by_name[name] for name in TopologicalSorter(needs).static_order()]
    except CycleError:
        return list(by_name.values())  # a source that then has no table is named


def compile_product(paths: ProjectPaths, product: Product, tables: Mapping[str, TableSpec]) -> Product:
    """With its tables. Those given are the ones that its sources may name."""
    settings = product.contract.dbt
    assert settings
    folder = paths.root / settings.folder
    if not (folder / "dbt_project.yml").is_file():
        raise ContractError(
            f"{settings.folder} has no dbt_project.yml. Give `dbt` the folder that has it, from the project's own."
        )
    compiled = compiled_project(folder, _request(product, settings, tables), paths.dbt_cache / product.name)
    if compiled.problems:
        raise ContractError("\n".join(compiled.problems))
    if not compiled.nodes:
        raise ContractError(f"{settings.folder} has no enabled model. Add one.")
    return _Translation(paths.root, settings.folder, product, compiled).product()


def _request(product: Product, settings: DbtProject, tables: Mapping[str, TableSpec]) -> Request:
    seen, restricted = {}, {}
    for name, spec in sorted(tables.items()):
        if spec.layer != "bronze":
            columns = [column for column in spec.columns if column.for_models and not column.restricted]
            seen[name] = {each.name: "VARCHAR" if each.type.kind == "uuid" else each.type.duckdb for each in columns}
            restricted[name] = [column.name for column in spec.columns if column.restricted]
    # A contract's values are all text, and dbt's vars have YAML's own types.
    variables = yaml.safe_load(product.path.read_bytes())["dbt"]["vars"] if settings.vars else {}
    return Request(
        namespace=f"{product.contract.domain}_mart",
        tables=seen,
        restricted=restricted,
        vars=yaml.safe_dump(variables),
        **settings.model_dump(include={"target", "sources", "exclude", "ignore"}),
    )


class _Translation:
    def __init__(self, root: Path, folder: str, product: Product, compiled: Compiled) -> None:
        self.root, self.folder, self.before, self.compiled = root, folder, product, compiled
        self.nodes = {node.table: node for node in compiled.nodes}
        self.read_by_models = {table for node in compiled.nodes for table in node.reads}
        self.exposed = {table for exposure in compiled.exposures for table in exposure.reads}
        self.tests: dict[str, list[Test]] = {table: [] for table in self.nodes}
        for test in compiled.tests:
            self.tests[self._guarded_by(test)].append(test)
        self.tables: dict[str, tuple[ModelContract, str]] = {}  # with the SQL, by short name

    def product(self) -> Product:
        for node in self.compiled.nodes:
            if versions := node.versions:
                dated = EffectiveDated(of=versions.of, columns=versions.columns, by=versions.by)
                self._add(versions.table, ModelContract(effective_dated=dated, publish=False), "")
            self._add(node.table, self._contract(node), node.sql)
        for test in self.compiled.tests:
            if test.config.get("store_failures"):
                self._add_failures(test)
        consumers = dict(self.before.contract.consumers)
        for exposure in self.compiled.exposures:
            if consumer := self._consumer(exposure):
                consumers[checks.free_name(exposure.name, consumers)] = consumer
        contracts = {name: contract for name, (contract, _) in self.tables.items()}
        try:
            whole = ProductContract.model_validate(
                dict(self.before.contract) | {"tables": contracts, "consumers": consumers}
            )
        except ValidationError as error:
            raise ContractError(f"{error.errors()[0]['msg'].removeprefix('Value error, ')}.") from None
        models = [
            ModelTable(f"{whole.domain}_mart.{name}", contract, self._code(contract, sql), self.before.path, whole)
            for name, (contract, sql) in self.tables.items()
        ]
        return Product(self.before.name, whole, self.before.path, tuple(models))

    def _add(self, table: str, contract: ModelContract, sql: str) -> None:
        name = table.partition(".")[2]
        if name.lower() in map(str.lower, self.tables):
            raise ContractError(f"two of dbt's nodes give the table {table}. Give one of them an `alias`.")
        self.tables[name] = contract, sql

    def _code(self, contract: ModelContract, sql: str) -> Code:
        if contract.effective_dated:
            return Code.of_versions(self.root, self.before.path)
        return Code(contract.model, sql, self.root, self.root / contract.model)

    def _reference(self, path: str) -> str:
        return Path(os.path.normpath(Path(self.folder, path))).as_posix()

    def _guarded_by(self, test: Test) -> str:
        """The table whose check it becomes. Any that blocks stops the whole release."""
        if test.table in self.nodes:
            return str(test.table)
        own = [table for table in self.nodes if table in test.reads]
        readers = [node.table for node in self.nodes.values() if set(node.reads) & set(test.reads)]
        return own[-1] if own else next(iter([*readers, *self.nodes]))

    def _contract(self, node: Node) -> ModelContract:
        said = self._meta(node)
        columns = dict(said.columns)
        spelled = {name.lower(): name for name in (*node.columns, *columns)}
        for name, description in node.column_descriptions.items():
            # dbt lets a column stay described after it has gone.
            if description and (found := spelled.get(name.strip('"').lower())) and not is_reserved(found):
                column = columns.get(found, ModelColumn())
                columns[found] = column.model_copy(update={"description": column.description or description.strip()})
        all_checks = dict(said.checks)
        tests = self.tests[node.table]
        key = said.key
        if "key" not in said.model_fields_set:
            key = checks.tested_key(node, [test for test in tests if test.table == node.table])
        named = list(checks.constraint_checks(node))
        for test in tests:
            named += checks.checks_of(test, key if test.table == node.table else [])
        for name, check in named:
            all_checks[checks.free_name(name, all_checks)] = check
        derived = {
            "description": node.description.strip() or None,
            "key": key,
            "publish": self._is_published(node),
        }
        unsaid = {name: value for name, value in derived.items() if name not in said.model_fields_set}
        inputs = {} if node.versions else self._inputs(node.reads)
        return said.model_copy(update=unsaid | {"columns": columns, "checks": all_checks, "inputs": inputs})

    def _meta(self, node: Node) -> ModelContract:
        reference = self._reference(node.path)
        if not (node.meta or node.column_meta):
            return ModelContract(model=reference)
        label = f"`meta: medallion` of {node.name}"
        meta: Any = node.meta or {}
        if not isinstance(meta, dict) or meta.keys() & set(_SET_BY_DBT):
            raise ContractError(f"{label} must map keys of a table's contract, other than {', '.join(_SET_BY_DBT)}.")
        columns = meta.get("columns", {})
        if isinstance(columns, dict):
            # With one that has no type, they add to the select's columns and are not taken for all of them.
            columns = {name: {} for name in node.columns if not is_reserved(name)} | node.column_meta | columns
        try:
            text = json.dumps(meta | {"model": reference, "columns": columns}, ensure_ascii=False)
            return parse_yaml(text.encode(), ModelContract, label)
        except ContractError as error:
            raise ContractError(str(error).replace(f"{label}, line 1", label)) from None

    def _is_published(self, node: Node) -> bool:
        materialized = node.config["materialized"]
        if node.table in self.exposed:
            return True
        if materialized == "view":
            return node.table not in self.read_by_models
        return materialized not in ("ephemeral", "seed")

    def _inputs(self, reads: list[str]) -> dict[str, Input]:
        """Of the lake's tables, a model sees just the columns that dbt was shown."""
        inputs: dict[str, Input] = {}
        for table in reads:
            if columns := self.compiled.source_columns.get(table):
                name = table.partition(".")[2]
                is_shared = sum(each.lower().endswith(f".{name.lower()}") for each in reads) > 1
                inputs[table.replace(".", "__") if is_shared else name] = Input(table=table, columns=columns)
        return inputs

    def _add_failures(self, test: Test) -> None:
        namespace = f"{self.before.contract.domain}_mart"
        contract = ModelContract(
            model=self._reference(test.path),
            description=f"The rows that fail dbt's test {test.name}.",
            inputs=self._inputs(test.reads),
            publish=False,
        )
        sql = as_stored(checks.failing_rows(test), test.stored_columns)
        self._add(f"{namespace}.{checks.free_name(test.name, self.tables)}", contract, sql)

    def _consumer(self, exposure: Exposure) -> Consumer | None:
        tables = [table.partition(".")[2] for table in exposure.reads if table in self.nodes]
        if not tables:
            return None  # it reads nothing of this product
        is_link = re.match("https?://", exposure.url or "")
        description = " ".join(filter(None, [exposure.description, None if is_link else exposure.url]))
        return Consumer(
            kind=exposure.kind,
            tables=tables,
            url=exposure.url if is_link else None,
            owner=exposure.owner,
            description=description or None,
        )
