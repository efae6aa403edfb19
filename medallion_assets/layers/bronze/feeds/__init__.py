"""Where the records of a source come from: one module for each kind of feed, and the table that picks among them."""

from medallion_assets.contract.source_tables import Source
from medallion_assets.layers.bronze.feeds.base import Feed
from medallion_assets.layers.bronze.feeds.database import DatabaseFeed
from medallion_assets.layers.bronze.feeds.kafka import KafkaFeed
from medallion_assets.layers.bronze.feeds.landing import LandingFeed
from medallion_assets.layers.bronze.feeds.pull import PullFeed
from medallion_assets.runtime.workspace import Workspace

# A source may have several, which are read in this order.
FEEDS: list[type[Feed]] = [
    LandingFeed,
    KafkaFeed,
    DatabaseFeed,
    PullFeed,
]


def feeds_of(workspace: Workspace, source: Source) -> list[Feed]:
    return [kind(workspace, source) for kind in FEEDS if kind.serves(source.contract)]


def stamp_of(feeds: list[Feed]) -> str | None:
    """None if only a read can tell whether one of them has more."""
    stamps = [feed.stamp() for feed in feeds]
    return None if None in stamps else repr(stamps)
