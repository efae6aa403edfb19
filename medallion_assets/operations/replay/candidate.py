"""Building on branches with the usual steps, where no reader of production looks."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

import polars as pl

from medallion_assets.contract.days import Day
from medallion_assets.contract.model_tables import ModelTable
from medallion_assets.lake.change import Branch
from medallion_assets.lake.ledger_table import Entry
from medallion_assets.lake.releases import MayRestate
from medallion_assets.lake.standing_warnings import copy_warnings, kept_as
from medallion_assets.lake.table import Table
from medallion_assets.layers.derived.inputs import Inputs
from medallion_assets.layers.derived.progress import ModelProgress
from medallion_assets.layers.enriched.history import repin
from medallion_assets.layers.silver.split_store import SplitStore
from medallion_assets.layers.steps import SilverStep
from medallion_assets.operations.replay.model import Manifest
from medallion_assets.operations.replay.scope import Scope
from medallion_assets.runtime.outcome import Outcome
from medallion_assets.runtime.workspace import Workspace
from medallion_resources.errors import MedallionError


class Candidate:
    def __init__(
        self,
        production: Workspace,
        scope: Scope,
        branch: str,
        proposals: Iterable[Entry] = (),
        planned_against: Mapping[str, Table] | None = None,
    ) -> None:
        """Inputs are read as in `planned_against`, or live data would show as changes outside the bounds."""
        self.production, self.scope = production, scope
        names = scope.names
        frozen = {name: table for name, table in (planned_against or {}).items() if name not in names}
        self.branch = Branch(production.lake, branch, names, list(proposals), frozen)
        self.workspace = replace(production, lake=self.branch.lake)
        self.outcomes: list[Outcome] = []

    @property
    def blocked(self) -> bool:
        return any(outcome.blocked for outcome in self.outcomes)

    def start_from(
        self, snapshots: Mapping[str, int | None], anew: Collection[str] = (), warnings_of: str | None = None
    ) -> None:
        """`warnings_of` names the branch that has the warnings about these snapshots, if production has not."""
        for spec in self.scope.specs:
            snapshot_id = snapshots.get(spec.name)
            if snapshot_id and self.production.table(spec.name).at(snapshot_id) is None:
                raise MedallionError(
                    f"{spec.name} has moved on too far since the replay was planned. Start the replay again."
                )
        self.branch.open(snapshots)
        source = kept_as(self.production.lake, warnings_of) if warnings_of else self.production.lake
        copy_warnings(
            source, self.branch.lake, [name for name in self.scope.names if snapshots.get(name) and name not in anew]
        )
        for spec in self.scope.specs:
            if spec.name in anew:
                with self.branch.lake.lock(spec.name), self.branch.lake.writing(spec, anew=True) as table:
                    table.commit(table.view, table.progress())

    def recompute(self, manifest: Manifest, records: pl.DataFrame | None, kept: SplitStore | None = None) -> None:
        """What the manifest bounds, with the present code. Nothing new is taken in."""
        workspace, entries = self.workspace, self.branch.entries
        for source in self.scope.sources:
            through = manifest.through.get(source.name) if records is None else None
            self.outcomes.append(SilverStep(workspace.project, source.name).replay(workspace, records, through, kept))
        for step in self.scope.model_steps:
            if self.blocked:
                return
            rebuild = {}
            for model in step.models:
                days = manifest.by_table[model.name].asked
                is_repinned = any(entry.subject == model.name and "replay" in entry.detail for entry in entries)
                if model.is_enriched and days != [] and not is_repinned:
                    entries.append(repin(workspace, model, manifest.id, days, refresh=manifest.refresh_sources))
                rebuild[model.name] = self._all_days(model) if days is None else days
            self.outcomes.append(step.sync(workspace, rebuild, manifest.restates))

    def catch_up(self, may_restate: MayRestate) -> None:
        """Apply all that has arrived since, unless a check blocks."""
        for step in self.scope.steps:
            if not self.blocked:
                self.outcomes.append(step.sync(self.workspace, {}, may_restate))

    def _all_days(self, model: ModelTable) -> Collection[Day]:
        table = self.workspace.table(model.name)
        inputs = Inputs.stored(model, self.workspace.table, table.progress_as(ModelProgress))
        with_input = inputs.all_days() if inputs.plan.is_daily else ()
        return inputs.buildable(model.spec.own_days({None, *table.view.by_day(), *with_input}))
