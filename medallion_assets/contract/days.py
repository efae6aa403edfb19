"""The name of a partition: a day, or a region's local day."""

import datetime as dt
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated

import polars as pl
from pydantic import BeforeValidator, PlainSerializer

from medallion_resources.errors import UsageError

NO_REGION = "_unreadable"  # where Bronze puts an event that does not say where and when it was
_NO_DATE = "none"
_END_OF_RULES = dt.datetime(2099, 3, 1)  # noqa: DTZ001
# These years start their March on each day of the week, so their clocks change on all the dates that any year's do.
_MARCH_BY_WEEKDAY = {dt.date(year, 3, 1).isoweekday(): dt.date(year, 3, 1) for year in range(2088, 2099)}


@dataclass(frozen=True)
class RegionDay:
    region: str
    date: dt.date | None

    def __str__(self) -> str:
        return day_text(self)


# None holds the rows that have no day. Asked of a table that has regions, a bare date means each region's.
Day = dt.date | RegionDay | None


def date_of(day: Day) -> dt.date | None:
    return day.date if isinstance(day, RegionDay) else day


def region_of(day: Day) -> str | None:
    return day.region if isinstance(day, RegionDay) else None


def day_in(date: dt.date | None, region: str | None = None) -> Day:
    return date if region is None else RegionDay(region, date)


def day_text(day: Day) -> str:
    """As Dagster spells a partition's key."""
    date, region = date_of(day), region_of(day)
    return (date.isoformat() if date else _NO_DATE) + (f"|{region}" if region else "")


def parse_day(text: str) -> Day:
    date, _, region = text.partition("|")
    return day_in(None if date == _NO_DATE else dt.date.fromisoformat(date), region or None)


# For a field of a stored record.
StoredDay = Annotated[
    Day,
    BeforeValidator(lambda value: parse_day(value) if isinstance(value, str) else value),
    PlainSerializer(lambda day: day and day_text(day), when_used="json"),
]


def in_order(days: Iterable[Day]) -> list[Day]:
    return sorted(days, key=lambda day: (date_of(day) or dt.date.min, region_of(day) or ""))


def is_among(day: Day, days: Collection[Day]) -> bool:
    return day in days or (isinstance(day, RegionDay) and day.date in days)


def shifted(days: Iterable[Day], first: int, last: int) -> set[Day]:
    """The days that lie from `first` to `last` days after one of these, in its region."""
    found: set[Day] = set()
    for day in days:
        if date := date_of(day):
            numbers = range(max(date.toordinal() + first, 1), min(date.toordinal() + last, dt.date.max.toordinal()) + 1)
            found.update(day_in(dt.date.fromordinal(number), region_of(day)) for number in numbers)
        else:
            found.add(day)
    return found


def is_one_of(value: pl.Expr, wanted: pl.Series) -> pl.Expr:
    """Null equals null. Polars's Parquet reader panics on a list that has one, if the column has no dictionary."""
    is_listed = value.is_in(wanted.drop_nulls().implode(), nulls_equal=True)
    return is_listed | value.is_null() if wanted.has_nulls() else is_listed


def split_by_day(rows: pl.DataFrame) -> dict[Day, pl.DataFrame]:
    """Rows that have a table's `day_columns`, by partition."""
    names = ["_day", *["_in_region"] * ("_in_region" in rows.columns)]
    if rows.height and all(rows[name].n_unique() == 1 for name in names):
        return {day_in(*rows.select(names).row(0)): rows.drop(names)}
    return {day_in(*key): part for key, part in rows.partition_by(names, as_dict=True, include_key=False).items()}


def local_clock(time: pl.Expr, region: pl.Expr, zones: Mapping[str, str]) -> pl.Expr:
    """What the clocks of each row's region showed at that instant. Null for an unknown region."""
    shift = time.map_batches(back_to_known_rules, pl.Duration("us"), is_elementwise=True)
    clocks = [pl.lit(None, pl.Datetime("us"))]
    for name, zone in zones.items():
        clocks.append(pl.when(region == name).then(time - shift).dt.convert_time_zone(zone).dt.replace_time_zone(None))
    return pl.coalesce(clocks) + shift


def back_to_known_rules(times: pl.Series) -> pl.Series:
    """Polars applies no summer time after 2099. This is how far back the same date and weekday lie, before that."""
    clock = times.dt.replace_time_zone(None)
    if not (clock >= _END_OF_RULES).any():
        return pl.zeros(len(clock), pl.Int64, eager=True).cast(pl.Duration("us"))
    time = pl.lit(clock)
    march = pl.date(time.dt.year() - (time.dt.month() < 3).cast(pl.Int32), 3, 1)
    shift = march - march.dt.weekday().replace_strict(_MARCH_BY_WEEKDAY, default=None)
    shift = pl.when(time >= _END_OF_RULES).then(shift).otherwise(dt.timedelta(0))
    return pl.select(shift.dt.cast_time_unit("us")).to_series()


def asked_day(option: str, text: str) -> dt.date:
    """The day that a user gave for this option."""
    try:
        return dt.date.fromisoformat(text)
    except ValueError:
        raise UsageError(f"{option} {text} is not a day. Write it as YYYY-MM-DD.") from None
