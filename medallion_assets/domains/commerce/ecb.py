import polars as pl


def rates(cells: pl.LazyFrame) -> pl.LazyFrame:
    """One row for each rate in a file of the ECB's: eurofxref-hist.csv, or the daily eurofxref.csv."""
    # The daily file spells its date out. Any other text is left for the contract to accept or refuse.
    spelled_out = pl.col("Date").str.to_date("%d %B %Y", strict=False).cast(pl.String)
    return (
        cells.unpivot(index="Date", variable_name="currency", value_name="units_per_eur")
        .filter(pl.col("units_per_eur") != "N/A")
        .select("currency", "units_per_eur", day=pl.coalesce(spelled_out, "Date"))
    )
