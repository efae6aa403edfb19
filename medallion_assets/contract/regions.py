"""The project's optional contracts/regions.yaml, and the local days that follow from it."""

import ast
import datetime as dt
import re
from collections.abc import Mapping
from zoneinfo import ZoneInfo

import polars as pl
from pydantic import Field

from medallion_assets.contract.code import Code
from medallion_assets.contract.days import local_clock
from medallion_assets.contract.fields import Name, Section, Zone
from medallion_assets.contract.table import TableContract

REGIONS = "regions"


class Regions(Section):
    regions: dict[Name, Zone] = Field(min_length=1)
    """Each region's time zone, such as porto: Europe/Lisbon."""


def local_days(contract: TableContract) -> list[pl.Expr]:
    """The columns that have `local_day_of`."""
    return [
        local_clock(pl.col(column.local_day_of), pl.col(contract.region), contract.zones).dt.date().alias(name)
        for name, column in contract.columns.items()
        if column.local_day_of and contract.region
    ]


def regions_frame(code: Code, zones: Mapping[str, str]) -> dict[str, pl.DataFrame]:
    """What a model gets as `regions`, if it is SQL that has this word or a function that has this argument."""
    asks = re.search(rf"(?i)\b{REGIONS}\b", code.text) if code.is_sql else REGIONS in _arguments(code)
    frame = pl.DataFrame({"region": list(zones), "timezone": list(zones.values())})
    return {REGIONS: frame} if asks else {}


def _arguments(code: Code) -> list[str]:
    """From the text, since code may not run before it has been checked."""
    try:
        functions = {node.name: node for node in ast.parse(code.text).body if isinstance(node, ast.FunctionDef)}
    except SyntaxError:
        return []  # reported when the code is loaded
    found = functions.get(code.reference.partition(":")[2])
    return [each.arg for each in (*found.args.args, *found.args.kwonlyargs)] if found else []


def instant(day: dt.date, zone: str, time: dt.time = dt.time()) -> dt.datetime:
    """When that zone's clocks first reach this time on this day."""
    return dt.datetime.combine(day, time, ZoneInfo(zone)).astimezone(dt.UTC)
