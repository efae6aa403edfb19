"""A catalog that medallion.yaml names: any that pyiceberg has, with bounded waits and errors that hold no secret."""

import contextlib
import json
import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

from pyiceberg import exceptions
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.io import FileIO
from sqlalchemy.exc import IntegrityError, ProgrammingError

from medallion_resources.environment import expand, without_secrets
from medallion_resources.errors import MedallionError, UnreachableError, UsageError
from medallion_resources.extras import require_extra
from medallion_resources.locks import confirm_locks
from medallion_resources.patience import ATTEMPTS, TIMEOUT_SECONDS, resting_when_down, within
from medallion_resources.postgres import Postgres, is_postgres

_READS = ("load_table", "table_exists", "namespace_exists", "list_tables", "list_namespaces")
_WRITES = ("commit_table", "create_table", "register_table", "drop_table", "rename_table", "create_namespace")
# Callers act on these.
_ANSWERS = (
    MedallionError,
    FileNotFoundError,
    exceptions.CommitFailedException,
    exceptions.NoSuchTableError,
    exceptions.NoSuchNamespaceError,
    exceptions.TableAlreadyExistsError,
    exceptions.NamespaceAlreadyExistsError,
)
_GLUE_COMMENT_LENGTH = 255
_T = TypeVar("_T")
_opened: dict[tuple[object, ...], Catalog] = {}
_inside = threading.local()


@dataclass(frozen=True)
class CatalogService:
    name: str
    properties: str  # pyiceberg's, as JSON, and as medallion.yaml has them: with no secret
    timeout_seconds: float = TIMEOUT_SECONDS

    @property
    def postgres(self) -> Postgres | None:
        uri = self._written.get("uri", "")
        return Postgres(uri, "catalog", self.timeout_seconds) if is_postgres(expand(uri)) else None

    def open(self, warehouse: str, io: FileIO) -> Catalog:
        """Each step asks, and one connection pool serves them all."""
        key = self, warehouse, json.dumps(io.properties)
        if key not in _opened:
            _opened[key] = self._guarded(self.ask(partial(self._load, warehouse, io)), io)
        return _opened[key]

    def ask(self, call: Callable[[], _T]) -> _T:
        def marked() -> _T:
            _inside.call = True
            return call()

        if hasattr(_inside, "call"):
            return call()
        # A SQL catalog also reads and writes the store, whose own error should come first.
        with resting_when_down(self, self.timeout_seconds), self._explained():
            return within(self.timeout_seconds * (ATTEMPTS + 1) + 3, marked)

    @cached_property
    def _written(self) -> dict[str, Any]:
        return dict(json.loads(self.properties))

    def _load(self, warehouse: str, io: FileIO) -> Catalog:
        properties = _expanded(self._written)
        if server := self.postgres:
            properties = {"pool_pre_ping": "true", **properties, "type": "sql", "uri": server.url()}
        if properties.get("type") in ("glue", "dynamodb"):
            require_extra("s3", "boto3", "This catalog")
        # To a REST catalog, `warehouse` is the name of one of its own.
        if properties.get("type", "rest" if properties.get("uri", "").startswith("http") else None) != "rest":
            properties.setdefault("warehouse", warehouse)
        try:
            # Two first runs may both create the catalog's own tables.
            with contextlib.suppress(IntegrityError, ProgrammingError):
                return load_catalog(self.name, **properties | io.properties)
            return load_catalog(self.name, **properties | io.properties)
        except (ImportError, exceptions.NotInstalledError) as error:
            raise UsageError(f"The catalog's client is not installed. {without_secrets(error)}.") from None

    def _guarded(self, catalog: Catalog, io: FileIO) -> Catalog:
        """Tables call their catalog themselves, so its methods are replaced, and it is not wrapped."""

        def guarded(method: Callable[..., Any], writes: bool, /, *arguments: Any, **named: Any) -> Any:
            if writes:
                confirm_locks()
            return self.ask(partial(method, *arguments, **named))

        for name in (*_READS, *_WRITES):
            setattr(catalog, name, partial(guarded, getattr(catalog, name), name in _WRITES))
        if glue := getattr(catalog, "glue", None):
            for operation in ("CreateTable", "UpdateTable"):
                glue.meta.events.register(f"before-parameter-build.glue.{operation}", _fit_glue_comments)
        # Else each table's FileIO would carry the catalog's secrets, and a server could choose another one.
        catalog._load_file_io = lambda *_, **__: io  # type: ignore[method-assign]
        return catalog

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except _ANSWERS:
            raise
        except Exception as error:
            where = f"at {self._written['uri']}" if "uri" in self._written else self.name
            is_down = isinstance(error, OSError) or type(error).__name__.endswith(_DOWN)
            raise (UnreachableError if is_down else MedallionError)(
                f"The catalog {where} cannot be used ({without_secrets(error)}). Check `catalog` in medallion.yaml, "
                "its credentials and the network, then run again. Nothing is lost."
            ) from None


# By name, since each kind of catalog has a client of its own.
_DOWN = ("OperationalError", "ConnectionError", "TimeoutError", "UnavailableError", "TransportException")


def _fit_glue_comments(params: dict[str, Any], **_: Any) -> None:
    """Glue refuses a column's comment unless it is one short line. Iceberg's schema keeps the whole text."""
    for column in params["TableInput"].get("StorageDescriptor", {}).get("Columns", ()):
        if comment := column.get("Comment"):
            line = re.sub(r"[\s\x00-\x1f\ufffe\uffff]+", " ", comment).strip()
            units = line.encode("utf-16-le")
            if len(units) > 2 * _GLUE_COMMENT_LENGTH:
                line = units[: 2 * (_GLUE_COMMENT_LENGTH - 1)].decode("utf-16-le", errors="ignore") + "…"
            column["Comment"] = line


def _expanded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _expanded(each) for key, each in value.items()}
    return expand(value) if isinstance(value, str) else value
