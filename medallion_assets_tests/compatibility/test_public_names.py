"""The names that programs rely on. Asset keys are held by orchestration/asset_graph.txt.

To take new names into public_names.txt, run this with UPDATE_SNAPSHOT=1. That never takes one out.
"""

import inspect
import json
import os
import pkgutil
import re
from enum import Enum
from pathlib import Path

import typer
from prometheus_client.parser import text_string_to_metric_families

import medallion_assets
from medallion_assets import definitions, models
from medallion_assets.cli import app
from medallion_assets.contract.json_schema import MODELS, json_schema
from medallion_assets.contract.project import load_project
from medallion_assets.contract.types import SIMPLE_TYPES
from medallion_assets.decode.reasons import REASONS
from medallion_assets.lake.ledger_table import LEDGER
from medallion_assets.orchestration.lakehouse import build_definitions
from medallion_assets.orchestration.metrics import GAUGES
from medallion_assets_tests.compatibility.write_lake import opened
from medallion_assets_tests.support import CHECKOUT, copy_contracts, invoke

RECORD = Path(__file__).with_name("public_names.txt")
OPTIONAL = "?"


def spellings(name, *, required):
    """An optional name is there both ways, so making it required is a removal, and the reverse is not."""
    return {name} if required else {name, name + OPTIONAL}


def commands(command, path="medallion"):
    names = set()
    arguments = [each for each in command.params if not each.opts[0].startswith("-")]
    for each in command.params:
        flags = [f"<{arguments.index(each) + 1}>"] if each in arguments else [*each.opts, *each.secondary_opts]
        kind = each.type_descriptor.annotation
        for flag in flags:
            names |= spellings(flag, required=each.required)
            if inspect.isclass(kind) and issubclass(kind, Enum):
                names |= {f"{flag}={choice.value}" for choice in kind}
    yield path, names
    for name, below in getattr(command, "commands", {}).items():
        yield from commands(below, f"{path} {name}")


def alternatives(part, known):
    part = known[part["$ref"].rpartition("/")[2]] if "$ref" in part else part
    yield part
    for each in (*part.get("anyOf", ()), *part.get("oneOf", ()), *([part["items"]] if "items" in part else ())):
        yield from alternatives(each, known)


def keys(part, known, path):
    for each in alternatives(part, known):
        for name, value in each.get("properties", {}).items():
            options = list(alternatives(value, known))
            choices = [choice for option in options for choice in option.get("enum", [option.get("const")]) if choice]
            yield path, spellings(name, required=name in each.get("required", ())) | {f"{name}={c}" for c in choices}
            yield from keys(value, known, f"{path}.{name}")
        for value in (each.get("additionalProperties"), *each.get("patternProperties", {}).values()):
            if isinstance(value, dict):
                yield from keys(value, known, f"{path}.*")


def functions(module):
    for name in module.__all__:
        names = set()
        for place, each in enumerate(inspect.signature(getattr(module, name)).parameters.values(), 1):
            names |= spellings(each.name, required=each.default is each.empty)
            names |= set() if each.kind is each.KEYWORD_ONLY else {f"{each.name}@{place}"}
        yield f"{module.__name__}.{name}", names


def of_the_shipped_project(root):
    project = load_project(root)
    contracts = {name: each.contract for name, each in (project.source_of | project.models).items()}
    for spec in (LEDGER, *project.tables.values()):
        is_engines = spec.layer in ("bronze", "quarantine", "ledger")
        reserved = [column for column in spec.columns if is_engines or column.name not in contracts[spec.name].columns]
        yield f"{spec.layer} columns", {f"{column.name}:{column.type}".replace(" ", "") for column in reserved}
    declared = {name for contract in contracts.values() for name in contract.checks}
    defs = build_definitions(project)
    yield "checks", {key.name for key in defs.resolve_asset_graph().asset_check_keys} - declared
    yield "schedules and sensors", {each.name for each in (*defs.schedules, *defs.sensors)}
    yield "jobs", {job.name for job in defs.jobs}


def of_the_examples_code():
    """`medallion demo` copies the contracts, which go on naming this code."""
    texts = (file.read_text() for file in (CHECKOUT / "contracts").rglob("*.yaml"))
    for reference in {found for text in texts for found in re.findall(r"medallion_assets\.domains[\w.]+:\w+", text)}:
        parameters = inspect.signature(pkgutil.resolve_name(reference)).parameters.values()
        names = {name for each in parameters for name in spellings(each.name, required=each.default is each.empty)}
        yield reference.replace(":", "."), names


def fields(content, path):
    """Of an object, and of the objects that it lists. An object within it may be keyed by data, such as by table."""
    for each in content if isinstance(content, list) else [content]:
        if isinstance(each, dict):
            yield path, set(each)
            for name, value in each.items():
                if isinstance(value, list):
                    yield from fields(value, f"{path}.{name}")


def of_the_output(house):
    def printed(*command):
        return json.loads(invoke(house, *command, "--format", "json"))

    for command, arguments in {
        "status": [],
        "verify": ["test_clean.orders"],
        "quarantine": ["test_clean.orders"],
        "trace": ["test_mart.daily", "day=2026-03-02"],
        "maintain": ["--dry-run"],
        "contracts check": [],
        "replay list": [],
        "replay show": [printed("replay", "list")[0]["id"]],
    }.items():
        yield from fields(printed(*command.split(), *arguments), f"JSON of {command}")
    for family in text_string_to_metric_families(invoke(house, "metrics")):
        yield f"labels of {family.name}", {label for sample in family.samples for label in sample.labels}


def public_names(root, stored):
    sources = (file for folder in ("medallion_assets", "resources") for file in (CHECKOUT / folder).rglob("*.py"))
    schemas, found = {kind: json_schema(kind) for kind in MODELS}, {}
    for group, names in (
        *commands(typer.main.get_command(app)),
        *(each for kind, schema in schemas.items() for each in keys(schema, schema["$defs"], f"keys of {kind}")),
        *functions(medallion_assets),
        *functions(models),
        *of_the_shipped_project(root),
        *of_the_examples_code(),
        *of_the_output(stored),
        (definitions.__name__, dir(definitions)),
        ("column types", SIMPLE_TYPES),
        ("quarantine reasons", REASONS),
        ("metrics", GAUGES),
        ("environment", {name for file in sources for name in re.findall(r'"(MEDALLION_\w+)', file.read_text())}),
    ):
        found.setdefault(group, set()).update(names)
    return {(group, name) for group, names in found.items() for name in ("", *names)}


def read():
    lines = [line.partition(":") for line in RECORD.read_text().splitlines()]
    names = {(group, name) for group, _, names in lines for name in ("", *names.split())}
    return names | {(group, name.removesuffix(OPTIONAL)) for group, name in names}


def write(names):
    lines = {group: f"{group}:" for group, _ in sorted(names)}
    for group, name in sorted(names):
        if name and (group, name + OPTIONAL) not in names:
            lines[group] += f" {name}"
    RECORD.write_text("\n".join(lines.values()) + "\n")


def test_no_public_name_goes_and_each_new_one_is_recorded(house, monkeypatch, tmp_path_factory):
    copy_contracts(house.root, ["."])
    # The one check that no shipped contract has.
    house.source({"id": {"type": "long", "references": {"to": "commerce_clean.orders.order_id", "severity": "block"}}})
    monkeypatch.setenv("MEDALLION_WEBHOOK", "http://127.0.0.1/never-called")  # for its sensor to exist
    now = public_names(house.root, opened(1, tmp_path_factory.mktemp("stored")))
    if os.environ.get("UPDATE_SNAPSHOT"):
        write(read() | now)

    assert sorted(read() - now) == [], "Programs rely on these. Keep them working."
    assert sorted(now - read()) == [], "These will be public for good. Record them with UPDATE_SNAPSHOT=1."
