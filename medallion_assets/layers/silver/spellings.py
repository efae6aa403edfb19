"""Numbers and dates as people write them, put into the one spelling that coercion reads."""

import polars as pl

from medallion_assets.contract.fields import DateOrder, DecimalMark
from medallion_assets.layers.silver.typed import Typed


def plain_number(text: pl.Series, mark: DecimalMark) -> Typed:
    """Without thousands marks, and with a point for decimals."""
    group = "," if mark == "." else "."
    well_formed = text.str.contains(rf"^[+-]?(\d+|\d{{1,3}}([{group}]\d{{3}})+)?([{mark}]\d*)?([eE][+-]?\d+)?$")
    return Typed(text.str.replace_many([group, mark], ["", "."])).refusing(~well_formed, "wrong_type")


def iso_moment(text: pl.Series, order: DateOrder | None) -> Typed:
    """A date, a time of day or both, in ISO 8601. Text that is none of them is left as it is."""
    numeric = r"^(\d\d)[./-](\d\d)[./-](\d{4})"
    if order is None:
        return Typed(text).refusing(text.str.contains(numeric), "ambiguous_date")
    return Typed(text.str.replace(numeric, "${3}-${2}-${1}" if order == "dmy" else "${3}-${1}-${2}"))
