"""Partitions that stand for a week, a month or a year. One stays open until the last of its days is certified."""

import datetime as dt
from collections.abc import Collection, Mapping

import polars as pl

from medallion_assets.contract.plan.needs import Need
from medallion_assets.layers.derived.build import Build
from medallion_assets.layers.derived.selection import applied


def open_periods(builds: Mapping[str, Build], name: str, last_certified: dt.date) -> set[dt.date]:
    """The partitions of this table that have both that day and the next, or that follow a sibling's open period."""
    inputs, found = builds[name].inputs, set[dt.date]()
    if not inputs.plan.is_daily:
        return found
    for need in inputs.plan.needs:
        if need.anchors or not need.by_day or any(step.gives_several for step in need.steps):
            continue
        spec = inputs.states[need.input].table.spec
        kind = spec.schema[need.column]
        around = _own_dates(need, kind, [last_certified, last_certified + dt.timedelta(days=1)])
        if len(around) == 1:
            found |= around
        if need.by_partition and spec.name in builds:
            found |= _own_dates(need, kind, open_periods(builds, spec.name, last_certified))
    return found


def _own_dates(need: Need, kind: pl.DataType, dates: Collection[dt.date]) -> set[dt.date]:
    given = pl.Series(list(dates), dtype=pl.Date).cast(kind)
    return set(applied(need.steps, given)["v"])
