"""An operator's word that a source starts anew: its database's log positions, or its topic's offsets."""

from medallion_assets.contract.source_tables import Source
from medallion_assets.decode.envelopes.epochs import EpochEnd
from medallion_assets.lake.table import Table
from medallion_assets.layers.bronze.feeds import feeds_of
from medallion_assets.layers.bronze.progress import BronzeProgress
from medallion_assets.layers.resets import BACKWARDS, record_reset
from medallion_assets.runtime.waiting import doubts_of
from medallion_assets.runtime.workspace import Workspace
from medallion_resources.errors import UsageError


def reset_source(
    workspace: Workspace, source: Source, actor: str | None, *, offsets: bool = False, epoch: bool = False
) -> list[str]:
    """With neither part asked for, the epoch. Returns what the operator should know."""
    epoch = epoch or not offsets
    feeds = feeds_of(workspace, source)
    with_offsets = [feed for feed in feeds if feed.has_offsets]
    has_epochs = all(feed.has_epochs for feed in feeds)
    if epoch and has_epochs and not source.contract.kind.is_log:
        fix = " To go on after lost Kafka offsets, use --offsets alone." if with_offsets else ""
        raise UsageError(
            f"{source.name} has format {source.contract.format}, which has no log positions to reset.{fix}"
        )
    if offsets and not with_offsets:
        raise UsageError(f"{source.name} reads no topic, so it has no offsets to reset. Leave out --offsets.")
    broken = with_offsets if offsets else []
    with workspace.lake.lock(source.bronze.name):
        bronze = workspace.lake.table(source.bronze)
        for feed in broken:
            feed.check_offsets_reset(bronze)
        # The epoch goes first: if this is stopped between the two, the topic is still held back.
        told = []
        if epoch and has_epochs:
            told += _begin_epoch(workspace, source, bronze, actor)
        for feed in feeds if epoch else ():
            told += feed.start_anew(bronze, actor)
        for feed in broken:
            told += feed.reset_offsets(bronze, actor)
        return told


def _begin_epoch(workspace: Workspace, source: Source, bronze: Table, actor: str | None) -> list[str]:
    """All that Bronze has not read yet belongs to the new epoch; or, if the table waits for this, the whole new log."""
    lake, batch = workspace.lake, bronze.progress_as(BronzeProgress).batch
    if not batch:
        raise UsageError(f"{source.name} has read nothing yet, so there is nothing to reset. Use `medallion run`.")
    for doubt in doubts_of(lake, source.name):
        if doubt.reason == BACKWARDS:
            epoch = record_reset(lake, source, bronze.uuid, EpochEnd(**doubt.evidence), actor)
            return [
                f"{source.name} is now in epoch {epoch}: what was committed after the old log's last change is newer "
                "than all before, whatever its position.",
                "The next run applies it. Rows that the old log had and the new one lacks stay until a whole snapshot.",
            ]
    epoch = record_reset(lake, source, bronze.uuid, EpochEnd(batch=batch), actor)
    return [
        f"{source.name} is now in epoch {epoch}: "
        "what arrives from here on is newer than all before, whatever its position.",
        "Once a whole snapshot has arrived, keys that the new epoch does not hold are gone.",
    ]
