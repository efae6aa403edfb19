import polars as pl

from medallion_assets.models import join_in_force

_TRIP = ["trip_id", "region", "business_date"]


def fact_trip(
    trips: pl.LazyFrame,
    routes: pl.LazyFrame,
    matches: pl.LazyFrame,
    cities: pl.LazyFrame,
    drivers: pl.LazyFrame,
    vehicles: pl.LazyFrame,
) -> pl.LazyFrame:
    """Each trip with its route and dispatch, and its city, driver and vehicle as they were when it was requested."""

    def seconds(start: str, end: str) -> pl.Expr:
        return (pl.col(end) - pl.col(start)).dt.total_seconds()

    driven = routes.select(*_TRIP, "distance_km", "route", "pings", "flagged_pings", "last_ping_at")
    facts = trips.join(driven, on=_TRIP, how="left")
    facts = facts.join(
        matches.select("trip_id", "matched_at", "offers", "declines", "driver_id", "vehicle_id"),
        on="trip_id",
        how="left",
        suffix="_matched",
    ).with_columns(
        # A trip that never started may know its driver only from dispatch.
        pl.coalesce(name, pl.when(pl.col("started_at").is_null()).then(f"{name}_matched"))
        for name in ("driver_id", "vehicle_id")
    )
    for name, dimension in (("city", cities), ("driver", drivers), ("vehicle", vehicles)):
        facts = join_in_force(facts, dimension, f"{name}_id", at="opened_at", prefix=f"{name}_")
    return facts.select(
        "trip_id", "region", "business_date", "status", "cancelled_by", "rider_id",
        "city_id", "city_valid_from", "driver_id", "driver_valid_from", "driver_tier",
        "vehicle_id", "vehicle_valid_from",
        "requested_at", "matched_at", "started_at", "ended_at", "last_ping_at", "offers", "declines",
        "distance_km", "route", "pings", "flagged_pings", "fare",
        currency=pl.coalesce("currency", "city_currency"),
        vehicle_class="vehicle_vehicle_class",
        commission_rate="city_commission_rate",
        wait_s=seconds("requested_at", "started_at"),
        duration_s=seconds("started_at", "ended_at"),
        pickup_cell=pl.col("route").list.first(),
        dropoff_cell=pl.when(pl.col("ended_at").is_not_null()).then(pl.col("route").list.last()),
    )  # fmt: skip
