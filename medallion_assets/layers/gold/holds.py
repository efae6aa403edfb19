"""Keeping certified days as they were signed off, while all else goes on."""

from collections.abc import Collection
from dataclasses import dataclass

from medallion_assets.contract.days import Day
from medallion_assets.lake.table import Table
from medallion_assets.lake.view import View


@dataclass(frozen=True)
class Held:
    view: View  # what is published
    days: set[Day]  # where that differs from what the model gives


def hold_back(table: Table, built: View, changed: Collection[Day], certified: Collection[Day]) -> Held:
    """`certified` are the changed days that must stay. A row that left one waits too, lest it count twice."""
    key, staying = list(table.spec.key), table.view.on_days(certified)
    view, days = built.without(built.on_days(certified)).plus(staying.files), set(certified)
    for day, part in built.on_days(set(changed) - days).by_day().items():
        twice = staying.matching(part.read(key)).select(key).collect()
        if twice.height:
            view = view.without(part).plus(
                table.write(part.read().join(twice, on=key, how="anti", maintain_order="left"))
            )
            days.add(day)
    return Held(view, days)
