"""The graph that the page draws: each table above Gold and each source, with what its columns are made from."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from medallion_assets.contract.code import VERSIONS
from medallion_assets.contract.column_lineage import Origin, model_lineage
from medallion_assets.contract.model_tables import ModelTable
from medallion_assets.contract.project import Project
from medallion_assets.contract.source import ROW_KEY
from medallion_assets.contract.source_tables import Source
from medallion_assets.contract.spec import TableSpec
from medallion_assets.operations.catalog.health import Verdict, trouble_of
from medallion_assets.operations.status import TableStatus

_PAYLOAD = "payload"  # Bronze's column for the record as it came
_BY_THE_ENGINE = "is set by Medallion"


@dataclass
class Link:
    """Where a column comes from."""

    origins: list[Origin] | None  # None if that is not known
    note: str = ""  # continues a sentence that starts with the column's name
    fields: list[str] = field(default_factory=list)  # in Silver: those of the source's records that it is read from


@dataclass
class Node:
    layer: str  # source, bronze, silver, enriched, private or gold
    kind: str  # the same, for people
    name: str
    detail: str = ""
    parents: list[str] = field(default_factory=list)
    columns: dict[str, Link] = field(default_factory=dict)
    trouble: Verdict | None = None


def lineage_of(project: Project, tables: Iterable[str], statuses: Mapping[str, TableStatus]) -> dict[str, Node]:
    """These tables by name, and all that lies above them."""
    nodes: dict[str, Node] = {}
    for name in sorted(project.tables_above(tables)):
        spec = project.tables[name]
        if model := project.models.get(name):
            nodes |= _model_nodes(project, model)
        elif spec.layer == "bronze":
            nodes |= _bronze_nodes(project, project.source_of[name])
        else:
            nodes |= _silver_nodes(project.source_of[name], spec)
        nodes[name].trouble = trouble_of(statuses[name])
    return nodes


def _source(kind: str, name: str, detail: str = "") -> tuple[str, Node]:
    # No table's name has a colon.
    return f"{kind}:{name}:{detail}", Node("source", kind, name, detail)


def _feeds(project: Project, source: Source) -> Iterator[tuple[str, Node]]:
    """A database goes by its name in the project. Its address stays out."""
    contract = source.contract
    if contract.table:
        yield _source("Database", contract.table, f"in {source.source}")
        return
    if contract.topic:
        yield _source("Kafka topic", contract.topic)
    if contract.pull:
        yield _source("Pull", contract.pull)
    folder = f"{project.settings.landing.rstrip('/')}/{source.source}/{source.table}/"
    yield _source("Files", folder, "if any land there" if contract.topic or contract.pull else "")


def _bronze_nodes(project: Project, source: Source) -> dict[str, Node]:
    feeds = dict(_feeds(project, source))
    columns = {name: Link([], _BY_THE_ENGINE) for name in source.bronze.by_name}
    columns[_PAYLOAD] = Link([(feed, "") for feed in feeds])
    name = source.bronze.name
    return feeds | {name: Node("bronze", "Bronze", name, "", list(feeds), columns)}


def _silver_nodes(source: Source, spec: TableSpec) -> dict[str, Node]:
    bronze = source.bronze.name
    mappings = dict(_source("Mapping file", file) for file in source.contract.mappings.values())
    columns = {}
    for name in spec.by_name:
        if name in source.contract.columns and name != ROW_KEY and spec.layer == "silver":
            columns[name] = _read_from_records(source, name)
        elif name in source.bronze.by_name:
            columns[name] = Link([(bronze, name)])
        else:
            columns[name] = Link([(bronze, _PAYLOAD)], "is Medallion's note on the record")
    kind = "Silver" if spec.layer == "silver" else "Quarantine"
    detail = "by a split function" if source.split else ""
    return mappings | {spec.name: Node("silver", kind, spec.name, detail, [bronze, *mappings], columns)}


def _read_from_records(source: Source, name: str) -> Link:
    contract, payload = source.contract, [(source.bronze.name, _PAYLOAD)]
    if contract.split:
        return Link(payload, f"passes through {contract.split}, which may use any field or mapping file")
    time = contract.columns[name].local_day_of
    fields: list[str] = []
    for each in filter(None, (time, contract.region)) if time else (name,):
        column = contract.columns[each]
        moved = [version[each].path for version in contract.versions.values() if each in version]
        fields += filter(None, [column.path or each, *column.aliases, *moved])
    note = "is stored as a token" if contract.columns[name].pii == "token" else ""
    return Link(payload, note, list(dict.fromkeys(fields)))


def _model_nodes(project: Project, model: ModelTable) -> dict[str, Node]:
    parents, sources = dict(model.short_names), {}
    for name, reference in model.sources.items():
        key, sources[key] = _source("Reference files", ", ".join(reference.files), name)
        parents[name] = key
    if model.code.reference.lower().endswith(".csv"):
        key, sources[key] = _source("dbt seed", model.code.reference)
        parents[key] = key
        known = {name: {(key, name)} for name in model.contract.columns}
    else:
        known = model_lineage(model, project.tables)
    columns = {name: Link([], _BY_THE_ENGINE) for name in model.spec.by_name}
    for name, column in model.contract.columns.items():
        made_from = [column.local_day_of, str(model.contract.region)] if column.local_day_of else [name]
        if all(each in known for each in made_from):
            origins = {(parents[read], origin) for each in made_from for read, origin in known[each]}
            columns[name] = Link(sorted(origins), "" if origins else "is made by the model, from no single column")
        elif parents:
            columns[name] = Link(None, "is made by a model that does not say from which columns")
        else:
            columns[name] = Link([], "is made by the model, which reads no table")
    layer, kind = _layer_of(model)
    node = Node(layer, kind, model.name, _made_by(project, model), sorted(set(parents.values())), columns)
    return sources | {model.name: node}


def _layer_of(model: ModelTable) -> tuple[str, str]:
    if model.is_enriched:
        return "enriched", "Enriched"
    return ("gold", "Gold") if model.contract.publish else ("private", "Private step")


def _made_by(project: Project, model: ModelTable) -> str:
    if model.code.reference == VERSIONS:
        return "versions"
    if not model.is_enriched and project.product_of[model.name].contract.dbt:
        return "dbt"
    return "SQL" if model.code.is_sql else "Python"
