import polars as pl


def dispatch_matches(events: pl.LazyFrame, trips: pl.LazyFrame) -> pl.LazyFrame:
    """How each trip found its driver. `events` are the day's, and `trips` all dispatch events of their trips."""
    kind = pl.col("event_type")
    # Where a driver backs out, the last to accept has the trip.
    accepted = pl.col("driver_id", "vehicle_id", "event_time").filter(kind == "accepted").last()
    return (
        trips.drop_nulls("trip_id")
        .sort("event_time", "event_id")
        .group_by("trip_id")
        .agg(
            pl.col("event_id", "region", "business_date").first(),
            accepted,
            offers=(kind == "offered").sum(),
            declines=(kind == "declined").sum(),
        )
        .rename({"event_time": "matched_at"})
        .join(events, on="event_id", how="semi")
    )
