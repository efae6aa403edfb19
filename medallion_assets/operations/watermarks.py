"""How far in event time each region has come, and so which of its days are complete, and which are overdue."""

import datetime as dt
from collections.abc import Callable, Iterator
from zoneinfo import ZoneInfo

import polars as pl

from medallion_assets.contract.days import date_of, region_of
from medallion_assets.contract.model_tables import Product
from medallion_assets.contract.regions import instant
from medallion_assets.contract.source_tables import Source
from medallion_assets.lake import releases
from medallion_assets.lake.deletes import deletes_of
from medallion_assets.lake.table import Table
from medallion_assets.lake.view import View, day_of
from medallion_assets.layers.silver.progress import SilverProgress
from medallion_assets.runtime.workspace import Workspace

CHECK = "published_on_time"
_DAY = dt.timedelta(days=1)
# An event from further in the future than this has a wrong clock, and must not close a day.
_CLOCK_SKEW = dt.timedelta(minutes=5)
Region = str | None  # None for the days of tables that have no regions
States = Callable[[str], list[Table | None]]


def complete_through(workspace: Workspace, product: Product, now: dt.datetime) -> dict[Region, dt.date]:
    """Each region's last complete day, by what Silver holds."""
    return _complete_through(product, now, lambda name: [workspace.table(name)])


def released_through(workspace: Workspace, product: Product, now: dt.datetime) -> dict[Region, dt.date]:
    """The same, by what the product's tables were built from. Silver may have moved on since."""

    def as_read(name: str) -> list[Table | None]:
        own = [workspace.table(model.name) for model in product.tables]
        return [state for table in own for state in _as_read_by(workspace, table, name)] or [workspace.table(name)]

    return _complete_through(product, now, as_read)


def streams_through(workspace: Workspace, product: Product, zone: str, now: dt.datetime) -> dict[str, dt.date]:
    """For each day-partitioned stream above it: the last day after which it has shown a time.

    The clock passing says nothing of a connector that has stalled.
    """
    above = workspace.project.tables_above(model.name for model in product.dated_tables)
    sources = [source for source in workspace.project.sources if source.name in above and source.current.partition]
    streams = [source for source in sources if not source.contract.kind.is_extract]
    return {source.name: _passed(workspace, source, zone, now) for source in streams}


def last_day_before(moment: dt.datetime, zone: str) -> dt.date:
    """The last day that had ended there by that moment."""
    return moment.astimezone(ZoneInfo(zone)).date() - _DAY


def overdue(workspace: Workspace, product: Product, now: dt.datetime) -> dict[Region, dt.date]:
    """The first day of each region that is past `due` and not certified. A region with no rows yet owes nothing."""
    if (due := product.contract.due) is None:
        return {}
    certification = releases.certifications(workspace.lake).get(product.name)
    above = workspace.project.tables_above(model.name for model in product.tables)
    views = [workspace.table(name).view for name in sorted(above) if workspace.project.tables[name].layer != "bronze"]
    started = {region_of(day) for view in views for day in view.by_day()}
    late = {}
    for region, zone in product.zones.items():
        owed = last_day_before(now, zone)
        if now < instant(owed + _DAY, zone, due):
            owed -= _DAY
        span = certification.span(region) if certification else None
        if (region in started or (region is None and started)) and (span is None or span[1] < owed):
            late[region] = span[1] + _DAY if span else owed
    return late


def overdue_in_words(product: Product, late: dict[Region, dt.date]) -> str:
    days = ", ".join(f"{region} {day}" if region else str(day) for region, day in late.items())
    return f"not certified by {product.contract.due:%H:%M} of the next day: {days}"


def _complete_through(product: Product, now: dt.datetime, states: States) -> dict[Region, dt.date]:
    reached: dict[Region, list[dt.datetime | None]] = {region: [] for region in product.zones}
    for watermark in product.contract.watermarks:
        name, _, column = watermark.rpartition(".")
        for table in {state and state.snapshot_id: state for state in states(name)}.values():
            marks = _by_region(table.view, column) if table else {}
            for region, times in reached.items():
                is_own = table and table.spec.region and region
                times.append(marks.get(region) if is_own else min(marks.values(), default=None))
    wait = product.contract.certify_after
    slowest = {region: min([now, *filter(None, times)]) for region, times in reached.items() if all(times)}
    return {region: last_day_before(time - wait, product.zones[region]) for region, time in slowest.items()}


def _as_read_by(workspace: Workspace, reader: Table, name: str) -> Iterator[Table | None]:
    """The table `name` as each path down to the reader has taken it in. None where that state is no longer kept."""
    project = workspace.project
    for above, mark in reader.progress().inputs.items():
        if above in project.tables and name in project.tables_above([above]) and reader.spec.name in project.models:
            now = workspace.table(above)
            then = now if mark == now.mark else now.at_version(mark.version)
            if then is None or project.source_of.get(above) is project.source_of[name]:
                # A history stands for its table, which is committed with it.
                yield then if then is None or above == name else workspace.table(name)
            else:
                yield from _as_read_by(workspace, then, name)


def _by_region(view: View, column: str) -> dict[Region, dt.datetime]:
    found = {}
    for region in {region_of(day) for day in view.by_day()}:
        if latest := _latest_time(view.of(file for file in view.files if region_of(day_of(file)) == region), column):
            found[region] = latest
    return found


def _latest_time(view: View, column: str) -> dt.datetime | None:
    """From the files' statistics. Only a file with deletes, or that may hold a time from the future, is read."""
    skew, best = _CLOCK_SKEW // dt.timedelta(microseconds=1), None
    highs = [(bounds[1] if (bounds := view.bounds(file, column)) else 2**63, file) for file in view.files]
    for high, file in sorted(highs, key=lambda each: -each[0]):
        if best is not None and high <= best:
            break
        arrived = view.bounds(file, "_ingested_at")
        if arrived is None or deletes_of(file) is not None or high > arrived[0] + skew:
            sound = view.of([file]).scan().filter(pl.col(column) <= pl.col("_ingested_at") + _CLOCK_SKEW)
            high = sound.select(pl.col(column).max().to_physical()).collect().item()
        best = max((each for each in (best, high) if each is not None), default=None)
    return None if best is None else dt.datetime.fromtimestamp(0, dt.UTC) + dt.timedelta(microseconds=best)


def _passed(workspace: Workspace, source: Source, zone: str, now: dt.datetime) -> dt.date:
    table = workspace.table(source.name)
    shown = table.progress_as(SilverProgress).source_time
    if shown is None and source.history:
        shown = _latest_time(workspace.table(source.history.name).view, "_source_ts")  # format 1 noted none
    # In a change stream, a row's day may be one that is planned, such as that of a delivery.
    if shown:
        return last_day_before(min(shown, now), zone)
    # A day that has begun nowhere on earth comes from a wrong clock.
    latest = (now + dt.timedelta(hours=14 if table.spec.region else 0)).date()
    dates = [date for day in table.view.by_day() if (date := date_of(day)) and dt.date.min < date <= latest]
    return max(dates) - dt.timedelta(days=1) if dates else dt.date.min
