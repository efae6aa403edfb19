import polars as pl

from medallion_assets.models import effective_dated


def dim_city(history: pl.LazyFrame) -> pl.LazyFrame:
    """A row for each city and each span in which its name, currency and commission held."""
    return effective_dated(history, "city_id", ["name", "currency", "commission_rate"])
