"""After the switch: letting go of every old snapshot and file that held the person."""

import datetime as dt
import shutil
from collections.abc import Collection

import polars as pl
from pyiceberg.table import Table as IcebergTable

from medallion_assets.lake import progress, sweep
from medallion_assets.lake.change import Branch
from medallion_assets.lake.lake import Lake
from medallion_assets.lake.ledger_table import LEDGER
from medallion_assets.lake.manifest_reader import live_entries, manifests_in
from medallion_assets.lake.removal import purge_hidden_values
from medallion_assets.lake.standing_warnings import forget_keys, kept_as
from medallion_assets.layers.enriched.erasure import replaced_files
from medallion_assets.layers.gold.database import refresh_gold_database
from medallion_assets.layers.suppression import subjects
from medallion_assets.operations.erase import replays, switch
from medallion_assets.operations.erase.requests import Receipt
from medallion_assets.operations.replay import store
from medallion_assets.operations.replay.store import earlier_states
from medallion_assets.runtime.workspace import Workspace
from medallion_resources.lake_format import GOLD_DATABASE

_WRITTEN_ASIDE = ("erasures", "reference", "replays", "state", "code")


def purge(workspace: Workspace, tables: Collection[str], since: dt.datetime | None, receipt: Receipt) -> None:
    """`tables` held the person, in snapshots from `since` on. Earlier snapshots stay."""
    lake, everything = workspace.lake, workspace.project.tables
    started = dt.datetime.now(dt.UTC)
    for branch in (switch.BRANCH, replays.BRANCH):
        Branch(lake, branch, everything).discard()
    replays.clear(lake, tables)
    rewritten = _rollback_states(lake)
    for name in tables:
        if since and (stored := lake.load(name)):
            start_ms = int(since.timestamp() * 1000)
            recent = {each.snapshot_id for each in stored.snapshots() if each.timestamp_ms >= start_ms}
            _expire(lake, name, recent - {stored.metadata.current_snapshot_id, *rewritten}, receipt)
    # A run that was killed may have left their rows in a file of any table.
    for name in everything:
        receipt.files_deleted += len(sweep.delete_unreferenced(lake, name))
    # Its orphans hold nobody, but one that is cut short could not be searched.
    with lake.lock(LEDGER.name):
        receipt.files_deleted += len(sweep.delete_unreferenced(lake, LEDGER.name))
    subjects.delete_earlier_lists(lake)
    # Findings name rows by key.
    for findings in (lake, *(kept_as(lake, replay.before_branch) for replay in store.all_replays(lake))):
        forget_keys(findings, tables)
    lake.store.delete(list(replaced_files(lake)))
    lake.store.clear("scratch")
    # A killed write leaves its draft. One that is newer may be a request that is being filed just now.
    drafts = (file for folder in _WRITTEN_ASIDE for file in lake.store.list(folder) if "/." in file.name)
    lake.store.delete([file.name for file in drafts if file.modified < started])
    with lake.lock(GOLD_DATABASE):
        (lake.folder / f".{GOLD_DATABASE}.draft").unlink(missing_ok=True)
    shutil.rmtree(lake.scratch(""), ignore_errors=True)


def let_go(workspace: Workspace, files: Collection[str], receipt: Receipt) -> None:
    """Delete those of the files, which the search has named, that no table needs as it is now."""
    lake = workspace.lake
    for name in workspace.project.tables:
        if (stored := lake.load(name)) and (folder := lake.store.name_of(stored.location())):
            if not (own := {file for file in files if file.startswith(f"{folder}/")}):
                continue
            stored = _without_hidden_values(workspace, name, own) or stored
            heads = {ref.snapshot_id for ref in stored.metadata.refs.values() if ref.snapshot_ref_type == "branch"}
            holding = {
                snapshot.snapshot_id
                for snapshot in stored.snapshots()
                for manifest in manifests_in(snapshot.manifest_list, stored.io)
                for path in (
                    manifest.manifest_path,
                    *(e.data_file.file_path for e in live_entries(manifest, stored.io)),
                )
                if lake.store.name_of(path) in own
            }
            for snapshot in stored.snapshots():
                if any(f"{folder}/{file}" in own for file in progress.files_of(snapshot)):
                    holding.add(snapshot.snapshot_id)
            _expire(lake, name, holding - heads, receipt)
            receipt.files_deleted += len(sweep.delete_unreferenced(lake, name))
    in_use = _recipes_in_use(workspace) if any(file.startswith("code/") for file in files) else set()
    unneeded = [file for file in files if file.startswith(("state/", "code/")) and file not in in_use]
    lake.store.delete(unneeded)
    receipt.files_deleted += len(unneeded)


def _without_hidden_values(workspace: Workspace, name: str, files: set[str]) -> IcebergTable | None:
    """A table that the erasure had no reason to build may have the person in deleted rows or a dropped column."""
    lake, table = workspace.lake, workspace.table(name)
    hiding = lake.as_stored(table.spec).view.with_hidden_values()
    if files.isdisjoint(map(lake.store.name_of, hiding.paths)):
        return None
    purge_hidden_values(lake, table.spec, workspace.project.product_of.get(name))
    refresh_gold_database(workspace, purge=True)
    return lake.load(name)


def _expire(lake: Lake, name: str, snapshots: set[int], receipt: Receipt) -> None:
    sweep.expire(lake, name, snapshots)
    receipt.snapshots_expired += len(snapshots)


def _rollback_states(lake: Lake) -> set[int | None]:
    approved = (replay for replay in store.all_replays(lake) if replay.status == "approved")
    return {each for replay in approved for each in earlier_states(lake, replay).values()}


def _recipes_in_use(workspace: Workspace) -> set[str]:
    digests = set()
    for name, spec in workspace.project.tables.items():
        table = workspace.table(name)
        digests.add(getattr(table.progress(), "model", None))
        for column in spec.by_name.keys() & {"_splitter", "_operator"}:
            digests.update(table.view.scan().select(pl.col(column).unique()).collect().to_series())
    return {f"code/{digest}.json" for digest in digests}
