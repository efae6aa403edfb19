"""Summer time after 2099, where Polars stops applying the zones' rules."""

import datetime as dt

import polars as pl

_END_OF_RULES = dt.datetime(2099, 3, 1)  # noqa: DTZ001
# These years start their March on each day of the week, so their clocks change on all the dates that any year's do.
_MARCH_BY_WEEKDAY = {dt.date(year, 3, 1).isoweekday(): dt.date(year, 3, 1) for year in range(2088, 2099)}


def back_to_known_rules(times: pl.Series) -> pl.Series:
    """How far back the same date and weekday lie, in a year whose summer time Polars knows."""
    clock = times.dt.replace_time_zone(None)
    if not (clock >= _END_OF_RULES).any():
        return pl.zeros(len(clock), pl.Int64, eager=True).cast(pl.Duration("us"))
    time = pl.lit(clock)
    march = pl.date(time.dt.year() - (time.dt.month() < 3).cast(pl.Int32), 3, 1)
    shift = march - march.dt.weekday().replace_strict(_MARCH_BY_WEEKDAY, default=None)
    shift = pl.when(time >= _END_OF_RULES).then(shift).otherwise(dt.timedelta(0))
    return pl.select(shift.dt.cast_time_unit("us")).to_series()
