"""Generated exchange rates, in the two layouts that the ECB publishes. They are not the ECB's figures."""

import calendar
import datetime as dt
import random
from collections.abc import Sequence
from decimal import Decimal

USUAL = {"USD": Decimal("1.1000"), "GBP": Decimal("0.85000"), "SEK": Decimal("11.2000")}
DISCONTINUED = "BGN"
_FOLDER = "reference/ecb"


def publication_days(first: dt.date, end: dt.date) -> list[dt.date]:
    days = (first + dt.timedelta(days=n) for n in range((end - first).days))
    return [day for day in days if day.weekday() < calendar.SATURDAY]


def history_file(seed: int, days: Sequence[dt.date]) -> dict[str, bytes]:
    rows = [["Date", *USUAL, DISCONTINUED], *([str(day), *_rates(seed, day), "N/A"] for day in reversed(days))]
    return {f"{_FOLDER}/generated-eurofxref-hist.csv": _lines(rows, ",")}


def daily_file(seed: int, day: dt.date) -> dict[str, bytes]:
    rows = [["Date", *USUAL], [f"{day:%d %B %Y}", *_rates(seed, day)]]
    return {f"{_FOLDER}/generated-eurofxref_{day}.csv": _lines(rows, ", ")}


def _rates(seed: int, day: dt.date) -> list[str]:
    chance = random.Random(f"{seed} {day}")
    return [str((usual * chance.randint(9_900, 10_100) / 10_000).quantize(usual)) for usual in USUAL.values()]


def _lines(rows: Sequence[Sequence[str]], separator: str) -> bytes:
    return "".join(separator.join([*row, "\n"]) for row in rows).encode()
