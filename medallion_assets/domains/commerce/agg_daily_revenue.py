import polars as pl

from medallion_assets.models import divide_money

EUROS = pl.col("total_eur")


def agg_daily_revenue(orders: pl.LazyFrame) -> pl.LazyFrame:
    """A day's orders that are not cancelled. Those with no euro value are counted, and left out of the amounts."""
    return (
        orders.filter(pl.col("status") != "cancelled")
        .group_by("order_date")
        .agg(
            orders=pl.len(),
            unique_customers=pl.col("customer_id").drop_nulls().n_unique(),  # an erased customer's orders have none
            # The sum of no values would be zero.
            revenue_eur=pl.when(EUROS.count() > 0).then(EUROS.sum()),
            p50_eur=percentile(50),
            p95_eur=percentile(95),
            orders_missing_eur=EUROS.null_count(),
            is_provisional=pl.col("is_provisional").any(),
        )
        .with_columns(average_eur=divide_money("revenue_eur", by=pl.col("orders") - pl.col("orders_missing_eur")))
    )


def percentile(percent: int) -> pl.Expr:
    """By nearest rank, so it is a real order's value. Polars's `quantile` would give a float."""
    return EUROS.filter(EUROS.rank("max").cast(pl.Int64) * 100 >= EUROS.count().cast(pl.Int64) * percent).min()
