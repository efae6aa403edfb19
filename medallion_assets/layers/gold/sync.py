"""Bringing a data product up to date: build every table, audit them all, then publish one release."""

from collections.abc import Collection, Mapping
from contextlib import nullcontext
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from medallion_assets.contract.days import Day, day_text, in_order
from medallion_assets.contract.model_tables import ModelTable, Product
from medallion_assets.contract.spec import NOT_WAITING
from medallion_assets.lake import releases
from medallion_assets.lake.change import Change, Write
from medallion_assets.lake.ledger_table import Entry
from medallion_assets.lake.releases import MayRestate, restates_nothing
from medallion_assets.layers.derived import output
from medallion_assets.layers.derived.build import Build, tables_read
from medallion_assets.layers.derived.review import live_model
from medallion_assets.layers.gold import notes
from medallion_assets.layers.gold.database import refreshing_gold_database
from medallion_assets.layers.gold.outdated import outdated_inputs
from medallion_assets.layers.gold.rechecks import Rechecks
from medallion_assets.layers.gold.release import Holds, Publishable
from medallion_assets.layers.gold.release_guard import (
    certification_of,
    is_lost_while_certified,
    refuse_breaking_changes,
    refuse_moved_tables,
    starts_anew,
)
from medallion_assets.layers.gold.transactions import split_transactions
from medallion_assets.runtime.audit import Audit
from medallion_assets.runtime.blame import blaming
from medallion_assets.runtime.declared_checks import State, checks_are_due, run_declared_checks
from medallion_assets.runtime.outcome import Outcome
from medallion_assets.runtime.waiting import wait
from medallion_assets.runtime.words import first_few, table_is_removed
from medallion_assets.runtime.workspace import Workspace
from medallion_resources.errors import MedallionError

RESTATEMENT = "restatement"
_NAMED_DAYS = 5
_WORTH_A_RELEASE = ("held", "held_rows", "model", "rules", "false_claim")


def product_lock(product: Product) -> str:
    return f"product.{product.name}"


def sync_product(
    workspace: Workspace,
    product: Product,
    rebuild: Mapping[str, Collection[Day]] | None = None,
    may_restate: MayRestate = restates_nothing,
) -> Outcome:
    """`rebuild` names days of tables to build again though their input has not changed.

    `may_restate` says which certified days may change, which only a replay allows.
    """
    lake = workspace.lake
    with nullcontext() if lake.overlay else refreshing_gold_database(workspace), lake.lock(product_lock(product)):
        if not lake.overlay:  # a replay sees to this itself, since a rollback returns to an earlier promise
            refuse_breaking_changes(lake, product)
            refuse_moved_tables(lake, product)
            for model in product.tables:
                with blaming(model.name):
                    if is_lost_while_certified(lake, product, lake.table(model.spec)):
                        raise MedallionError(
                            f"{model.name} is lost, and it had certified days, which only a replay may build again. "
                            f"Restore it, or use `medallion replay start {model.name}`."
                        )
        anew = [model.name for model in product.tables if starts_anew(lake, product, model)]
        with Change.open(lake, [model.spec for model in product.tables], anew) as change:
            return _ProductRun(workspace, product, change, rebuild or {}, may_restate).complete()


def _with_tables(product: Product, models: list[ModelTable]) -> Product:
    """Each after those that it reads, as an earlier model may read other siblings than the present one."""
    if all(one is other for one, other in zip(models, product.tables, strict=True)):
        return product
    by_name = {model.name: model for model in models}
    reads = {model.name: sorted(by_name.keys() & set(model.short_names.values())) for model in models}
    try:
        return replace(product, tables=tuple(by_name[name] for name in TopologicalSorter(reads).static_order()))
    except CycleError:
        raise MedallionError(
            f"In {product.name}, the last model of a table under review reads a table that now reads it. "
            "Decide on the replay, or undo the edits."
        ) from None


class _ProductRun:
    """Models and checks see every table as if nothing were held back. Certified days are put back only to publish."""

    def __init__(
        self,
        workspace: Workspace,
        product: Product,
        change: Change,
        rebuild: Mapping[str, Collection[Day]],
        may_restate: MayRestate,
    ) -> None:
        self.live = {model.name: live_model(workspace, model) for model in product.tables}
        product = _with_tables(product, [live.model for live in self.live.values()])
        self.workspace, self.lake, self.product = workspace, workspace.lake, product
        self.change, self.rebuild, self.may_restate = change, rebuild, may_restate
        self.tables = tables = change.tables
        self.previous = releases.latest(self.lake).get(product.name)
        self.reads = {model.name: tables_read(workspace.project, model) for model in product.tables}
        # One state of each input serves every model and check, however the input moves on meanwhile.
        read = {name for names in self.reads.values() for name in names} | tables.keys()
        self.states = {name: State(tables.get(name) or workspace.table(name)) for name in read}
        self._align_checked_tables()
        self.audits = {name: Audit(self.lake, table.spec) for name, table in tables.items()}
        self.known = notes.read(self.lake, product.name)
        self.rechecks = Rechecks(self.lake, self.known.passed, self.states)
        self.builds: dict[str, Build] = {}
        self.changed: dict[str, set[Day]] = {}
        self.moved = False  # held days are built again in every run, which alone is worth no release
        self.entries: list[Entry] = []
        self.outcome = Outcome([])

    def complete(self) -> Outcome:
        self._wait_for_doubts()
        if not self._blocked and any(map(self._has_work, self.product.tables)):
            self._build_and_audit()
        writes = self._to_publish() if self.builds and not self._blocked else []
        if self._blocked:
            self.changed = {}
        else:
            self._publish(writes)
        for name, table in self.tables.items():
            closed = self.audits[name].close(table, self.changed.get(name, ()), complete=not self._blocked)
            self.outcome.tables.append(closed)
        if not self._blocked:
            self.rechecks.note_passed(self.outcome.tables)
        notes.write(self.lake, self.product.name, self.known)
        return self.outcome

    @property
    def _blocked(self) -> bool:
        return any(audit.blocked for audit in self.audits.values())

    def _wait_for_doubts(self) -> None:
        read = {name for model in self.product.tables for name in model.short_names.values()}
        split = split_transactions(self.workspace, [self.states[name].table for name in sorted(read)])
        for model in self.product.tables:
            audit, live = self.audits[model.name], self.live[model.name]
            inputs = [self.states[name].table for name in sorted(set(model.short_names.values()))]
            audit.ran(NOT_WAITING.name)
            outdated = outdated_inputs(self.workspace, inputs, self.known.up_to_date)
            for doubt in filter(None, [live.doubt, *outdated, *split]):
                wait(audit, doubt)
            if live.note:
                self.outcome.notes.append(live.note)

    def _align_checked_tables(self) -> None:
        """A check that sets Gold against the Silver behind an input sees that Silver as the input has read it."""
        inputs = {name for model in self.product.tables for name in model.short_names.values()}
        for name in sorted(inputs - self.tables.keys()):
            for above, mark in self.states[name].progress.inputs.items():
                if (state := self.states.get(above)) is None or above in inputs:
                    continue
                is_ahead = state.mark.uuid == mark.uuid and state.mark.version > mark.version
                if is_ahead and name in self.workspace.project.models:
                    self.states[above] = State(state.table.at_version(mark.version) or state.table)

    def _has_work(self, model: ModelTable) -> bool:
        audit = self.audits[model.name]
        outside = {name: self.states[name] for name in self.reads[model.name] - self.tables.keys()}
        return (
            Build(self.lake, model, self.tables[model.name], self.states, audit).is_behind
            or bool(self.rebuild.get(model.name))
            or checks_are_due(audit.before, model.contract, outside)
        )

    def _build_and_audit(self) -> None:
        failed: set[str] = set()
        for model in self.product.tables:
            name, audit = model.name, self.audits[model.name]
            if failed.isdisjoint(model.short_names.values()):
                with blaming(name):
                    build = self.builds[name] = Build(self.lake, model, self.tables[name], self.states, audit)
                    build.refuse_below_horizon(self.rebuild.get(name, ()))
                    build.run({*self.rebuild.get(name, ()), *build.before.held_days})
                self.outcome.notes += build.notes
                if not build.is_untouched:
                    self.states[name] = State(self.tables[name], (build.view, build.progress), bool(build.before.held))
            if audit.blocked or name not in self.builds:
                failed.add(name)
        for model in self.product.tables:
            name, audit = model.name, self.audits[model.name]
            seen = {name, *self.reads[name]}
            # Its rows are all there though a key repeats, so its own checks can still say what else is wrong.
            unusable = failed - {name} if audit.blocked_by == {"unique_key"} else failed
            if unusable.isdisjoint(seen):
                if self.builds[name].changed_days:
                    released = self.previous.tables.get(name) if self.previous else None
                    output.check_row_count(audit, model, self.states[name].view.rows, released.rows if released else 0)
                states = {each: self.states[each] for each in seen}
                asked, still_passes = self.rebuild.get(name, ()), self.rechecks.still_passes
                with blaming(name):
                    run_declared_checks(audit, model.contract, states, model.short_names, asked, still_passes)

    def _to_publish(self) -> list[Write]:
        certifications = dict.fromkeys(self.builds)
        if self.product.name in releases.certifications(self.lake):
            certifications = {
                name: certification_of(self.lake, self.product, self.tables[name]) for name in self.builds
            }
        holds = Holds(self.workspace, self.product, self.builds, self.states, certifications, self.may_restate)
        writes = []
        for name, each in holds.publishable().items():
            table, before, progress = self.tables[name], self.builds[name].before, each.progress
            self.changed[name] = each.changed
            self._report_certified_days(name, each)
            outside = [read for read in progress.inputs if read not in self.tables]
            self.moved |= bool(
                each.changed
                or any(getattr(progress, field) != getattr(before, field) for field in _WORTH_A_RELEASE)
                or any(progress.inputs[read] != before.inputs.get(read) for read in outside)
                or table.pending_evolution
            )
            if progress != before or table.pending_evolution:
                writes.append(Write(name, each.view, progress))
        return writes if self.moved else []

    def _report_certified_days(self, name: str, table: Publishable) -> None:
        if table.restated:
            release = releases.next_id(self.product, self.previous)
            detail = {"days": list(map(day_text, in_order(table.restated))), "release": release}
            self.entries.append(Entry(kind=RESTATEMENT, subject=name, detail=detail))
        if table.waiting and not self._blocked:
            waiting = first_few([day_text(day) for day in in_order(table.waiting)], _NAMED_DAYS)
            self.outcome.notes.append(
                f"{name} holds a pending restatement of certified days ({waiting}). "
                f"To review it: medallion replay start {name} --pending"
            )

    def _publish(self, writes: list[Write]) -> None:
        previous, product = self.previous, self.product
        if previous and previous.is_of(product) and not self.moved:
            return
        if previous:
            self.outcome.notes += map(
                table_is_removed, sorted(previous.tables.keys() - self.workspace.project.tables.keys())
            )
        for write in writes:
            self.change.stage(write, releases.next_id(product, previous))
        if not self.lake.overlay:  # a branch gets its release when it is published
            release = releases.describe(product, previous, self.tables)
            self.entries.insert(0, release.entry)
            self.outcome.release = release.id
        self.change.publish(self.entries)
