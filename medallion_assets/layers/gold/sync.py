"""Bringing a data product up to date: build every table, audit them all, then publish one release."""

from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from functools import partial

from medallion_assets.contract.compatibility import is_major_bump
from medallion_assets.contract.days import Day, day_text, in_order, parse_day
from medallion_assets.contract.model_tables import ModelTable, Product
from medallion_assets.contract.spec import NOT_WAITING
from medallion_assets.lake import gold_database, publication, refs, releases
from medallion_assets.lake.evolution import RebuildNeededError
from medallion_assets.lake.lake import Lake
from medallion_assets.lake.ledger_table import Entry
from medallion_assets.lake.table import Table
from medallion_assets.layers import tasks
from medallion_assets.layers.audit import Audit
from medallion_assets.layers.declared_checks import State, checks_are_due, run_declared_checks
from medallion_assets.layers.derived import output
from medallion_assets.layers.derived.build import Build, tables_read
from medallion_assets.layers.gold.holds import Held, hold_back
from medallion_assets.layers.gold.outdated import outdated_inputs
from medallion_assets.layers.outcome import Outcome
from medallion_assets.layers.release_guard import refuse_breaking_changes, refuse_moved_tables
from medallion_assets.layers.waiting import wait
from medallion_assets.layers.workspace import Workspace
from medallion_resources.errors import MedallionError

RESTATEMENT = "restatement"
MayRestate = Callable[[str, Day], bool]


def product_lock(product: Product) -> str:
    return f"product.{product.name}"


def sync_product(
    workspace: Workspace,
    product: Product,
    rebuild: Mapping[str, Collection[Day]] | None = None,
    may_restate: MayRestate = lambda table, day: False,
) -> Outcome:
    """`rebuild` names days of tables to build again though their input has not changed.

    `may_restate` says which certified days may change, which only a replay allows.
    """
    lake = workspace.lake
    with lake.lock(product_lock(product)), ExitStack() as stack:
        if not lake.overlay:  # a replay sees to this itself, since a rollback returns to an earlier promise
            refuse_breaking_changes(lake, product, releases.latest(lake).get(product.name))
            refuse_moved_tables(lake, product)
            for model in product.tables:
                if is_lost_while_certified(lake, product, lake.table(model.spec)):
                    raise MedallionError(
                        f"{model.name} is lost, and it had certified days, which only a replay may build again. "
                        f"Restore it, or use `medallion replay start {model.name}`."
                    )
        tables = {
            model.name: stack.enter_context(lake.writing(model.spec, anew=starts_anew(lake, product, model)))
            for model in product.tables
        }
        outcome = _ProductRun(workspace, product, tables, rebuild or {}, may_restate).complete()
    if not lake.overlay:
        refresh_gold_database(workspace)
    return outcome


def refresh_gold_database(workspace: Workspace) -> None:
    names = [product.name for product in workspace.project.products]
    gold_database.bring_up_to_date(workspace.lake, names, workspace.connect_duckdb)


def certification_of(lake: Lake, product: Product, table: Table) -> releases.Certification | None:
    """None for a table that is new to the product, since nobody has signed off any row of it. One may come back."""
    name, certification = table.spec.name, releases.certifications(lake).get(product.name)
    if certification is None or name in releases.latest(lake)[product.name].tables:
        return certification
    earlier = [each.tables.get(name) for each in releases.history(lake) if each.product == product.name]
    return certification if any(each and each.uuid == table.uuid for each in earlier) else None


def is_lost_while_certified(lake: Lake, product: Product, table: Table) -> bool:
    return bool(table.spec.partition and not table.snapshot and certification_of(lake, product, table))


def starts_anew(lake: Lake, product: Product, model: ModelTable) -> bool:
    """A new major version may change anything, as Gold is only derived; but certified days change by replay alone."""
    try:
        _ = lake.table(model.spec).pending_evolution
    except RebuildNeededError:
        previous = releases.latest(lake).get(product.name)
        is_certified = product.name in releases.certifications(lake)
        if is_certified or (previous and not is_major_bump(previous.version, product.contract.version)):
            raise
        return True
    return False


class _ProductRun:
    """Models and checks see every table as if nothing were held back. Certified days are put back only to publish."""

    def __init__(
        self,
        workspace: Workspace,
        product: Product,
        tables: dict[str, Table],
        rebuild: Mapping[str, Collection[Day]],
        may_restate: MayRestate,
    ) -> None:
        self.workspace, self.lake, self.product = workspace, workspace.lake, product
        self.tables, self.rebuild, self.may_restate = tables, rebuild, may_restate
        self.previous = releases.latest(self.lake).get(product.name)
        self.reads = {model.name: tables_read(workspace.project, model) for model in product.tables}
        # One state of each input serves every model and check, however the input moves on meanwhile.
        read = {name for names in self.reads.values() for name in names} | tables.keys()
        self.states = {name: State(tables.get(name) or workspace.table(name)) for name in read}
        self._align_checked_tables()
        self.audits = {name: Audit(self.lake, table.spec) for name, table in tables.items()}
        self.builds: dict[str, Build] = {}
        self.changed: dict[str, set[Day]] = {}
        self.as_held: dict[str, State] = {}
        self.held_days: dict[str, tuple[set[Day], set[Day]]] = {}  # all of a table's, and the certified ones among them
        self.moved = False  # held days are built again in every run, which alone is worth no release
        self.entries: list[Entry] = []
        self.outcome = Outcome([])

    def complete(self) -> Outcome:
        waits = self._wait_for_outdated_rows()
        if not waits and any(map(self._has_work, self.product.tables)):
            self._build_and_audit()
        blocked = any(audit.blocked for audit in self.audits.values())
        if not blocked:
            self._publish({name: self._to_publish(build) for name, build in self.builds.items()})
        self.outcome.tables = [
            self.audits[name].close(table, self.changed.get(name, ()), complete=not blocked)
            for name, table in self.tables.items()
        ]
        return self.outcome

    def _wait_for_outdated_rows(self) -> bool:
        for model in self.product.tables:
            inputs = [self.states[name].table for name in sorted(set(model.short_names.values()))]
            self.audits[model.name].ran(NOT_WAITING.name)
            for doubt in outdated_inputs(self.workspace, inputs):
                wait(self.audits[model.name], doubt)
        return any(audit.blocked for audit in self.audits.values())

    def _align_checked_tables(self) -> None:
        """A check that sets Gold against the Silver behind an input sees that Silver as the input has read it."""
        inputs = {name for model in self.product.tables for name in model.short_names.values()}
        for name in sorted(inputs - self.tables.keys()):
            for above, mark in self.states[name].progress.inputs.items():
                state = self.states.get(above)
                is_ahead = (
                    state and above not in inputs and state.mark.uuid == mark.uuid and state.mark.version > mark.version
                )
                if state and is_ahead and name in self.workspace.project.models:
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
                build = self.builds[name] = Build(self.lake, model, self.tables[name], self.states, audit)
                build.refuse_below_horizon(self.rebuild.get(name, ()))
                build.run({*self.rebuild.get(name, ()), *map(parse_day, build.before.held)})
                self.states[name] = State(self.tables[name], (build.view, build.progress), bool(build.before.held))
            if audit.blocked or name not in self.builds:
                failed.add(name)
        for model in self.product.tables:
            name, audit = model.name, self.audits[model.name]
            if failed.isdisjoint(seen := {name, *self.reads[name]}):
                if self.builds[name].changed_days:
                    released = self.previous.tables.get(name) if self.previous else None
                    output.check_row_count(audit, model, self.states[name].view.rows, released.rows if released else 0)
                states = {each: self.states[each] for each in seen}
                run_declared_checks(audit, model.contract, states, model.short_names, self.rebuild.get(name, ()))

    def _to_publish(self, build: Build) -> State:
        name, before = build.model.name, build.before
        certification = certification_of(self.lake, self.product, build.table) if build.changed_days else None

        def may_change(day: Day) -> bool:
            return not (certification and certification.covers(day)) or self.may_restate(name, day)

        certified = {day for day in build.changed_days if not may_change(day)}
        allowed: set[Day] = set()
        if self.product.contract.late_data == "allow" and before.model == build.model.recipe.digest:
            allowed = certified - set(map(parse_day, before.held_for_code))
        if allowed:
            detail = {
                "days": list(map(day_text, in_order(allowed))),
                "release": releases.next_id(self.product, self.previous),
            }
            self.entries.append(Entry(kind=RESTATEMENT, subject=name, detail=detail))
        waiting = certified - allowed
        changed = {*build.changed_days, *map(parse_day, before.held)}
        held = short = self._without_rows_that_wait(build, waiting, may_change)
        if waiting:
            kept = tasks.one(self.lake, hold_back, build.table, short.view, changed, waiting)
            held = Held(kept.view, kept.days | short.days)
        progress = build.progress.model_copy()
        progress.days = progress.days | dict.fromkeys(map(day_text, short.days), progress.version)
        self.as_held[name], self.held_days[name] = State(build.table, (held.view, progress)), (held.days, waiting)
        progress.held = list(map(day_text, in_order(held.days)))
        same_model = before.model == progress.model
        progress.held_for_code = [day for day in progress.held if not same_model or day in before.held_for_code]
        self.changed[name] = (build.changed_days | short.days) - waiting
        if not self.changed[name]:
            progress.changed_at = before.changed_at
        if waiting:
            days = ", ".join(map(day_text, in_order(waiting)[:5])) + (
                f" and {len(waiting) - 5} more" if len(waiting) > 5 else ""
            )
            self.outcome.notes.append(
                f"{name} holds a pending restatement of certified days ({days}). "
                f"To review it: medallion replay start {name} --pending"
            )
        outside = [each for each in progress.inputs if each not in self.tables]
        moved = (
            self.changed[name]
            or (progress.held, progress.model, progress.rules) != (before.held, before.model, before.rules)
            or any(progress.inputs[each] != before.inputs.get(each) for each in outside)
            or build.table.pending_evolution
        )
        self.moved |= bool(moved)
        same = progress == before and not build.table.pending_evolution
        return State(build.table, None if same else (held.view, progress))

    def _without_rows_that_wait(self, build: Build, waiting: set[Day], may_change: Callable[[Day], bool]) -> Held:
        """An input holds a row back from the day that it moved to, so a sum of that day must not count it either.

        Only where each day's rows stem from that day alone, and so can be put beside those of days built otherwise.
        """
        model, spec, days = build.model, build.model.spec, set[Day]()
        is_daily = set(spec.partition_columns) <= set(spec.key) and not any(
            read.lookback or read.lookahead for read in model.day_inputs.values()
        )
        for read in model.day_inputs.values() if is_daily else ():
            held, left = self.held_days.get(read.table, (set(), set()))
            # A sum that is newer than the move may not have the day that the row left.
            if (gave_up := waiting.intersection(spec.own_days(left))) and build.table.view.on_days(gave_up).files:
                days |= set(filter(may_change, spec.own_days(held - left)))
        again = partial(Build, self.lake, model, build.table, self.states | self.as_held)
        if not days or (files := again(Audit(self.lake, spec)).files_of(days)) is None:
            return Held(build.view, set())
        return Held(build.view.without(build.view.on_days(days)).plus(files.files), days)

    def _publish(self, states: Mapping[str, State]) -> None:
        previous, product = self.previous, self.product
        same_contract = previous and (previous.version, set(previous.tables)) == (
            product.contract.version,
            set(self.tables),
        )
        if same_contract and not self.moved:
            return
        candidates = {name: state.candidate for name, state in states.items() if state.candidate and self.moved}
        pending = publication.new_pending_tag()
        tags = () if self.lake.overlay else (pending, f"{refs.RELEASE}{releases.next_id(product, previous)}")
        for name, (view, progress) in candidates.items():
            self.tables[name] = self.tables[name].commit(view, progress, tags=tags)
        if self.lake.overlay:
            self.lake.overlay.entries.extend(self.entries)
            return
        release = releases.describe(product, previous, self.tables)
        publication.publish(self.lake, pending, list(candidates), [release.entry, *self.entries])
        self.outcome.release = release.id
