import polars as pl

from medallion_assets.models import flag_jumps


def gps_jumps(pings: pl.LazyFrame) -> pl.LazyFrame:
    """The pings that a vehicle could have reached only at over 300 km/h. They stay in Silver."""
    return (
        flag_jumps(pings, ["region", "driver_id", "trip_id"])
        .filter("is_jump")
        .select("event_id", "region", "business_date", "event_time", "driver_id", "trip_id")
    )
