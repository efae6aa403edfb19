"""A table's asset spec and check specs, from its contract: what it is, where it comes from and who answers for it."""

import datetime as dt
import re
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import dagster as dg

from medallion_assets.contract.code import Code
from medallion_assets.contract.column_lineage import Origin
from medallion_assets.contract.project import Project
from medallion_assets.contract.spec import TableSpec
from medallion_assets.contract.table import Owned, Schedule
from medallion_assets.layers.steps import step_of
from medallion_assets.operations.timetable import next_tick

_MEDALS = ("bronze", "silver", "gold")  # the layers that Dagster has an icon for
_DAY, _HOUR = dt.timedelta(days=1), dt.timedelta(hours=1)
_EMAIL = re.compile(r"\b[\w.%+-]+@[A-Za-z0-9.-]+\.[A-Za-z]{2,7}", re.ASCII)
_TAG_KEY = re.compile(r"(?!\.?dagster/)([\w.-]{1,63}/)?[\w.-]{1,63}", re.ASCII)
_TAG_VALUE = re.compile(r"[\w.-]{0,63}", re.ASCII)
_DIGEST_SHOWN = 12


def asset_spec(
    project: Project, table: TableSpec, reads: Collection[str], partitions: dg.PartitionsDefinition, *, for_ui: bool
) -> dg.AssetSpec:
    # Column lineage is only ever shown, and parsing SQL for it would slow every run of the command line.
    made_from = project.column_lineage(table.name) if for_ui else {}
    return dg.AssetSpec(
        asset_key(table.name),
        deps=[asset_key(name) for name in sorted(reads)],
        description=table.description,
        group_name=table.layer,
        owners=[owner(contract_of(project, table)[0].owner)],
        tags={key: value for key, value in _labels(project, table).items() if _is_tag(key, value)},
        kinds={"iceberg", *([table.layer] if table.layer in _MEDALS else [])},
        code_version=code_version(project, table),
        partitions_def=partitions if table.partition else None,
        skippable=True,
        freshness_policy=_freshness_policy(project, table),
        metadata={
            "dagster/table_name": table.name,
            "dagster/column_schema": _column_schema(table, made_from if table.name in project.models else {}),
            "contract": project.label(contract_of(project, table)[1]),
            **_lineage_metadata(project, table, made_from),
        },
    )


def check_specs(table: TableSpec, partitions: dg.PartitionsDefinition) -> list[dg.AssetCheckSpec]:
    spec = partial(
        dg.AssetCheckSpec, asset=asset_key(table.name), partitions_def=partitions if table.partition else None
    )
    return [spec(check.name, description=check.description, blocking=check.blocking) for check in table.checks]


def _column_schema(table: TableSpec, made_from: Mapping[str, Sequence[Origin]]) -> dg.TableSchema:
    """Only Dagster+ draws column lineage, so the descriptions say it too."""
    columns = []
    for column in table.columns:
        about = column.description
        if origins := ", ".join(f"`{name}.{origin}`" for name, origin in made_from.get(column.name, ())):
            about = f"{about}\n\nFrom {origins}" if about else f"From {origins}"
        constraints = dg.TableColumnConstraints(nullable=not column.required, unique=table.key == (column.name,))
        columns.append(dg.TableColumn(column.name, str(column.type), about, constraints))
    return dg.TableSchema(columns)


def _freshness_policy(project: Project, table: TableSpec) -> dg.FreshnessPolicy:
    """Dagster's policy counts runs, and a quiet table is run only by the daily publish or its own schedule.

    So it says whether those runs happen. The `freshness` check holds the data to the layer's limit.
    """
    schedule = step_of(project, table.name).schedule
    rest = _longest_rest(schedule) if schedule else _DAY
    return dg.FreshnessPolicy.time_window(fail_window=rest + max(table.fresh_within or _HOUR, _HOUR))


@cache
def _longest_rest(schedule: Schedule) -> dt.timedelta:
    """At least a day. Measured over a fixed span, so that the definitions do not change with the date."""
    ticks = [next_tick(schedule, dt.datetime(2023, 1, 1, tzinfo=dt.UTC))]
    while len(ticks) < 2 or ticks[-1].year < 2025:
        ticks.append(next_tick(schedule, ticks[-1] + _DAY / 2))
    return max(_DAY, *(after - before for before, after in pairwise(ticks)))


class Link(NamedTuple):
    label: str
    path: Path
    line: int


def asset_key(table: str) -> dg.AssetKey:
    return dg.AssetKey(table.split("."))


def owner(name: str) -> str:
    """Dagster takes an email address or a team."""
    return name if _EMAIL.fullmatch(name) else f"team:{name.removeprefix('team:') or name}"


def contract_of(project: Project, table: TableSpec) -> tuple[Owned, Path]:
    if source := project.source_of.get(table.name):
        return source.contract, source.path
    model = project.models[table.name]
    return model.owned, model.path


def code_version(project: Project, table: TableSpec) -> str | None:
    """The start of the digest of all that decides the table's rows. Bronze keeps records as they came, and has none."""
    if table.layer == "bronze":
        return None
    source = project.source_of.get(table.name)
    recipe = source.splitter(None) if source else project.models[table.name].recipe
    return recipe.digest[:_DIGEST_SHOWN]


def _lineage_metadata(project: Project, table: TableSpec, made_from: Mapping[str, Sequence[Origin]]) -> dict[str, Any]:
    metadata = links_metadata(_source_files(project, table))
    if made_from:
        deps = {}
        for column, origins in made_from.items():
            deps[column] = [dg.TableColumnDep(asset_key(name), origin) for name, origin in origins]
        metadata["dagster/column_lineage"] = dg.TableColumnLineage(deps)
    if (model := project.models.get(table.name)) and model.sources:
        listed = [f"{name}: {', '.join(source.files)}" for name, source in model.sources.items()]
        metadata["reference_sources"] = "; ".join(listed)
    # Dagster's tags hold no spaces and little punctuation. The others are shown here, as they were written.
    if others := {key: value for key, value in _labels(project, table).items() if not _is_tag(key, value)}:
        metadata["tags"] = dg.MetadataValue.json(others)
    return metadata


def links_metadata(links: Iterable[Link]) -> dict[str, Any]:
    # These classes are in beta, and the version of Dagster is pinned.
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        files: list[Any] = [
            dg.LocalFileCodeReference(file_path=str(link.path), line_number=link.line, label=link.label)
            for link in links
        ]
        return {"dagster/code_references": dg.CodeReferencesMetadataValue(code_references=files)}


def contract_link(path: Path, *keys: str) -> Link:
    """To the line of the last of these nested keys."""
    try:
        text = path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        text = ""
    found = re.search(".*?".join(rf"^ *{re.escape(key)}:" for key in keys), text, re.MULTILINE | re.DOTALL)
    return Link("contract", path, _line_of(text, found))


def _labels(project: Project, table: TableSpec) -> Mapping[str, str]:
    owned = contract_of(project, table)[0]
    labels = {"layer": table.layer, "domain": owned.domain}
    if source := project.source_of.get(table.name):
        labels["source"] = source.source
    if product := project.product_of.get(table.name):
        labels["product"] = product.name
    return labels | owned.tags


def _is_tag(key: str, value: str) -> bool:
    return bool(_TAG_KEY.fullmatch(key) and _TAG_VALUE.fullmatch(value))


def _source_files(project: Project, table: TableSpec) -> list[Link]:
    if source := project.source_of.get(table.name):
        split = [_code_link(source.split, "split")] if source.split and table.layer != "bronze" else []
        return [contract_link(source.path), *split]
    model = project.models[table.name]
    return [
        _code_link(model.code, "model"),
        contract_link(model.path, *(() if model.is_enriched else ("tables", table.short_name))),
        *(_code_link(reader, f"reader of {name}") for name, reader in model.readers.items()),
    ]


def _code_link(code: Code, label: str) -> Link:
    function = re.escape(code.reference.rpartition(":")[2])
    found = re.search(rf"^def {function}\b", code.text, re.MULTILINE)
    return Link(label, code.path, _line_of(code.text, found))


def _line_of(text: str, found: re.Match[str] | None) -> int:
    return text.count("\n", 0, found.end() if found else 0) + 1
