"""A project's contracts, loaded and checked against each other."""

import difflib
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from medallion_assets.contract import links
from medallion_assets.contract.code import Code, load_code, read_text
from medallion_assets.contract.column_lineage import Origin, model_lineage
from medallion_assets.contract.dbt.product import compile_product, in_compiling_order
from medallion_assets.contract.enriched import EnrichedContract
from medallion_assets.contract.fields import plain_name
from medallion_assets.contract.model_tables import ModelTable, Product
from medallion_assets.contract.product import ModelContract, ProductContract
from medallion_assets.contract.regions import REGIONS, Regions
from medallion_assets.contract.restricted import with_restrictions, with_split_restrictions
from medallion_assets.contract.select_columns import with_notes
from medallion_assets.contract.settings import Settings, read_settings
from medallion_assets.contract.source import SourceContract
from medallion_assets.contract.source_tables import Source
from medallion_assets.contract.spec import TableSpec
from medallion_assets.contract.table import TableContract
from medallion_assets.contract.yaml_file import read_yaml
from medallion_resources.errors import ContractError, UsageError
from medallion_resources.paths import ProjectPaths

_Contract = TypeVar("_Contract", bound=TableContract)


@dataclass(frozen=True)
class Project:
    paths: ProjectPaths
    settings: Settings
    sources: tuple[Source, ...]  # parents before the tables that refer to them
    products: tuple[Product, ...]  # each after those that it reads
    enriched: tuple[ModelTable, ...] = ()
    read_from_ns: int = field(default=0, compare=False, repr=False)  # an edit since then may be missing from it

    @cached_property
    def tables(self) -> dict[str, TableSpec]:
        """Every table, layer by layer."""
        specs = [
            *(source.bronze for source in self.sources),
            *(spec for source in self.sources for spec in source.silver_tables),
            *(model.spec for model in self.models.values()),
        ]
        return {spec.name: spec for spec in specs}

    @cached_property
    def models(self) -> dict[str, ModelTable]:
        """The enriched and Gold tables, each after those that it reads."""
        gold = (model for product in self.products for model in product.tables)
        return {model.name: model for model in (*self.enriched, *gold)}

    @cached_property
    def product_of(self) -> dict[str, Product]:
        return {model.name: product for product in self.products for model in product.tables}

    @cached_property
    def source_of(self) -> dict[str, Source]:
        """The source behind each Bronze, Silver and quarantine table."""
        return {spec.name: source for source in self.sources for spec in source.tables}

    def tables_read_by_checks(self, contract: TableContract) -> set[str]:
        return links.read_by_checks(contract, self.tables)

    def tables_above(self, names: Iterable[str]) -> set[str]:
        """These tables, and all that they are built from."""
        found = set(names)
        for name, model in reversed(self.models.items()):
            if name in found:
                found |= set(model.short_names.values())
        sources = [self.source_of[name] for name in found if name in self.source_of]
        return found | {spec.name for source in sources for spec in (source.bronze, source.current)}

    def models_below(self, names: Iterable[str]) -> list[ModelTable]:
        """The tables that are built from these, each after those that it reads."""
        found, below = set(names), []
        for name, model in self.models.items():
            if not found.isdisjoint(model.short_names.values()):
                found.add(name)
                below.append(model)
        return below

    def column_lineage(self, table: str) -> dict[str, list[Origin]]:
        """The columns of other tables that each column is made from, where that is known."""
        if model := self.models.get(table):
            inputs = model.contract.inputs
            return {
                column: sorted({(inputs[name].table, each) for name, each in origins if name in inputs})
                for column, origins in model_lineage(model, self.tables).items()
            }
        if self.tables[table].layer != "silver":
            return {}
        source = self.source_of[table]
        return {column: [(source.bronze.name, "payload")] for column in source.contract.columns}

    def label(self, path: Path) -> str:
        return path.relative_to(self.paths.root).as_posix()

    def find_table(self, name: str) -> TableSpec:
        """A table by its full name, or by a short one that only one Silver or model table has."""
        if name in self.tables:
            return self.tables[name]
        matches = [s for s in self.tables.values() if s.short_name == name and s.layer not in ("bronze", "quarantine")]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise UsageError(f"{name} could be {' or '.join(spec.name for spec in matches)}. Give the full name.")
        close = difflib.get_close_matches(name, self.tables, 1, 0.4)
        raise UsageError(
            f"There is no table {name}. {f'Did you mean {close[0]}?' if close else '`medallion status` lists them.'}"
        )

    def find_source(self, name: str) -> Source:
        matches = [source for source in self.sources if name in (source.table, f"{source.source}/{source.table}")]
        if len(matches) == 1:
            return matches[0]
        table = self.find_table(name).name
        if table not in self.source_of:
            raise UsageError(f"{table} is built by a model. Name a table that has a source contract.")
        return self.source_of[table]


def load_project(folder: str | Path | None = None) -> Project:
    paths, started_ns = ProjectPaths.find(folder), time.time_ns()
    settings = read_settings(paths)
    sources: list[Source] = []
    products: list[Product] = []
    enriched: list[ModelTable] = []
    problems = []
    files = list(_contract_files(paths))
    declared = next((path for path in files if path.parent == paths.contracts and path.stem == REGIONS), None)
    zones = read_yaml(declared, Regions, f"contracts/{declared.name}").regions if declared else {}
    for path in (path for path in files if path != declared):
        try:
            match path.relative_to(paths.contracts).parts:
                case ("sources", _, _):
                    sources.append(_load_source(paths.root, path, zones))
                case ("enriched", _, _):
                    enriched.append(_load_enriched(paths.root, path, zones))
                case ("data-products", _):
                    products.append(_load_product(paths.root, path, zones))
                case _:
                    raise ContractError(
                        f"{path.relative_to(paths.root)} is not where a contract belongs. Move it to "
                        "contracts/sources/<source>/<table>.yaml, contracts/enriched/<domain>/<table>.yaml or "
                        "contracts/data-products/<product>.yaml."
                    )
        except ContractError as error:
            problems.append(str(error))
    if not (problems or sources or products or enriched):
        problems.append(f"{paths.contracts} holds no contract. Add contracts/sources/<source>/<table>.yaml.")
    if problems:
        raise ContractError("\n".join(problems))
    project = Project(paths, settings, tuple(sources), tuple(products), tuple(enriched), started_ns)
    project = _with_reads_settled(_with_columns(_with_dbt_compiled(project, zones)))
    links.check_links(project.sources, project.enriched, project.products, project.tables, project.label)
    ordered = replace(
        project,
        sources=links.order_sources(project.sources, project.tables),
        products=links.order_products(project.products, project.tables, project.label),
    )
    links.check_retention(ordered.sources, ordered.models.values(), ordered.tables)
    return _with_descriptions(_with_restrictions(ordered))


def with_each_model(project: Project, change: Callable[[ModelTable], ModelTable]) -> Project:
    products = tuple(replace(product, tables=tuple(map(change, product.tables))) for product in project.products)
    return replace(project, products=products, enriched=tuple(map(change, project.enriched)))


def _with_dbt_compiled(project: Project, zones: dict[str, str]) -> Project:
    for product in in_compiling_order(project.paths.root, project.products):
        label, tables = project.label(product.path), _with_columns(_without_unknown_inputs(project)).tables
        with _within(label):
            compiled = compile_product(project.paths, product, tables)
        zoned = (replace(model, contract=_with_zones(model.contract, zones, label)) for model in compiled.tables)
        compiled = replace(compiled, tables=tuple(zoned))
        project = replace(project, products=tuple(compiled if each is product else each for each in project.products))
    return project


def _without_unknown_inputs(project: Project) -> Project:
    """Without the Gold tables that are built from those of a dbt project that has yet to be compiled."""
    waiting = tuple(f"{each.contract.domain}_mart.".lower() for each in project.products if not each.tables)
    known = {name.lower() for name in project.models}
    reads = {}
    for name, model in project.models.items():
        dated = model.contract.effective_dated
        named = [dated.of] if dated else links.with_named_inputs(model, list(project.models)).short_names.values()
        reads[name.lower()] = {table.lower() for table in named}
    unknown = {table for named in reads.values() for table in named - known if table.startswith(waiting)}
    while below := {name for name, named in reads.items() if named & unknown} - unknown:
        unknown |= below
    products = []
    for product in project.products:
        products.append(replace(product, tables=tuple(t for t in product.tables if t.name.lower() not in unknown)))
    return replace(project, products=tuple(products))


def _with_columns(project: Project) -> Project:
    """With the inputs and columns that contracts leave to their selects."""
    names = [*project.source_of, *project.models]
    named = with_each_model(project, lambda model: links.with_named_inputs(model, names))
    links.check_names(named.sources, named.enriched, named.products, named.label)
    if all(model.contract.lists_columns for model in named.models.values()):
        return named
    from medallion_assets.contract.derived_columns import with_derived_columns

    derived = with_derived_columns(list(named.models.values()), named.source_of, named.label)
    return with_each_model(named, lambda model: derived.get(model.name, model))


def _with_reads_settled(project: Project) -> Project:
    memory = int(project.settings.model_memory)
    return with_each_model(
        project, lambda model: replace(links.with_reads_settled(model, project.tables), memory=memory)
    )


def _with_restrictions(project: Project) -> Project:
    """Enriched columns inherit `pii: restricted`, so the tables are settled one after another."""
    tables, settled = dict(project.tables), {}
    for name, model in project.models.items():
        try:
            settled[name] = with_restrictions(model, tables)
        except ValueError as error:
            raise ContractError(f"{project.label(model.path)}: in {name}, {error}.") from None
        tables[name] = settled[name].spec
    return replace(project, enriched=tuple(settled[model.name] for model in project.enriched))


def _with_descriptions(project: Project) -> Project:
    """For the selects whose contracts type every column, and for those that copy from them."""
    tables, described = dict(project.tables), dict[str, ModelTable]()
    for name, model in project.models.items():
        reads_news = not described.keys().isdisjoint(model.short_names.values())
        if model.code.is_sql and (reads_news or not model.has_derived_columns):
            found = with_notes(model, tables)
            if found.contract != model.contract:
                described[name], tables[name] = found, found.spec
    return with_each_model(project, lambda model: described.get(model.name, model)) if described else project


def _contract_files(paths: ProjectPaths) -> Iterator[Path]:
    for path in sorted(paths.contracts.rglob("*")):
        hidden = any(part.startswith(".") for part in path.relative_to(paths.contracts).parts)
        if path.suffix.lower() in (".yaml", ".yml") and not hidden:
            yield path


@contextmanager
def _within(label: str) -> Iterator[None]:
    try:
        yield
    except ContractError as error:
        raise ContractError("\n".join(f"{label}: {line}" for line in str(error).split("\n"))) from None


def _names_in(path: Path, label: str) -> tuple[str, str]:
    try:
        return plain_name(path.parent.name), plain_name(path.stem)
    except ValueError as error:
        raise ContractError(f"{label}: its folder and file name the table, and {error}.") from None


def _with_zones(contract: _Contract, zones: dict[str, str], label: str) -> _Contract:
    if contract.zones or (contract.region and not zones):
        raise ContractError(
            f"{label}: regions are declared in contracts/regions.yaml. Write each there with its zone, "
            "as in `regions: {porto: Europe/Lisbon}`."
        )
    return contract.model_copy(update={"zones": zones}) if contract.region else contract


def _load_enriched(root: Path, path: Path, zones: dict[str, str]) -> ModelTable:
    label = path.relative_to(root).as_posix()
    domain, table = _names_in(path, label)
    contract = _with_zones(read_yaml(path, EnrichedContract, label), zones, label)
    if contract.domain not in ("", domain):
        raise ContractError(f"{label}: domain is {contract.domain}, but the folder says {domain}. Make them agree.")
    contract = contract.model_copy(update={"domain": domain})
    readers = {name: source.reader for name, source in contract.sources.items() if source.reader}
    if any(":" not in reader for reader in readers.values()):
        raise ContractError(f"{label}: a reader must be a Python function. Write it as package.module:function.")
    with _within(label):
        code = load_code(root, contract.model)
        loaded = {name: load_code(root, reader) for name, reader in readers.items()}
    return ModelTable(f"{domain}_enriched.{table}", contract, code, path, contract, loaded)


def _load_source(root: Path, path: Path, zones: dict[str, str]) -> Source:
    label = path.relative_to(root).as_posix()
    source, table = _names_in(path, label)
    contract = _with_zones(read_yaml(path, SourceContract, label), zones, label)
    if contract.split and ":" not in contract.split:
        raise ContractError(f"{label}: split must be a Python function. Write it as package.module:function.")
    with _within(label):
        split = load_code(root, contract.split) if contract.split else None
        mappings = {name: read_text(root, file) for name, file in contract.mappings.items()}
        avro_schema = read_text(root, contract.avro_schema) if contract.avro_schema else None
        return with_split_restrictions(Source(source, table, contract, path, split, mappings, avro_schema))


def _code_of(root: Path, table: ModelContract, path: Path) -> Code:
    if table.effective_dated:
        return Code.of_versions(root, path)
    return load_code(root, table.model)


def _load_product(root: Path, path: Path, zones: dict[str, str]) -> Product:
    label = path.relative_to(root).as_posix()
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", path.stem):
        raise ContractError(
            f"{label}: the file's name is the product's. Start it with a letter, and use letters, digits, - and _."
        )
    contract = read_yaml(path, ProductContract, label)
    if contract.dbt and contract.tables:
        raise ContractError(f"{label}: `dbt` takes the place of `tables`. Move those to a product of their own.")
    zoned = {name: _with_zones(table, zones, label) for name, table in contract.tables.items()}
    contract = contract.model_copy(update={"tables": zoned})
    with _within(label):
        tables = tuple(
            ModelTable(f"{contract.domain}_mart.{name}", table, _code_of(root, table, path), path, contract)
            for name, table in contract.tables.items()
        )
    return Product(path.stem, contract, path, tables)
