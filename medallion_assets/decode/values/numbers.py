"""Text to numbers, exactly or not at all."""

from typing import cast

import polars as pl

from medallion_assets.decode import json_text
from medallion_assets.decode.values.typed import Typed

NUMBER = r"^[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,4})?$"
_PARTS = r"^[+-]?(?<whole>\d*)\.?(?<fraction>\d*)(?:[eE](?<exponent>[+-]?\d+))?$"
_NOT_FINITE = r"(?i)^[+-]?(nan|inf|infinity)$"
_DEBEZIUM_INFINITIES = {"POSITIVE_INFINITY": "inf", "NEGATIVE_INFINITY": "-inf"}
_AS_FLOATS_ARE_WRITTEN = r"[eE]|\.0$"
_WITH_A_DOUBLES_DIGITS = r"^-?[1-9]\.[0-9]{13,15}[1-9][eE]"
_EXACT_UP_TO = {16: 2**11, 32: 2**24, 64: 2**53}
_MAX_SCALE = 1000
_MAX_BYTES = 512


def to_decimal(text: pl.Series, precision: int, scale: int) -> Typed:
    kind = pl.Decimal(precision, scale)
    plain = text.str.contains(rf"^-?[0-9]+(?:\.[0-9]{{0,{scale}}})?$")
    quick = Typed(text.cast(kind, strict=False))
    is_unusual = ~plain | (text.is_not_null() & quick.values.is_null())
    return quick.retrying(is_unusual, lambda rows: _any_decimal(text[rows], kind))


def to_integer(text: pl.Series, kind: pl.DataType) -> Typed:
    def thorough(rows: pl.Series) -> Typed:
        whole = _any_decimal(text[rows], pl.Decimal(38, 0))
        values = whole.values.to_physical().cast(kind, strict=False)
        return Typed(values, whole.reasons).refusing(values.is_null(), "out_of_range")

    quick = text.cast(kind, strict=False)
    return Typed(quick).retrying(text.is_not_null() & quick.is_null(), thorough)


def to_float(text: pl.Series, kind: pl.DataType) -> Typed:
    values = text.cast(kind, strict=False)
    if values.null_count() > text.null_count():
        text = text.replace(_DEBEZIUM_INFINITIES)
        values = text.cast(kind, strict=False)
    typed = Typed(values).refusing(text.is_not_null() & values.is_null(), "wrong_type")
    if values.is_infinite().any():
        typed = typed.refusing(values.is_infinite() & ~text.str.contains(_NOT_FINITE), "out_of_range")
    # A fraction is always the nearest float, but an integer that changes is an identifier or an amount gone wrong.
    if (values.abs() > 2 ** (24 if kind == pl.Float32 else 53)).any():
        typed = typed.refusing(text.cast(pl.Int128, strict=False) != values.cast(pl.Int128, strict=False), "inexact")
    return typed


def refusing_shortened(typed: Typed, text: pl.Series, quoted: pl.Series) -> Typed:
    """A spreadsheet saves a cell of twelve digits or more as 1.23457E+11. In JSON, such a bare number is exact."""
    if not (quoted & json_text.has_character(text, "E")).any():
        return typed
    suspect = quoted & text.str.contains("E+", literal=True)
    exponent = pl.col("exponent").cast(pl.Int64, strict=False)
    is_short = (exponent >= 11) & (pl.col("fraction").str.len_bytes() < exponent)
    parts = text.str.extract_groups(_PARTS).struct.unnest()
    return typed.refusing(suspect & parts.select(is_short).to_series(), "shortened_number")


def refusing_rounded(typed: Typed, text: pl.Series, float_bits: int | None) -> Typed:
    """Beyond some size a float cannot hold every integer, so a number that a float wrote may not be the one meant.

    `float_bits` is what the payload's schema says. With none, a 64-bit float is known by its spelling.
    """
    limit, kind = _EXACT_UP_TO[float_bits or 64], typed.values.dtype
    scale = kind.scale if isinstance(kind, pl.Decimal) else 0
    units = typed.values.to_physical()
    if max(-cast(int, units.min() or 0), cast(int, units.max() or 0)) < limit * 10**scale:
        return typed
    is_large = typed.values.cast(pl.Float64).abs() >= limit
    if float_bits:
        return typed.refusing(is_large, "shortened_number")
    if not (is_float := is_large & text.str.contains(_AS_FLOATS_ARE_WRITTEN)).any():
        return typed
    whole = pl.lit(units).cast(pl.Int128) // pl.lit(10**scale, pl.Int128)
    # No float has that value, and it was not padded with zeros.
    has_every_digit = (whole % 10 != 0) & (whole != whole.cast(pl.Float64).cast(pl.Int128, strict=False))
    is_rounded = is_float & ~pl.select(has_every_digit).to_series()
    if scale:
        # An amount such as 1e25 is likely meant.
        is_rounded &= text.str.contains(_WITH_A_DOUBLES_DIGITS)
    return typed.refusing(is_rounded, "shortened_number")


def float_as_text(text: pl.Series, float_bits: int) -> Typed:
    """For a string column, which is where long ids go."""
    values = text.cast(pl.Float64, strict=False)
    return Typed(text).refusing(values.is_finite() & (values.abs() >= _EXACT_UP_TO[float_bits]), "shortened_number")


def _any_decimal(text: pl.Series, kind: pl.Decimal) -> Typed:
    is_number = text.str.contains(NUMBER)
    parts = text.set(~is_number.fill_null(False), None).str.extract_groups(_PARTS).struct.unnest()
    digits = pl.col("whole") + pl.col("fraction")
    significant = digits.str.strip_chars_end("0").str.len_bytes().cast(pl.Int64)
    places = significant - pl.col("whole").str.len_bytes() - pl.col("exponent").cast(pl.Int64).fill_null(0)
    inexact = parts.select((significant > 0) & (places > kind.scale)).to_series()
    values = text.cast(kind, strict=False)
    typed = Typed(values).refusing(~is_number, "wrong_type").refusing(inexact, "inexact")
    return typed.refusing(text.is_not_null() & values.is_null(), "out_of_range")


def from_connect_decimal(base64: pl.Series, scale: pl.Series) -> Typed:
    """Big-endian two's complement and a scale, as plain decimal text."""
    frame = pl.DataFrame({"hex": base64.str.decode("base64", strict=False).bin.encode("hex"), "scale": scale})
    digits, places = pl.col("hex"), pl.col("scale").clip(0, _MAX_SCALE)
    is_negative = digits.str.head(1) >= "8"
    padded = pl.when(is_negative).then(digits.str.pad_start(32, "f")).otherwise(digits.str.pad_start(32, "0"))
    unscaled = pl.col("unscaled")
    spelled = unscaled.str.strip_prefix("-").str.pad_start(places + 1, "0")
    whole = spelled.str.len_bytes().cast(pl.Int64) - places
    as_integer = padded.str.head(32).str.decode("hex").bin.reinterpret(dtype=pl.Int128, endianness="big")
    integers = frame.select(as_integer.cast(pl.String)).to_series()
    size = frame["hex"].str.len_bytes() // 2
    # Few values are beyond 128 bits, but a quotient's digits may be, and a double or a string can take them.
    if len(wide := size.is_between(17, _MAX_BYTES).arg_true()):
        integers.scatter(wide, [str(int.from_bytes(bytes.fromhex(each), signed=True)) for each in frame["hex"][wide]])
    sign = pl.when(unscaled.str.starts_with("-")).then(pl.lit("-")).otherwise(pl.lit(""))
    exponent = pl.when(pl.col("scale") < 0).then("e" + (-pl.col("scale")).cast(pl.String)).otherwise(pl.lit(""))
    ending = pl.when(places > 0).then("." + spelled.str.slice(whole)).otherwise(exponent)
    text = frame.with_columns(unscaled=integers).select(pl.concat_str(sign, spelled.str.head(whole), ending))
    is_unreadable = base64.is_not_null() & ((size.fill_null(0) == 0) | scale.is_null())
    typed = Typed(text.to_series()).refusing(is_unreadable, "wrong_type")
    return typed.refusing((size > _MAX_BYTES) | (scale.abs() > _MAX_SCALE), "out_of_range")


def from_variable_scale(objects: pl.Series) -> Typed:
    """Debezium's {"scale": 2, "value": "A+c="}, as plain decimal text."""
    parts = json_text.extract(objects, ["/scale", "/value"])
    base64 = json_text.unquote(parts["/value"])
    typed = from_connect_decimal(base64, parts["/scale"].cast(pl.Int64, strict=False))
    return typed.refusing(base64.is_null(), "wrong_type")
