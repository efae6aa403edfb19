import polars as pl
import polars_h3  # type: ignore[import-untyped]

from medallion_assets.models import flag_jumps

COARSE = 7  # H3 cells of about 5 km²


def trip_lifecycles(events: pl.LazyFrame, trips: pl.LazyFrame, pings: pl.LazyFrame) -> pl.LazyFrame:
    """Each trip from request to end, with its route. `events` are the day's, and `trips` all events of their trips."""
    kind = pl.col("event_type")

    def first(name: str, event_type: str) -> pl.Expr:
        return pl.col(name).filter(kind == event_type).first()

    def at_end(name: str) -> pl.Expr:
        # A cancellation that crossed a completion came too late.
        return pl.when((kind == "completed").any()).then(first(name, "completed")).otherwise(first(name, "cancelled"))

    lifecycles = (
        # A trip is on the day of its request or, until that arrives, of its earliest event.
        trips.sort(kind != "requested", "event_time", "event_id")
        .group_by("trip_id")
        .agg(
            pl.col("event_id", "region", "business_date", "city_id").first(),
            pl.col("rider_id").drop_nulls().first(),
            pl.col("driver_id", "vehicle_id").drop_nulls().last(),
            opened_at=pl.col("event_time").first(),
            requested_at=first("event_time", "requested"),
            started_at=first("event_time", "started"),
            ended_at=at_end("event_time"),
            status=pl.coalesce(at_end("event_type"), first("event_type", "started"), "event_type").first(),
            cancelled_by=at_end("cancelled_by"),
            fare=at_end("fare"),
            currency=at_end("currency"),
        )
        .join(events, on="event_id", how="semi")
    )
    return lifecycles.join(routes(lifecycles, pings), on="trip_id", how="left")


def routes(trips: pl.LazyFrame, pings: pl.LazyFrame) -> pl.LazyFrame:
    rides = trips.drop_nulls("started_at").select("trip_id", "started_at", "ended_at", at_the_wheel="driver_id")
    # A driver who gave the trip up may go on sending its id.
    is_own = pl.col("driver_id").eq_missing(pl.col("at_the_wheel"))
    own = pings.join(rides, on="trip_id").filter(is_own | ~is_own.any().over("trip_id"))
    time, is_good = pl.col("event_time"), ~pl.col("is_jump")
    cell = pl.col("cell").filter(is_good)
    return (
        flag_jumps(own.drop("driver_id", "at_the_wheel"), "trip_id")
        # The way to the pickup helps to judge the pings, and is no part of the route.
        .filter(time >= pl.col("started_at"), (time <= pl.col("ended_at")).fill_null(True))
        .sort("event_time", "latitude")
        .with_columns(cell=polars_h3.cell_to_parent("h3_cell", COARSE))
        .group_by("trip_id")
        .agg(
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
    )
