"""Starting a new epoch of log positions."""

from medallion_assets.contract.source_tables import Source
from medallion_assets.layers.bronze.files import LandingFiles
from medallion_assets.layers.bronze.progress import BronzeProgress
from medallion_assets.layers.silver.resets import record_reset
from medallion_assets.layers.workspace import Workspace
from medallion_resources.errors import UsageError


def reset_source(workspace: Workspace, source: Source, actor: str | None) -> list[str]:
    """All that Bronze has not read yet belongs to the new epoch. Returns what the operator should know."""
    if source.contract.format != "debezium":
        raise UsageError(f"{source.name} has format {source.contract.format}, which has no log positions to reset.")
    lake = workspace.lake
    with lake.lock(source.bronze.name):
        bronze = lake.table(source.bronze)
        progress = bronze.progress_as(BronzeProgress)
        if not progress.batch:
            raise UsageError(f"{source.name} has read nothing yet, so there is nothing to reset. Use `medallion run`.")
        epoch = record_reset(lake, source, bronze.uuid, progress.batch, actor)
        pending = len(LandingFiles(workspace, source, progress).pending())
    return [
        f"{source.name} is now in epoch {epoch}: "
        "what arrives from here on is newer than all before, whatever its position.",
        "Once a snapshot arrives, keys that the new epoch does not hold are gone.",
        *([f"The landing files not read yet ({pending}) count as the new epoch's."] if pending else []),
    ]
