"""dbt itself. Every use of its private API is here."""

import datetime as dt
import json
import os
import re
from pathlib import Path
from typing import Any

from dbt.adapters.factory import get_adapter_by_type
from dbt.cli.main import dbtRunner
from dbt.clients.jinja import get_rendered
from dbt.compilation import Compiler
from dbt.config import project as project_config
from dbt.context import base as base_context
from dbt.context.providers import generate_runtime_model_context
from dbt.contracts.graph.nodes import BatchContext
from dbt.flags import get_flags
from dbt.materializations.incremental.microbatch import MicrobatchBuilder
from dbt.parser.unit_tests import UnitTestManifestLoader
from dbt_common.context import InvocationContext
from dbt_common.exceptions import DbtBaseException

from medallion_resources.dbt_compiler.messages import Request
from medallion_resources.dbt_compiler.microbatch import Batches

DbtError = DbtBaseException
CATALOG = "memory"
_UNSTEADY_SQL = re.compile(
    r"\b(current_(date|time|timestamp)|localtime(stamp)?)\b"
    r"|\b(now|today|get_current_time(stamp)?|current_localtime(stamp)?|random|uuid|gen_random_uuid)\s*\(",
    re.IGNORECASE,
)
_TEXT_AND_COMMENTS = re.compile(r"'[^']*'|\"[^\"]*\"|--[^\n]*|/\*.*?\*/", re.DOTALL)
# dbt's own `unit` materialization, up to where it would run the query.
_UNIT_TEST = """
{%- set rows = config.get('expected_rows') -%}
{%- set types, quoted, compared = {}, {}, [] -%}
{%- for name, type in columns.items() -%}
    {%- do types.update({name | lower: type}) -%}
    {%- do quoted.update({name | lower: adapter.quote(name)}) -%}
{%- endfor -%}
{%- set expected = config.get('expected_sql') or get_expected_sql(rows, types, quoted) -%}
{%- for name in (rows[0] if rows else columns) -%}
    {%- do compared.append(quoted[name | lower]) -%}
{%- endfor -%}
{{ get_unit_test_sql(sql, expected, compared) }}
"""

variables_read: set[str] = set()
# What the node that is being compiled has read, and would find different another time.
_unsteady: list[str] = []


class _Environment(dict[str, str]):
    def __contains__(self, name: object) -> bool:
        variables_read.add(str(name))
        return super().__contains__(name)


class _Unsteady:
    """Stands for a value of the Jinja context, and notes any use of it."""

    def __init__(self, name: str, value: Any, only: tuple[str, ...] = ()) -> None:
        self._name, self._value, self._only = name, value, only

    def _used(self) -> Any:
        _unsteady.append(self._name)
        return self._value

    def __getattr__(self, name: str) -> Any:
        if name in self._only:
            _unsteady.append(f"{self._name}.{name}()")
        return getattr(self._value if self._only else self._used(), name)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._value(*arguments, **options)

    def __str__(self) -> str:
        return str(self._used())

    def __add__(self, other: Any) -> Any:
        return self._used() + other

    def __sub__(self, other: Any) -> Any:
        return self._used() - other


class Session:
    """A parsed project, and the empty in-memory database that its macros may ask."""

    def __init__(self, folder: Path, request: Request, work: Path) -> None:
        environment = _Environment(os.environ)
        InvocationContext.env = property(lambda _: environment)
        self.manifest = _parse(folder, request, work)
        self.adapter = get_adapter_by_type("duckdb")
        self.config = self.adapter.config
        self.queries: list[str] = []
        for flag, value in {"WHICH": "build", "FULL_REFRESH": True}.items():
            object.__setattr__(get_flags(), flag, value)
        self.adapter.acquire_connection("medallion")
        self.cursor = self.adapter.connections.get_thread_connection().handle.cursor()
        self._watch_queries()
        clocks = {name: getattr(dt, name) for name in ("time", "timedelta", "tzinfo")}
        clocks["date"] = _Unsteady("date", dt.date, only=("today",))
        clocks["datetime"] = _Unsteady("datetime", dt.datetime, only=("now", "utcnow", "today"))
        base_context.get_datetime_module_context = lambda: clocks

    def _watch_queries(self) -> None:
        add_query = self.adapter.connections.add_query

        def watched(sql: str, auto_begin: bool = True, *arguments: Any, **options: Any) -> Any:
            self.queries.append(sql)
            is_for_columns = "__dbt_sbq" in sql  # dbt's name for a query of which it reads no row
            if not is_for_columns and (found := _UNSTEADY_SQL.search(_TEXT_AND_COMMENTS.sub(" ", sql))):
                _unsteady.append(f"{found[0].rstrip('( ')} in a query")
            # With no transaction, one failed query does not fail those of the next node.
            return add_query(sql, False, *arguments, **options)

        self.adapter.connections.add_query = watched

    def compile(self, node: Any, manifest: Any = None, batches: Batches | None = None) -> tuple[str, list[str]]:
        """Its SQL, and what it read that changes from run to run."""
        _unsteady.clear()
        self.adapter.cache.clear()
        if batches:
            node.batch = BatchContext(
                id=f"{batches.start:%Y%m%d}", event_time_start=batches.start, event_time_end=batches.end
            )
        run = {
            "run_started_at": _Unsteady("run_started_at", dt.datetime.now(dt.UTC)),
            "invocation_id": _Unsteady("invocation_id", ""),
        }
        Compiler(self.config).compile_node(node, manifest or self.manifest, run, write=False)
        return node.compiled_code, list(dict.fromkeys(_unsteady))

    def render(self, template: str, node: Any, manifest: Any = None, **values: Any) -> str:
        context = generate_runtime_model_context(node, self.config, manifest or self.manifest)
        context.update(values)
        return str(get_rendered(template, context, node))

    def unit_test(self, definition: Any) -> tuple[Any, Any]:
        """Its node, and a manifest in which its fixtures stand for the model's inputs."""
        manifest = UnitTestManifestLoader(self.manifest, self.config, {definition.unique_id}).load()
        return manifest.nodes[definition.unique_id], manifest

    def actual_and_expected(self, node: Any, manifest: Any, columns: dict[str, str]) -> str:
        """A select of both sets of rows, which `actual_or_expected` tells apart."""
        return self.render(_UNIT_TEST, node, manifest, columns=columns)

    def folder_of(self, node: Any) -> Path:
        """Of the project or package that has it."""
        return Path(self.config.load_dependencies()[node.package_name].project_root)


def all_batches(node: Any) -> Batches | None:
    """Those of a microbatch model as one, with no event from before its `begin`, as in a full refresh."""
    config = node.config
    if config.get("incremental_strategy") != "microbatch" or config.materialized != "incremental":
        return None
    start = MicrobatchBuilder.truncate_timestamp(config.begin, config.batch_size)
    return Batches(start, dt.datetime(9999, 1, 1, tzinfo=dt.UTC), str(config.batch_size), config.event_time)


def _parse(folder: Path, request: Request, work: Path) -> Any:
    _forget_versions()
    offline = {"autoinstall_known_extensions": False}
    output = {"type": "duckdb", "path": ":memory:", "threads": 1, "config_options": offline}
    profile = {"target": request.target, "outputs": {request.target: output}}
    (work / "profiles.yml").write_text(json.dumps({"medallion": profile}))
    options = {
        "--project-dir": folder,
        "--profiles-dir": work,
        "--profile": "medallion",
        "--target": request.target,
        "--target-path": work / "target",
        "--log-path": work / "logs",
        "--log-level": "none",
        "--log-level-file": "none",
        "--vars": request.vars,
    }
    switches = ["--no-send-anonymous-usage-stats", "--no-partial-parse", "--no-write-json", "--no-use-colors"]
    result = dbtRunner().invoke(["parse", *switches, *(str(part) for pair in options.items() for part in pair)])
    if result.exception:
        raise ParseError(str(result.exception))
    return result.result


def _forget_versions() -> None:
    """A project's own `version` changes nothing, and yet dbt refuses one such as '1'."""
    load = project_config.load_raw_project

    def without_version(*arguments: Any, **options: Any) -> dict[str, Any]:
        return {key: value for key, value in load(*arguments, **options).items() if key != "version"}

    project_config.load_raw_project = without_version


class ParseError(Exception):
    pass
