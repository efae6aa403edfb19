import polars as pl

from medallion_assets.models import effective_dated


def dim_driver(history: pl.LazyFrame) -> pl.LazyFrame:
    """A row for each driver and each span in which their city, tier and status held."""
    return effective_dated(history, "driver_id", ["city_id", "tier", "status"])
