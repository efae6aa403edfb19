import polars as pl

from medallion_assets.models import divide_money


def orders(orders: pl.LazyFrame, fx_rates: pl.LazyFrame) -> pl.LazyFrame:
    """Orders valued in euros at the rates last published on or before the order date."""
    # The ECB publishes nothing on weekends and TARGET holidays, but never pauses for a week.
    publications = fx_rates.select(rate_date=pl.col("day").unique().sort())
    in_euros = pl.col("currency") == "EUR"
    return (
        orders.sort("order_date")
        .join_asof(publications, left_on="order_date", right_on="rate_date", tolerance="7d")
        # The day first and then the currency, so that a discontinued one gets no rate, and not its last.
        .join(fx_rates, left_on=["rate_date", "currency"], right_on=["day", "currency"], how="left")
        .with_columns(
            rate_date=pl.when(pl.col("units_per_eur").is_not_null()).then("rate_date"),
            units_per_eur=pl.when(in_euros).then(1).otherwise("units_per_eur"),
        )
        .with_columns(total_eur=divide_money("total_amount", by="units_per_eur"))
    )
