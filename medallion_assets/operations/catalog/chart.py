"""A table's rows by day."""

import datetime as dt
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from medallion_assets.contract.days import Day, date_of
from medallion_assets.lake.releases import Certification

MOST_DAYS = 60
# A month's total may be dated at its end. A day beyond that, such as 9999-12-31, must not push the others out.
_AHEAD = dt.timedelta(days=31)


@dataclass(frozen=True)
class Bar:
    date: dt.date
    parts: dict[str, int]  # rows that are certified, held or open; regions may differ on one date

    @property
    def rows(self) -> int:
        return sum(self.parts.values())


@dataclass(frozen=True)
class Chart:
    bars: list[Bar]  # one for each date, with rows or not
    rows_on_other_days: int
    rows_with_no_day: int

    @property
    def peak(self) -> int:
        return max(bar.rows for bar in self.bars)


def chart_of(
    rows_by_day: Mapping[Day, int], certification: Certification | None, held: Collection[Day], today: dt.date
) -> Chart | None:
    """None if no row has a day."""
    by_date: dict[dt.date, Counter[str]] = defaultdict(Counter)
    undated = 0
    for day, rows in rows_by_day.items():
        date = date_of(day)
        if date is None:
            undated += rows
        elif rows:
            by_date[date][_state(day, certification, held)] += rows
    if not by_date:
        return None
    last = max((date for date in by_date if date <= today + _AHEAD), default=max(by_date))
    first = min(date for date in by_date if (last - date).days < MOST_DAYS)
    dates = [first + dt.timedelta(days=n) for n in range((last - first).days + 1)]
    bars = [Bar(date, dict(sorted(by_date.pop(date, Counter()).items()))) for date in dates]
    return Chart(bars, sum(parts.total() for parts in by_date.values()), undated)


def _state(day: Day, certification: Certification | None, held: Collection[Day]) -> str:
    if day in held:
        return "held"
    return "certified" if certification and certification.covers(day) else "open"
