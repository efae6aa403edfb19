import polars as pl


def trip_lifecycles(events: pl.LazyFrame, trips: pl.LazyFrame) -> pl.LazyFrame:
    """Each trip from request to end. `events` are the day's, and `trips` all events of their trips."""
    kind = pl.col("event_type")

    def first(name: str, event_type: str) -> pl.Expr:
        return pl.col(name).filter(kind == event_type).first()

    def at_end(name: str) -> pl.Expr:
        # A cancellation that crossed a completion came too late.
        return pl.when((kind == "completed").any()).then(first(name, "completed")).otherwise(first(name, "cancelled"))

    return (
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
