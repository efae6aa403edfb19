"""The one table that picks a database's engine, by the scheme of its address."""

from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple

from medallion_resources.databases.base import Database
from medallion_resources.environment import expand
from medallion_resources.errors import UsageError
from medallion_resources.extras import require_extra


class Engine(NamedTuple):
    title: str
    extra: str
    driver: str  # the module that the extra installs
    implementation: str  # module:class, imported on first use since it imports the driver


_POSTGRES = Engine(
    "PostgreSQL", "postgres", "adbc_driver_postgresql", "medallion_resources.databases.postgres.database:Postgres"
)
_MYSQL = Engine("MySQL", "mysql", "pymysql", "medallion_resources.databases.mysql.database:MySQL")
ENGINES = {"postgresql": _POSTGRES, "postgres": _POSTGRES, "mysql": _MYSQL, "mariadb": _MYSQL._replace(title="MariaDB")}


def engine_of(url: str) -> Engine:
    # The whole address may be one ${VARIABLE}.
    scheme, separator, _ = (expand(url) if url.startswith("$") else url).partition("://")
    # SQLAlchemy's addresses name a driver too, as in postgresql+psycopg2.
    engine = ENGINES.get(scheme.partition("+")[0].lower())
    if engine is None or not separator:
        schemes = ", ".join(f"{scheme}://" for scheme in ENGINES)
        raise UsageError(
            f"A database's address starts with one of {schemes}, as in postgresql://user@host/database. "
            "For another database, use `pull` with dlt's sql_database."
        )
    return engine


def implementation_of(url: str) -> type[Database]:
    engine = engine_of(url)
    require_extra(engine.extra, engine.driver, engine.title)
    module, _, class_name = engine.implementation.partition(":")
    implementation: type[Database] = getattr(import_module(module), class_name)
    return implementation


def open_database(url: str, name: str, say: Callable[[str], None] = lambda _: None) -> Database:
    return implementation_of(url)(url, name, say)
