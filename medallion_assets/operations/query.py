"""The lake's tables as DuckDB views, for questions that gold.duckdb cannot answer."""

import duckdb

from medallion_assets.lake import releases
from medallion_assets.lake.ledger_table import LEDGER
from medallion_assets.lake.table import Table
from medallion_assets.lake.view import View
from medallion_assets.operations.replay import store
from medallion_assets.runtime import sql
from medallion_assets.runtime.workspace import Workspace
from medallion_resources.errors import UsageError

Views = dict[str, View]  # by table
# Snapshot ids are taken as text first, since they need all 64 bits.
_REPLAY_AUDIT = """
create view medallion.replay_audit as
select l.sequence, l.recorded_at, l.subject as replay, l.detail ->> 'status' as status, t.key as "table",
    (l.detail -> 'origins')::varchar[] as source_offsets, (t.value ->> 'old')::bigint as old_snapshot,
    t.value ->> 'code' as code_version, l.detail ->> 'evidence_sha256' as evidence_sha256,
    (t.value ->> 'new')::bigint as new_snapshot, (l.detail -> 'releases')::varchar[] as releases, l.actor as decided_by
from medallion.ledger l, json_each(l.detail::json, '$.tables') t
where l.kind = 'replay' and (l.detail ->> 'status') <> 'building'
"""


def add_lake_views(connection: duckdb.DuckDBPyConnection, workspace: Workspace, *, all_layers: bool) -> Views:
    views = lake_views(workspace, all_layers=all_layers)
    sql.add_views(connection, views, {})
    if all_layers:
        connection.execute(_REPLAY_AUDIT).fetchall()
    return views


def add_release_views(connection: duckdb.DuckDBPyConnection, workspace: Workspace, release_id: str) -> Views:
    """The tables of one release, and no others."""
    lake = workspace.lake
    release = next((each for each in releases.history(lake) if each.id == release_id), None)
    if release is None:
        latest = ", ".join(each.id for each in releases.latest(lake).values()) or "none yet"
        raise UsageError(f"There is no release {release_id}. The latest: {latest}.")
    views = releases.views(lake, [release])
    if views.keys() != release.published.keys():
        raise UsageError(
            f"Release {release_id} has expired. Certified releases and each day's last are kept; ask for one of those."
        )
    sql.add_views(connection, views, {})
    return views


def add_replay_views(connection: duckdb.DuckDBPyConnection, workspace: Workspace, replay_id: str) -> Views:
    """Every layer, with the replay's tables as its candidate has them."""
    lake = workspace.lake
    replay, views = store.find(lake, replay_id).replay, lake_views(workspace, all_layers=True)
    if replay.status not in ("ready", "blocked"):
        raise UsageError(f"Replay {replay.id} is {replay.status}, so it has no candidate to query.")
    for name in replay.tables.keys() & workspace.project.tables.keys():
        stored = lake.load(name)
        if stored and (head := stored.snapshot_by_name(replay.branch)):
            views[name] = Table.as_stored(workspace.project.tables[name], stored, head).view
    sql.add_views(connection, views, {})
    return views


def lake_views(workspace: Workspace, *, all_layers: bool) -> Views:
    """Gold is as its latest releases have it, and every table as it is stored, whatever its contract says by now."""
    lake, views = workspace.lake, dict[str, View]()
    for spec in (*workspace.project.tables.values(), LEDGER) if all_layers else ():
        if spec.layer != "gold":
            views[spec.name] = lake.as_stored(spec).view
    current = releases.current(lake, [product.name for product in workspace.project.products])
    return views | releases.views(lake, current, with_private=all_layers)
