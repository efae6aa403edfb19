"""A release that takes the place of the last one, by a decision and not by new data."""

from medallion_assets.lake import refs, releases
from medallion_assets.lake.lake import Lake
from medallion_assets.lake.ledger_table import Entry
from medallion_assets.lake.releases import Release


def reissued(lake: Lake, release: Release, actor: str | None) -> tuple[list[Entry], list[str]]:
    """Its ledger entries, and the tags for each of its tables. The days that were certified stay so."""
    entries = [release.entry]
    if certified := releases.certifications(lake).get(release.product):
        detail = certified.model_copy(update={"release": release.id}).model_dump(mode="json")
        entries.append(Entry(kind=releases.CERTIFICATION, subject=release.product, detail=detail, actor=actor))
    return entries, [f"{refs.RELEASE}{release.id}", f"{refs.CERTIFIED}{release.id}"]
