"""Maintaining one table: remove old rows, merge small files and fold deletes in, expire snapshots, delete files."""

import datetime as dt
from collections.abc import Collection
from dataclasses import dataclass, field

from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.refs import MAIN_BRANCH, SnapshotRefType

from medallion_assets.contract.spec import TableSpec
from medallion_assets.lake import history, progress, refs, sweep
from medallion_assets.lake.change import Change, Write
from medallion_assets.lake.lake import Lake
from medallion_assets.lake.ledger_table import LEDGER
from medallion_assets.lake.progress import Progress
from medallion_assets.lake.table import Table
from medallion_assets.lake.view import View
from medallion_assets.layers.bronze.progress import BronzeProgress
from medallion_assets.layers.derived.progress import ModelProgress
from medallion_assets.layers.steps import step_of
from medallion_assets.operations.maintain import compaction, retention
from medallion_assets.operations.maintain.report import Report
from medallion_assets.operations.maintain.retention import Removal
from medallion_assets.operations.replay import store as replays
from medallion_assets.runtime.workspace import Workspace


@dataclass(frozen=True)
class Maintenance:
    workspace: Workspace
    now: dt.datetime
    grace: dt.timedelta
    dry_run: bool
    keep_recent_deletes: bool = False
    report: Report = field(default_factory=Report)

    @property
    def lake(self) -> Lake:
        return self.workspace.lake

    def of_table(self, spec: TableSpec) -> None:
        lake, change = self.lake, self.report.of(spec.name)
        writer_lock = LEDGER.name if spec is LEDGER else step_of(self.workspace.project, spec.name).lock
        change.found(sweep.files_of(lake, lake.table(spec).stored))
        with lake.lock(writer_lock):
            self._rewrite(spec)
            expiring = self._expire(spec)
        change.snapshots_expired = len(expiring)

        # A file that is listed here belongs to a writer that has ended, or that one of these locks waits for.
        listed = sweep.files_of(lake, lake.table(spec).stored)
        for replay in replays.all_replays(lake):
            if replay.status == "building" and spec.name in replay.tables:
                for name in {writer_lock, spec.name}:
                    with lake.lock(f"{replay.branch}.{name}"):
                        pass
        with lake.lock(writer_lock):
            grace = min(self.grace, spec.keep_snapshots)
            replaced_before = self.now - grace if grace else None
            garbage, waiting = sweep.unreferenced(lake, spec.name, listed, replaced_before, expiring)
            if not self.dry_run:
                sweep.delete(lake, garbage)
        change.swept(listed, garbage, waiting)

    def _rewrite(self, spec: TableSpec) -> None:
        table, change = self.lake.table(spec), self.report.of(spec.name)
        if table.snapshot is None:
            return
        if not table.follows_contract:
            # A commit takes on the contract's columns, which is for a run to audit.
            self.report.notes.append(f"{spec.name} keeps its rows and files as they are until it follows its contract.")
            return
        source = self.workspace.project.source_of.get(spec.name)
        through = self.lake.table(source.current).batch_read(self.lake.table(source.bronze)) if source else None
        removal = self._removal(table)
        staying = table.view.without(removal.files) if removal else table.view
        if self.keep_recent_deletes:
            staying = staying.without(compaction.with_few_recent_deletes(staying, self.now))
        groups = compaction.groups_to_merge(staying.without(self._pinned_files(table)), through)
        change.data_files_before = change.data_files_after = len(table.view.files)
        if self.dry_run:
            change.data_files_after -= sum(len(group.files) - 1 for group in groups)
            change.data_files_after -= len(removal.files.files) if removal else 0
        else:
            if removal:
                self._remove(spec, removal)
            if groups or (spec.layer != "gold" and compaction.has_scattered_manifests(self.lake.table(spec))):
                self._compact(spec, groups, list(source.contract.key) if source else [])
            change.data_files_after = len(self.lake.table(spec).view.files)
        change.rows_removed = removal.rows if removal else 0

    def _pinned_files(self, table: Table) -> View:
        """In Gold, an open replay and `verify` tell by a day's files that it is still as it was certified."""
        view = table.view
        if table.spec.layer != "gold" or not view.with_deletes().files:
            return view.of(())
        for replay in replays.open_replays(self.lake):
            if table.spec.name in replay.tables:
                self.report.notes.append(f"{table.spec.name} keeps its deletes while the replay {replay.id} is open.")
                return view
        return view.on_days(table.progress_as(ModelProgress).held_days)

    def _remove(self, spec: TableSpec, removal: Removal) -> None:
        with Change.open(self.lake, [spec]) as change:
            table = change.tables[spec.name]
            write = Write(spec.name, removal.applied(table), removal.progress)
            assert write.view.rows == table.rows - removal.rows, "maintenance must lose no other row"
            change.commit_in_place(write, self.workspace.project.product_of.get(spec.name))

    def _compact(self, spec: TableSpec, groups: list[View], key: list[str]) -> None:
        """In a commit of its own, which incremental readers can pass over."""
        self.lake.say(f"compacting {spec.name}")
        with Change.open(self.lake, [spec]) as change:
            table = change.tables[spec.name]
            old = table.view.of(file for group in groups for file in group.files)
            merged = compaction.merged(self.lake, table, groups, key)
            view = table.view.without(old).plus(merged)
            assert view.rows == table.rows, "compaction must lose no row"
            write = Write(spec.name, view, table.progress(), same_rows=True)
            change.commit_in_place(write, self.workspace.project.product_of.get(spec.name))

    def _removal(self, table: Table) -> Removal | None:
        workspace, spec, notes = self.workspace, table.spec, self.report.notes
        source = workspace.project.source_of.get(spec.name)
        if source and spec.layer == "quarantine":
            bronze = workspace.table(source.bronze.name).progress_as(BronzeProgress)
            return retention.of_quarantine(table, bronze) if bronze.removed_through else None
        if (horizon := retention.horizon_of(spec, self.now)) is None:
            return None
        if source and spec.layer == "bronze":
            removal = retention.of_bronze(workspace, source, table, horizon, notes)
        else:
            removal = retention.of_days(workspace, table, horizon, notes)
        readers = {source.name if source else spec.name, *(m.name for m in workspace.project.models_below([spec.name]))}
        for replay in replays.open_replays(self.lake) if removal else ():
            if not readers.isdisjoint(replay.tables):
                notes.append(f"{spec.name} keeps rows beyond retain_rows while the replay {replay.id} is open.")
                return None
        return removal

    def _expire(self, spec: TableSpec) -> set[int]:
        table, period = self.lake.table(spec), spec.storage.retain_rows or dt.timedelta()
        decided = [(replay.id, replay.decided_at) for replay in replays.all_replays(self.lake)]
        lapsed = [name for name, at in decided if at and period and self.now - at > period]
        # Later than this run's own commit, or a period of 0s would keep the snapshot that it replaced.
        now = max(self.now, dt.datetime.now(dt.UTC))
        expiring = _expiring(table, now, lapsed)
        if not self.dry_run:
            sweep.expire(self.lake, spec.name, expiring, table.stored.metadata.refs)
        return expiring


def _expiring(table: Table, now: dt.datetime, lapsed: Collection[str]) -> set[int]:
    """Writers thin snapshots too, but a table that has gone quiet has no writer.

    `lapsed` are the replays that were decided too long ago to keep removed rows for a rollback.
    """
    metadata = table.stored.metadata
    gone = {*history.thinned(metadata, table.spec.keep_snapshots, now), *_never_published(metadata)}
    if kept_from := table.progress().kept_from:
        weak = (refs.RELEASE, refs.DAY, *(f"{refs.SUPERSEDED}{replay}-" for replay in lapsed))
        named = {ref.snapshot_id for name, ref in metadata.refs.items() if not name.startswith(weak)}
        for snapshot in metadata.snapshots:
            if snapshot.snapshot_id not in named and snapshot.snapshot_id not in gone:
                then = Progress.model_validate_json(progress.load(snapshot, table.stored) or "{}")
                if then.kept_from != kept_from:
                    gone.add(snapshot.snapshot_id)
    return gone


def _never_published(metadata: TableMetadata) -> set[int]:
    """The candidates of replays that have ended."""
    others = [ref for name, ref in metadata.refs.items() if name != MAIN_BRANCH]
    if any(ref.snapshot_ref_type == SnapshotRefType.BRANCH for ref in others):
        return set()
    parents = {snapshot.snapshot_id: snapshot.parent_snapshot_id for snapshot in metadata.snapshots}
    kept = set(history.published(metadata))
    for ref in metadata.refs.values():
        at: int | None = ref.snapshot_id
        while at in parents:
            kept.add(at)
            at = parents.pop(at)
    return {snapshot.snapshot_id for snapshot in metadata.snapshots} - kept
