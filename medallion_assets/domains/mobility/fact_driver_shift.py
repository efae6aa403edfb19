import datetime as dt

import polars as pl

from medallion_assets.models import day_start, join_in_force, local_day

LONGEST_SHIFT = dt.timedelta(hours=20)  # after that, the driver's going offline is taken to be lost
_DRIVER = ["region", "driver_id"]


def fact_driver_shift(
    events: pl.LazyFrame, trips: pl.LazyFrame, drivers: pl.LazyFrame, vehicles: pl.LazyFrame, regions: pl.LazyFrame
) -> pl.LazyFrame:
    """Each shift, cut at local midnight so that a day can be certified while its night shift goes on."""
    time, kind = pl.col("event_time"), pl.col("event_type")
    ends = {
        "offline": pl.when(kind.shift(-1).over(_DRIVER) == "offline").then(time.shift(-1).over(_DRIVER)),
        "next_shift": time.shift(-1).over(_DRIVER),
        "timeout": time + LONGEST_SHIFT,
        "open": pl.col("known_until"),
    }
    end = pl.min_horizontal(ends.values())
    last_day = local_day("last_instant", "region", regions)
    parts = (
        events.join(known_until(events), on=["region", "business_date"])
        .filter(kind.is_in(["online", "offline"]), pl.col("driver_id").is_not_null())
        .sort("event_time", kind == "online", "event_id")
        .with_columns(end=end, ended_by=pl.coalesce(pl.when(end == at).then(pl.lit(why)) for why, at in ends.items()))
        .filter(kind == "online")
        .with_columns(last_instant=pl.max_horizontal(time, pl.col("end") - dt.timedelta(microseconds=1)))
        .with_columns(business_date=pl.date_ranges("business_date", last_day))
        .explode("business_date")
        .with_columns(next_day=pl.col("business_date") + dt.timedelta(days=1))
        .with_columns(midnight=day_start("next_day", "region", regions))
        .select(
            "region", "business_date", "city_id", "driver_id", "vehicle_id",
            shift_id="event_id",
            shift_started_at=time,
            online_from=pl.max_horizontal(time, day_start("business_date", "region", regions)),
            online_to=pl.min_horizontal("end", "midnight"),
            ended_by=pl.when(pl.col("end") > pl.col("midnight")).then(pl.lit("midnight")).otherwise("ended_by"),
        )
    )  # fmt: skip
    shifts = parts.join(driven(parts, trips), on=["shift_id", "business_date"], how="left").with_columns(
        pl.col("trips", "on_trip_s").fill_null(0), online_s=seconds(pl.col("online_from"), pl.col("online_to"))
    )
    for name, dimension in (("driver", drivers), ("vehicle", vehicles)):
        versions = dimension.select(f"{name}_id", "valid_from")
        shifts = join_in_force(shifts, versions, f"{name}_id", at="shift_started_at", prefix=f"{name}_")
    return shifts.with_columns(idle_s=pl.col("online_s") - pl.col("on_trip_s"))


def known_until(events: pl.LazyFrame) -> pl.LazyFrame:
    """For the shifts that begin on a day: the region's latest event of that day and the next."""
    latest = events.group_by("region", "business_date").agg(known_until=pl.col("event_time").max())
    of_the_next = latest.with_columns(pl.col("business_date") - dt.timedelta(days=1))
    return pl.concat([latest, of_the_next]).group_by("region", "business_date").max()


def driven(parts: pl.LazyFrame, trips: pl.LazyFrame) -> pl.LazyFrame:
    start, end = pl.col("started_at"), pl.col("until")
    rides = (
        trips.drop_nulls("started_at")
        .select(*_DRIVER, start, until=pl.max_horizontal(start, pl.coalesce("ended_at", "last_ping_at")))
        .sort("started_at", "until")
        # Shared rides overlap, and that time counts once.
        .with_columns(since=pl.max_horizontal(start, end.cum_max().shift().over(_DRIVER)))
    )
    within = seconds(pl.max_horizontal("since", "online_from"), pl.min_horizontal(end, "online_to"))
    return (
        parts.join(rides, on=_DRIVER)
        .group_by("shift_id", "business_date")
        .agg(
            trips=start.is_between("online_from", "online_to", closed="left").sum(),
            on_trip_s=within.clip(lower_bound=0).sum(),
        )
    )


def seconds(start: pl.Expr, end: pl.Expr) -> pl.Expr:
    """Between whole seconds, so that the parts of a span add up to it."""
    return end.dt.epoch("s") - start.dt.epoch("s")
