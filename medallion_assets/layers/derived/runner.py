"""Running a model on frames."""

import re
import threading
from collections.abc import Mapping

import duckdb
import polars as pl

from medallion_assets.contract.code import Code
from medallion_assets.layers import sql, user_code
from medallion_assets.layers.purity.sql_text import check_sql
from medallion_resources import duck
from medallion_resources.errors import ContractError, MedallionError

_local = threading.local()
_passed: set[tuple[object, ...]] = set()
_FAULTS_OF_THE_TEXT = (
    duckdb.ParserException,
    duckdb.BinderException,
    duckdb.CatalogException,
    duckdb.PermissionException,
)


def run_model(code: Code, inputs: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
    if not code.is_sql:
        return user_code.call(code, [], {name: frame.lazy() for name, frame in inputs.items()})
    with _sealed_database().cursor() as connection:
        _check_once(connection, code, inputs)
        for name, frame in inputs.items():
            connection.register(name, frame.to_arrow())
        try:
            return sql.to_frame(connection.sql(code.text))
        except duckdb.Error as error:
            failure = ContractError if isinstance(error, _FAULTS_OF_THE_TEXT) else MedallionError
            raise failure(f"{code.reference} failed: {duck.explain(error).rstrip('.!?')}. Mend the model.") from None
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
            raise ContractError(
                f"{code.reference} gives a column of a type that no table can store, such as an interval. "
                "Cast it; `epoch(x)` gives an interval's seconds."
            ) from None


def _check_once(connection: duckdb.DuckDBPyConnection, code: Code, inputs: Mapping[str, pl.DataFrame]) -> None:
    """A model runs once for each day."""
    case = (code.text, *((name, *frame.columns) for name, frame in inputs.items()))
    if case not in _passed:
        if problem := sql.not_one_select(connection, code.text):
            pivots = re.search(r"(?i)\bpivot\b", code.text)
            hint = " A PIVOT must list its values, as in `on status in ('paid', 'placed')`." if pivots else ""
            raise ContractError(f"{code.reference} {problem}{hint}")
        check_sql(connection, code, inputs)
        _passed.add(case)


def _sealed_database() -> duckdb.DuckDBPyConnection:
    if not hasattr(_local, "database"):
        _local.database = duck.connect()
        _local.database.execute("set enable_external_access = false").fetchall()
    database: duckdb.DuckDBPyConnection = _local.database
    return database
