"""Signing off a product's complete days. From then on they change only by an approved restatement."""

import datetime as dt

from medallion_assets.contract.days import Day, date_of, day_in, in_order, parse_day, region_of
from medallion_assets.contract.model_tables import Product
from medallion_assets.lake import audit_log, ledger, refs, releases
from medallion_assets.lake.lake import Lake
from medallion_assets.lake.releases import Certification, Release
from medallion_assets.layers.derived.build import ModelProgress
from medallion_assets.layers.enriched.sync import EnrichedProgress
from medallion_assets.layers.gold.sync import product_lock
from medallion_assets.layers.workspace import Workspace
from medallion_assets.operations.freshness import lake_freshness
from medallion_assets.operations.replay.decide import expire_abandoned
from medallion_assets.operations.stale import model_is_stale
from medallion_assets.operations.watermarks import Region, last_day_before, released_through

_DAY = dt.timedelta(days=1)


def certify_complete_days(workspace: Workspace, product: Product, now: dt.datetime | None = None) -> list[Day]:
    """Certify the days that are complete in the product's latest release. Returns those that are newly so.

    A day is complete once `certify_after` has passed since its end, by the watermarks or else by the clock, all input
    that came by then is in the release, and none of the rows that it was built from is provisional.
    """
    lake, now = workspace.lake, now or dt.datetime.now(dt.UTC)
    expire_abandoned(lake)  # here, as this is what runs every day
    with lake.lock(product_lock(product)):
        release, before = releases.latest(lake).get(product.name), releases.certifications(lake).get(product.name)
        above = workspace.project.tables_above(model.name for model in product.tables)
        if release is None or _is_stuck(workspace, above):
            return []
        enriched = [workspace.table(name) for name in above if workspace.project.tables[name].layer == "enriched"]
        provisional = [parse_day(day) for table in enriched for day in table.progress_as(EnrichedProgress).provisional]
        with_rows = {day for model in product.tables for day in lake.table(model.spec).view.by_day()}
        certified = (before or Certification(release="")).model_copy(update={"release": release.id}, deep=True)
        new: list[Day] = []
        for region, last in _last_complete_days(workspace, product, now).items():
            waiting = [date_of(day) for day in provisional if region is None or region_of(day) in (None, region)]
            last = min([last, *(date - _DAY for date in waiting if date and date > dt.date.min)])
            # By the clock, only days that have rows: an empty lake must not certify history that is yet to be loaded.
            dates = {date for day in with_rows if region_of(day) == region and (date := date_of(day)) and date <= last}
            dates |= {last} if product.contract.watermarks else set()
            if fresh := [day_in(date, region) for date in dates if not certified.covers(day_in(date, region))]:
                certified.extend(region, dates)
                new += fresh
        if new:
            keep_for_the_period(lake, release)
            ledger.record(lake, releases.CERTIFICATION, product.name, certified.model_dump(mode="json"))
        return in_order(new)


def _last_complete_days(workspace: Workspace, product: Product, now: dt.datetime) -> dict[Region, dt.date]:
    if product.contract.watermarks:
        return released_through(workspace, product, now)
    freshness = lake_freshness(workspace)
    taken_in_until = now - max(freshness[model.name].lag for model in product.tables)
    cutoff = taken_in_until - product.contract.certify_after
    return {region: last_day_before(cutoff, zone) for region, zone in product.zones.items()}


def keep_for_the_period(lake: Lake, release: Release) -> None:
    for name, table in release.tables.items():
        lake.set_refs(name, refs.tag(f"{refs.CERTIFIED}{release.id}", table.snapshot_id))


def pending_restatements(workspace: Workspace) -> dict[str, list[Day]]:
    """By table: the certified days that would be different if they were built now."""
    certified, pending = releases.certifications(workspace.lake), dict[str, list[Day]]()
    for name, product in workspace.project.product_of.items():
        if certification := certified.get(product.name):
            held = map(parse_day, workspace.table(name).progress_as(ModelProgress).held)
            pending[name] = [day for day in held if certification.covers(day)]
    return {name: days for name, days in pending.items() if days}


def _is_stuck(workspace: Workspace, tables: set[str]) -> bool:
    logs = [audit_log.read(workspace.lake, name) for name in tables]
    stopped = any(log.error or any(finding.blocking for finding in log.findings) for log in logs)
    models = workspace.project.models
    return stopped or any(model_is_stale(workspace, models[name]) for name in tables & models.keys())
