"""Polars's arithmetic, made exact while a model runs.

Left alone, a sum of 32-bit integers wraps, a difference of counts wraps below zero, and a product of decimals is
rounded to its factors' scale. Each gives a plausible number, so no check of the result could tell. Instead, the
expressions that a model builds widen their operands first, as DuckDB does.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from decimal import Decimal
from typing import Any, TypeVar

import polars as pl

_Value = TypeVar("_Value", pl.Expr, pl.Series)
_Widen = Callable[[Sequence[tuple[Any, pl.DataType]]], list[Any]]
_DIGITS = 38
_NARROW = (pl.Int8, pl.Int16, pl.Int32, pl.UInt8, pl.UInt16, pl.UInt32)
_is_on = ContextVar("exact_arithmetic", default=False)
_installing = threading.Lock()


@contextlib.contextmanager
def exact() -> Iterator[None]:
    """For this thread alone."""
    with _installing:
        _install()
    token = _is_on.set(True)
    try:
        yield
    finally:
        _is_on.reset(token)


@functools.cache
def _install() -> None:
    for name in ("sum", "cum_sum", "rolling_sum", "rolling_sum_by", "cum_prod", "dot", "pow", "__pow__", "__neg__"):
        _wrap(pl.Expr, name, _of_wide_expression)
    for name, widen in (("add", _integers), ("sub", _integers), ("mul", _factors)):
        for operator in (f"__{name}__", f"__r{name}__"):
            _wrap(pl.Expr, operator, functools.partial(_operator, widen))
            _wrap(pl.Series, operator, functools.partial(_series_operator, widen))
    _wrap(pl.Series, "sum", lambda plain, values: plain(_wide(values, values.dtype)))
    _wrap(pl.LazyFrame, "sum", lambda plain, frame: plain(frame.cast(dict.fromkeys(_NARROW, pl.Int64))))
    _wrap(type(pl.first().list), "sum", _list_sum)
    _wrap(pl, "sum_horizontal", _sum_horizontal)


def _wrap(owner: object, name: str, exactly: Callable[..., Any]) -> None:
    plain = getattr(owner, name)

    @functools.wraps(plain)
    def either(*arguments: Any, **named: Any) -> Any:
        if _is_on.get():
            return _switched_off(exactly, plain, *arguments, **named)
        return plain(*arguments, **named)

    setattr(owner, name, either)


def _switched_off(work: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    token = _is_on.set(False)
    try:
        return work(*arguments, **named)
    finally:
        _is_on.reset(token)


def _wide(value: _Value, kind: pl.DataType) -> _Value:
    return value.cast(pl.Int64) if kind in _NARROW else value


def _integers(operands: Sequence[tuple[Any, pl.DataType]]) -> list[Any]:
    """Not a 64-bit hash, which is meant to wrap."""
    if all(kind in (*_NARROW, pl.Int64, pl.Boolean) for _, kind in operands):
        return [_wide(value, kind) for value, kind in operands]
    return [value for value, _ in operands]


def _factors(operands: Sequence[tuple[Any, pl.DataType]]) -> list[Any]:
    scales = [kind.scale for _, kind in operands if isinstance(kind, pl.Decimal)]
    if len(scales) < 2:
        return _integers(operands)
    (first, _), (second, _) = operands
    return [first.cast(pl.Decimal(_DIGITS, min(sum(scales), _DIGITS))), second]


def _of_wide_expression(plain: Callable[..., Any], value: pl.Expr, *arguments: Any, **named: Any) -> Any:
    return plain(value.pipe_with_dtype(_wide), *arguments, **named)


def _operator(widen: _Widen, plain: Callable[..., Any], value: pl.Expr, other: Any) -> Any:
    if isinstance(other, int):
        return plain(value.pipe_with_dtype(_wide), other)
    if not isinstance(other, pl.Expr | pl.Series | Decimal):
        return plain(value, other)
    operands = [value, other if isinstance(other, pl.Expr) else pl.lit(other)]
    return pl.pipe_with_dtype(operands, lambda typed: plain(*widen(typed)))


def _series_operator(widen: _Widen, plain: Callable[..., Any], values: pl.Series, other: Any) -> Any:
    if isinstance(other, int):
        return plain(_wide(values, values.dtype), other)
    if not isinstance(other, pl.Series | Decimal):
        return plain(values, other)
    others = other if isinstance(other, pl.Series) else pl.Series([other])
    return plain(*widen([(values, values.dtype), (others, others.dtype)]))


def _list_sum(plain: Callable[..., Any], lists: Any) -> Any:
    def widened(value: pl.Expr, kind: pl.DataType) -> pl.Expr:
        return value.cast(pl.List(pl.Int64)) if isinstance(kind, pl.List) and kind.inner in _NARROW else value

    return plain(pl.Expr._from_pyexpr(lists._pyexpr).pipe_with_dtype(widened).list)


def _sum_horizontal(plain: Callable[..., Any], *values: Any, **named: Any) -> Any:
    if len(values) == 1 and not isinstance(values[0], str | pl.Expr | pl.Series):
        values = tuple(values[0])
    columns = [pl.col(value) if isinstance(value, str) else value for value in values]
    return plain(*(each.pipe_with_dtype(_wide) if isinstance(each, pl.Expr) else each for each in columns), **named)
