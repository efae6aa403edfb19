"""Calling a user's Polars function."""

import inspect
import traceback
from collections.abc import Callable, Collection, Sequence
from typing import Any

import polars as pl

from medallion_assets.contract.code import Code
from medallion_assets.layers.purity.python_text import check_python
from medallion_assets.layers.purity.runtime import guarded
from medallion_resources.errors import ContractError, MedallionError

# These are about the code, and quote no row.
_SAFE_TO_QUOTE = (
    pl.exceptions.ColumnNotFoundError,
    pl.exceptions.DuplicateError,
    NameError,
    AttributeError,
    ImportError,
)


def _load(code: Code) -> Callable[..., Any]:
    check_python(code)
    with guarded(code):
        return code.function


def check_arguments(code: Code, positional: int, names: Collection[str]) -> None:
    try:
        inspect.signature(_load(code)).bind(*[None] * positional, **dict.fromkeys(names))
    except TypeError as error:
        wanted = ", ".join([*["the rows"] * positional, *names]) or "nothing"
        raise ContractError(f"{code.reference} must take {wanted}: {error}. Mend its arguments.") from None


def _as_annotated(
    function: Callable[..., Any], positional: Sequence[Any], named: dict[str, Any]
) -> inspect.BoundArguments:
    """Frames are lazy, unless the function asks for a DataFrame."""
    given = inspect.signature(function).bind(*positional, **named)
    for name, value in given.arguments.items():
        wanted = given.signature.parameters[name].annotation
        is_eager = wanted is pl.DataFrame or (isinstance(wanted, str) and wanted.rpartition(".")[2] == "DataFrame")
        if is_eager and isinstance(value, pl.LazyFrame):
            given.arguments[name] = value.collect()
    return given


def call(code: Code, positional: Sequence[Any], named: dict[str, Any]) -> pl.DataFrame:
    function = _load(code)
    try:
        with guarded(code):
            given = _as_annotated(function, positional, named)
            result = function(*given.args, **given.kwargs)
            if isinstance(result, pl.LazyFrame):
                result = result.collect()
    except MedallionError:
        raise
    except (Exception, SystemExit, pl.exceptions.PanicException) as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(code.path)
        ]
        where = f" at line {lines[-1]}" if lines else ""
        if isinstance(error, _SAFE_TO_QUOTE):
            cause = str(error).partition("\n")[0]
            raise ContractError(f"{code.reference} failed{where}: {type(error).__name__}: {cause}. Mend it.") from None
        raise MedallionError(
            f"{code.reference} failed{where} with {type(error).__name__}. The message is left out, as it may quote "
            "personal data. Mend the function, and run again."
        ) from None
    if not isinstance(result, pl.DataFrame):
        raise ContractError(
            f"{code.reference} returned {type(result).__name__}. Return a Polars LazyFrame or DataFrame."
        )
    return result
