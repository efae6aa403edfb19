"""What the compiling process is asked, and what it answers."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

Columns = dict[str, str]  # DuckDB's type of each


class _Message(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Request(_Message):
    namespace: str  # of the tables that the project builds
    tables: dict[str, Columns]  # the lake's other tables, as models see them
    restricted: dict[str, list[str]] = {}  # their columns that models do not see
    target: str
    vars: str = "{}"  # as YAML
    sources: dict[str, str] = {}
    exclude: list[str] = []
    ignore: list[str] = []


class Constraint(_Message):
    type: str
    columns: list[str]
    expression: str | None = None
    to: str | None = None
    to_columns: list[str] = []


class Versions(_Message):
    """The type 2 dimension of a Silver table, which a snapshot's select reads."""

    table: str
    of: str
    columns: list[str]
    by: str | None


class Node(_Message):
    """A model, a seed or a snapshot."""

    kind: str
    name: str
    path: str  # from the dbt project's folder
    table: str  # as namespace.table
    sql: str
    columns: Columns
    reads: list[str]
    config: dict[str, Any]
    description: str
    column_descriptions: dict[str, str]
    meta: Any  # what `meta` has under `medallion`
    column_meta: dict[str, Any]
    constraints: list[Constraint] = []
    versions: Versions | None = None


class Test(_Message):
    """A data test, or a unit test. Either selects the rows that fail."""

    name: str
    path: str
    sql: str
    table: str | None  # that it is declared on
    reads: list[str]
    description: str
    is_unit: bool = False
    generic: str | None = None  # such as not_null
    columns: list[str] = []  # that a generic test is about
    config: dict[str, Any] = {}
    stored_columns: Columns = {}  # of the rows that fail, under `store_failures`


class Exposure(_Message):
    name: str
    kind: str
    reads: list[str]
    url: str | None
    owner: str | None
    description: str | None


class Compiled(_Message):
    problems: list[str] = []
    nodes: list[Node] = []  # each after those that it reads
    tests: list[Test] = []
    exposures: list[Exposure] = []
    source_columns: dict[str, list[str]] = {}  # what dbt was shown of each of the lake's tables
    variables: list[str] = []  # the environment variables that were asked for


def work_files(folder: Path) -> tuple[Path, Path]:
    """Where the request and the answer lie, in the process's working folder."""
    return folder / "request.json", folder / "compiled.json"
