"""Producers count money in minor units, of which a euro has 100 and a yen one."""

import polars as pl

from medallion_assets.models import from_minor_units


def with_fare(rows: pl.LazyFrame) -> pl.LazyFrame:
    return rows.with_columns(fare=from_minor_units("fare_minor", "currency"))


def with_amount(rows: pl.LazyFrame) -> pl.LazyFrame:
    return rows.with_columns(amount=from_minor_units("amount_minor", "currency"))
