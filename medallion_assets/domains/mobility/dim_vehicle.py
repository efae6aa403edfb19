import polars as pl

from medallion_assets.models import effective_dated


def dim_vehicle(history: pl.LazyFrame) -> pl.LazyFrame:
    """A row for each vehicle and each span in which its class, fuel and seats held."""
    return effective_dated(history, "vehicle_id", ["vehicle_class", "fuel", "seats"])
