import datetime as dt

import polars as pl

from medallion_assets.models import day_start, join_in_force

_GRAIN = ["region", "business_date", "city_id"]


def fact_city_day(
    trips: pl.LazyFrame, shifts: pl.LazyFrame, cities: pl.LazyFrame, regions: pl.LazyFrame
) -> pl.LazyFrame:
    """Each city's local day: the trips that were requested on it, and the time that drivers spent in it."""
    days = (
        pl.concat([trips.select(_GRAIN), shifts.select(_GRAIN)])
        .unique()
        .with_columns(next_day=pl.col("business_date") + dt.timedelta(days=1))
        .with_columns(start=day_start("business_date", "region", regions))
        .with_columns(day_hours=(day_start("next_day", "region", regions) - pl.col("start")).dt.total_minutes() / 60)
    )
    days = join_in_force(days, cities, "city_id", at="start", prefix="city_")
    completed, cancelled = pl.col("status") == "completed", pl.col("status") == "cancelled"
    # Currencies are never added up. A city that is not in dim_city yet goes by its most usual one.
    currency = pl.coalesce(pl.col("city_currency").first(), pl.col("currency").drop_nulls().mode().min())
    is_local = pl.col("currency") == currency
    demand = (
        trips.join(days.select(*_GRAIN, "city_currency"), on=_GRAIN)
        .group_by(_GRAIN)
        .agg(
            trips=pl.len(),
            completed_trips=completed.sum(),
            cancelled_trips=cancelled.sum(),
            riders=pl.col("rider_id").drop_nulls().n_unique(),
            distance_km=((pl.col("distance_km").filter(completed) * 1000).round().sum() / 1000).round(3),
            median_wait_s=pl.col("wait_s").median(),
            currency=currency,
            fares=pl.col("fare").filter(completed & is_local).sum(),
            cancellation_fees=pl.col("fare").filter(cancelled & is_local).sum(),
            trips_in_other_currencies=(~is_local).sum(),
        )
    )
    supply = shifts.group_by(_GRAIN).agg(
        pl.col("online_s", "on_trip_s", "idle_s").sum(), drivers=pl.col("driver_id").drop_nulls().n_unique()
    )
    return (
        days.select(*_GRAIN, "day_hours", "city_valid_from", "city_name", "city_currency")
        .join(demand, on=_GRAIN, how="left")
        .join(supply, on=_GRAIN, how="left")
        .with_columns(
            pl.coalesce("currency", "city_currency"),
            pl.selectors.numeric().exclude("city_id", "median_wait_s").fill_null(0),
        )
        .drop("city_currency")
    )
