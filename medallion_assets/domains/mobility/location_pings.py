import polars as pl
import polars_h3  # type: ignore[import-untyped]


def with_cell(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Each ping's H3 cell, about 400 m across, by which files are sorted."""
    # The contract's rules, which come after this, refuse a position that is not on Earth.
    on_earth = (pl.col("latitude").abs() <= 90) & (pl.col("longitude").abs() <= 180)
    latitude, longitude = (pl.when(on_earth).then(name).otherwise(0.0) for name in ("latitude", "longitude"))
    return rows.with_columns(h3_cell=polars_h3.latlng_to_cell(latitude, longitude, 9, pl.Int64))
