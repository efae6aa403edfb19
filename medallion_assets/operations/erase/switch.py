"""Building every table without the person on a branch, and switching all of them at one ledger commit."""

import contextlib
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from medallion_assets.contract.model_tables import Product
from medallion_assets.lake import audit_log, releases
from medallion_assets.lake.change import Branch
from medallion_assets.lake.releases import MayRestate, Release
from medallion_assets.lake.removal import purge_hidden_values
from medallion_assets.lake.standing_warnings import copy_warnings
from medallion_assets.layers.bronze.feeds import feeds_of
from medallion_assets.layers.derived.progress import ModelProgress
from medallion_assets.layers.enriched.erasure import forget_noted_snapshots, rewrite_snapshots
from medallion_assets.layers.silver.erasure import follow_bronze
from medallion_assets.layers.steps import Step
from medallion_assets.layers.suppression.subjects import extended_list
from medallion_assets.operations.erase import replays
from medallion_assets.operations.erase.bronze import rewrite_bronze
from medallion_assets.operations.erase.earlier_rows import held_earlier
from medallion_assets.operations.erase.models import clean_model
from medallion_assets.operations.erase.plan import Plan
from medallion_assets.operations.erase.requests import Receipt
from medallion_assets.runtime.outcome import Outcome
from medallion_resources.errors import MedallionError

BRANCH = "erasure"


class Switch:
    """The caller holds the locks of all writers. `stuck` are the models' tables that could not be built just now."""

    def __init__(self, plan: Plan, stuck: Collection[str]) -> None:
        self.plan, self.scope, self.stuck = plan, plan.scope, stuck
        self.production, self.lake = plan.workspace, plan.workspace.lake
        self.names = self.scope.names | {source.bronze.name for source in plan.sources}
        self.branch = Branch(self.lake, BRANCH, self.names)
        self.erased = replace(self.production, lake=self.branch.lake)
        self.kept_files = 0

    def build(self) -> set[str]:
        """Returns the tables whose rows change, or whose snapshots may hold the person all the same."""
        plan = self.plan
        # An earlier attempt may have had other tables.
        Branch(self.lake, BRANCH, self.production.project.tables.keys() - self.names).discard()
        self.branch.open({name: self.production.table(name).snapshot_id for name in self.names})
        copy_warnings(self.lake, self.branch.lake, self.names)
        try:
            self._build_tables()
            changed = {name for name in self.names if self._differs(name)}
            unchanged = (model for model in self.scope.models if model.name not in changed)
            changed |= {model.name for model in unchanged if held_earlier(plan, model)}
            # Deleted rows and dropped columns are still in their files, and may be theirs though no live value is.
            for name in sorted(self.names):
                purge_hidden_values(self.erased.lake, self.production.project.tables[name])
        except MedallionError:
            with contextlib.suppress(MedallionError):
                self.branch.discard()
            raise
        return changed | {spec.name for source in plan.sources for spec in source.silver_tables}

    def publish(self, receipt: Receipt) -> None:
        plan, actor = self.plan, receipt.entry.actor
        reissued = list(filter(None, map(self._release, self.scope.products)))
        receipt.releases += [release.id for release in reissued]
        receipt.replays_ended += [replay.id for replay in plan.open_replays]
        receipt.kept_files += self.kept_files
        receipt.reference_snapshots += len(plan.snapshots)
        receipt.erased = dict(Counter(receipt.erased) + Counter(plan.records(erased=True)))
        receipt.unlinked = dict(Counter(receipt.unlinked) + Counter(plan.records(erased=False)))
        decisions = [*replays.decisions(plan, self.erased, actor), receipt.entry]
        if plan.snapshots:
            forget_noted_snapshots(self.lake)
        self.branch.publish(reissued, decisions, actor)
        # A warning about one of the person's rows goes with it.
        for name in self.scope.names:
            if not audit_log.read(self.lake, name).is_stopped and name not in self.stuck:
                audit_log.write(self.lake, name, audit_log.read(self.branch.lake, name))

    def _differs(self, name: str) -> bool:
        new, old = self.erased.table(name), self.production.table(name)
        return new.snapshot_id != old.snapshot_id and new.view.paths != old.view.paths

    def _build_tables(self) -> None:
        plan, branch = self.plan, self.erased
        self.branch.entries.extend(filter(None, [extended_list(self.production, plan.people)]))
        if plan.snapshots:
            self.branch.entries.append(rewrite_snapshots(self.lake, plan.snapshots))
        for source in plan.sources:
            self.lake.say(f"rewriting {source.bronze.name}")
            if (touched := plan.touched[source.name]).height:
                self.kept_files += rewrite_bronze(branch.lake, source, touched)
            for feed in feeds_of(branch, source):
                feed.forget(plan.people)
            _unless_blocked(follow_bronze(branch, source, touched, plan.people))
        deleted = {name: each.deleted_keys for name, each in plan.owned.items()}
        for step in self.scope.model_steps:
            is_stuck = step.tables[0].name in self.stuck
            if not is_stuck:
                _unless_blocked(step.sync(branch, {}, self._may_restate(step)))
            for model in step.models:
                clean_model(branch, model, plan.people, deleted, stuck=is_stuck)

    def _may_restate(self, step: Step) -> MayRestate:
        """Only the erasure's own changes enter a certified day. One that waits for a review goes on waiting."""
        held = {name: self.erased.table(name).progress_as(ModelProgress).held_days for name in step.written}
        return lambda table, day: day not in held[table]

    def _release(self, product: Product) -> Release | None:
        """None if the product stays as it is."""
        tables = {model.name: self.erased.table(model.name) for model in product.tables}
        if all(table.snapshot_id == self.production.table(name).snapshot_id for name, table in tables.items()):
            return None
        previous = releases.latest(self.lake).get(product.name)
        if product.tables[0].name not in self.stuck:
            return releases.describe(product, previous, tables)
        return previous.repeated_with(tables) if previous else None


def _unless_blocked(outcome: Outcome) -> None:
    for table, finding in outcome.blocking:
        raise MedallionError(
            f"Without the person, {table} fails its check {finding.check}: {finding.message}. "
            "No table has changed, and the request waits. Fix the contract or the model, so that it allows "
            "for deleted and unlinked rows, and run `medallion erase`."
        )
