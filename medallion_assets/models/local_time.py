"""Local days, for models of tables that have regions."""

import polars as pl


def local_day(time: str | pl.Expr, region: str | pl.Expr, regions: pl.DataFrame | pl.LazyFrame) -> pl.Expr:
    """The date that an instant falls on in each row's region. `regions` is the model's argument of that name."""
    return pl.coalesce(
        pl.when(_column(region) == name).then(_column(time)).dt.convert_time_zone(zone).dt.date()
        for name, zone in _zones(regions)
    )


def day_start(day: str | pl.Expr, region: str | pl.Expr, regions: pl.DataFrame | pl.LazyFrame) -> pl.Expr:
    """The instant at which a date begins in each row's region. The next date may begin 23, 24 or 25 hours later."""
    midnight = _column(day).cast(pl.Datetime("us"))
    return pl.coalesce(
        # Some zones skip midnight when their clocks go forward.
        pl.when(_column(region) == name)
        .then(midnight + pl.duration(hours=hour))
        .dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        .dt.convert_time_zone("UTC")
        for name, zone in _zones(regions)
        for hour in (0, 1)
    )


def _column(value: str | pl.Expr) -> pl.Expr:
    return pl.col(value) if isinstance(value, str) else value


def _zones(regions: pl.DataFrame | pl.LazyFrame) -> list[tuple[str, str]]:
    return regions.lazy().select("region", "timezone").collect().rows()
