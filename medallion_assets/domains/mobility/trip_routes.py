import polars as pl
import polars_h3  # type: ignore[import-untyped]

from medallion_assets.domains.mobility.trip_lifecycles import trip_lifecycles
from medallion_assets.models import flag_jumps

COARSE = 7  # H3 cells of about 5 km²


def trip_routes(events: pl.LazyFrame, trips: pl.LazyFrame, pings: pl.LazyFrame) -> pl.LazyFrame:
    """The way that each trip's unflagged pings took. Apart from its lifecycle, which has to outlive the pings."""
    rides = trip_lifecycles(events, trips).drop_nulls("started_at")
    spans = rides.select("trip_id", "region", "started_at", "ended_at", at_the_wheel="driver_id", day="business_date")
    is_in_time = (pl.col("business_date") - pl.col("day")).dt.total_days().is_between(0, 1)
    # A driver who gave the trip up may go on sending its id.
    is_own = pl.col("driver_id").eq_missing(pl.col("at_the_wheel"))
    own = pings.join(spans, on=["trip_id", "region"]).filter(is_in_time).filter(is_own | ~is_own.any().over("trip_id"))
    time, is_good = pl.col("event_time"), ~pl.col("is_jump")
    cell = pl.col("cell").filter(is_good)
    return (
        flag_jumps(own.drop("at_the_wheel", "day", "region", "business_date"), "trip_id")
        # The way to the pickup helps to judge the pings, and is no part of the route.
        .filter(time >= pl.col("started_at"), (time <= pl.col("ended_at")).fill_null(True))
        .sort("event_time", "latitude")
        .with_columns(cell=polars_h3.cell_to_parent("h3_cell", COARSE))
        .group_by("trip_id")
        .agg(
            driver_id=pl.col("driver_id").last(),
            pings=pl.len(),
            flagged_pings=pl.col("is_jump").sum(),
            last_ping_at=time.max(),
            # In whole millimetres, so that the order of adding cannot change the sum.
            distance_km=pl.when(is_good.sum() > 1).then(
                ((pl.col("step_km").filter(is_good).slice(1) * 1e6).round().sum() / 1e6).round(3)
            ),
            route=cell.filter(cell.ne_missing(cell.shift())),
        )
        .with_columns(pl.col("route").list.eval(polars_h3.int_to_str(pl.element())))
        .join(rides.select("trip_id", "event_id", "region", "business_date"), on="trip_id")
    )
