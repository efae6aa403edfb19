"""A source's Silver tables as they are stored, for those who look at them and do not write."""

from collections.abc import Callable

import polars as pl

from medallion_assets.contract.source_tables import Source
from medallion_assets.decode.splitter import Splitter
from medallion_assets.lake.lake import Lake
from medallion_assets.lake.table import Table
from medallion_assets.layers import resets
from medallion_assets.layers.silver.semantics.base import Semantics
from medallion_assets.layers.silver.semantics.kinds import semantics_of
from medallion_assets.runtime import token_keys
from medallion_assets.runtime.workspace import Workspace
from medallion_resources.errors import UsageError
from medallion_resources.token_key import TokenKey


def stored_semantics(
    lake: Lake, source: Source, table: Callable[[str], Table], token_key: TokenKey | None, counted: pl.Expr
) -> Semantics:
    """`table` gives each of the source's tables by name, and `counted` is true of the rows that count."""
    bronze, current = table(source.bronze.name), table(source.name)
    applied = table((source.history or source.current).name)
    splitter = Splitter(source, token_key, resets.epoch_ends(lake, source, bronze.uuid))
    quarantine = table(source.quarantine.name).view
    return semantics_of(source)(splitter, source.contract.key, current, applied, quarantine, bronze.view, counted)


def key_for_reading(workspace: Workspace, source: Source) -> TokenKey | None:
    """A reader need not have the token key. Without it, a quarantined record gives no personal value."""
    try:
        return token_keys.checked_key(workspace) if source.uses_tokens else None
    except UsageError:
        return None


def needed_batches(source: Source, current: Table) -> list[int]:
    """Those that `retain_rows` must leave in Bronze."""
    return semantics_of(source).needed_batches(current)
