"""Approving a replay, and rolling one back. Either switches every table at one ledger commit."""

from collections.abc import Collection

import polars as pl

from medallion_assets.contract.days import Day
from medallion_assets.lake import audit_log, ledger, refs, releases
from medallion_assets.lake.lake import Lake
from medallion_assets.lake.ledger_table import Entry
from medallion_assets.lake.releases import MayRestate
from medallion_assets.lake.standing_warnings import copy_warnings, kept_as
from medallion_assets.layers.enriched.history import unpin
from medallion_assets.layers.gold.database import refresh_gold_database
from medallion_assets.layers.gold.held_days import keep_certified_days
from medallion_assets.layers.gold.release_guard import refuse_breaking_changes
from medallion_assets.operations.preflight import check_code
from medallion_assets.operations.replay import store
from medallion_assets.operations.replay.bounds import Bounds
from medallion_assets.operations.replay.candidate import Candidate
from medallion_assets.operations.replay.decide import decided, deciding, drop_branches, named
from medallion_assets.operations.replay.model import Impact, Manifest, Replay, TableStates
from medallion_assets.operations.replay.plan import open_in_order
from medallion_assets.operations.replay.report import write_report
from medallion_assets.operations.replay.scope import Scope
from medallion_assets.operations.replay.store import Dossier, earlier_states
from medallion_assets.runtime import token_keys
from medallion_assets.runtime.workspace import Workspace
from medallion_resources.errors import ContractError, MedallionError


def approve_replay(workspace: Workspace, replay_id: str, actor: str) -> Dossier:
    """Repeating it finishes an approval that was cut short."""
    lake, actor = workspace.lake, named(actor)
    with deciding(lake, replay_id) as dossier:
        replay, manifest = dossier.replay, _as_reviewed(dossier)
        if replay.status != "approved":
            scope = Scope.below(workspace.project, replay.tables)
            _refuse_unless_as_reviewed(lake, dossier, scope)
            _keep_promises(lake, scope)
            rivals = _promoted_since(lake, replay, replay.started_after)
            for rival in rivals:
                if overlap := _overlap(manifest, _as_reviewed(store.find(lake, rival.id))):
                    raise MedallionError(
                        f"Replay {rival.id} has changed the same days of {overlap} since {replay.id} was started. "
                        "Reject this one, and start it again if it is still needed."
                    )
            proposals = [Entry(**each) for each in replay.proposals]
            candidate = Candidate(workspace, scope, replay.promotion_branch, proposals)
            # Bronze goes on. The tables above it wait for a moment, so that a busy one cannot outrun the switch.
            with lake.lock(*scope.locks):
                if rivals:
                    # The reviewed branch lacks their work, so the same records go through the same code on top of it.
                    candidate.start_from({name: table.snapshot_id for name, table in open_in_order(workspace).items()})
                    records = dossier.read("records.parquet")
                    candidate.recompute(manifest, pl.read_parquet(records) if records else None)
                else:
                    reviewed = {name: states.candidate for name, states in replay.tables.items()}
                    candidate.start_from(reviewed, warnings_of=replay.branch)
                    # Production may have certified more days since the review.
                    for product in scope.products:
                        keep_certified_days(lake, candidate.branch.lake, product, manifest.restates)
                copy_warnings(lake, kept_as(lake, replay.before_branch), scope.names)
                _switch(candidate, decided(replay, "approved", actor), manifest.restates)
        return _finish(workspace, replay)


def roll_back_replay(workspace: Workspace, replay_id: str, actor: str) -> Dossier:
    """Back to the tables as they were before the approval, with all that has arrived since applied to them."""
    lake, actor = workspace.lake, named(actor)
    with deciding(lake, replay_id) as dossier:
        replay, manifest = dossier.replay, _as_reviewed(dossier)
        if replay.status not in ("approved", "rolled back"):
            raise MedallionError(f"Replay {replay.id} is {replay.status}, and only an approved one can be rolled back.")
        if replay.status == "approved":
            check_code(workspace)
            approved_at = ledger.latest(lake, store.KIND)[replay.id].sequence
            if later := [each for each in _promoted_since(lake, replay, approved_at) if each.status == "approved"]:
                raise MedallionError(
                    f"Replay {later[-1].id} was approved on top of {replay.id}. Roll that one back first."
                )
            scope = Scope.below(workspace.project, replay.tables)
            _keep_promises(lake, scope, replay.old_releases)
            candidate = Candidate(workspace, scope, replay.promotion_branch, _undoing(replay))
            if replay.old_token_key:
                token_keys.checked_key(candidate.workspace)
            with lake.lock(*scope.locks):
                may_restate = _prepare_rollback(candidate, replay, manifest)
                _switch(candidate, decided(replay, "rolled back", actor), may_restate)
        lake.store.clear(kept_as(lake, replay.before_branch).state_folder)
        return _finish(workspace, replay)


def _as_reviewed(dossier: Dossier) -> Manifest:
    """Where bounds might have reached any day of a Gold table, the evidence says which they did."""
    manifest = dossier.manifest.model_copy(deep=True)
    if dossier.evidence and manifest.bounds != Bounds():
        for diff in dossier.evidence.tables:
            impact = manifest.by_table[diff.table]
            if impact.layer == "gold" and impact.asked is None:
                impact.asked = diff.changed_days
    return manifest


def _refuse_unless_as_reviewed(lake: Lake, dossier: Dossier, scope: Scope) -> None:
    replay, again = dossier.replay, "Start the replay again, and review that."
    if replay.status == "blocked" and dossier.evidence:
        raise MedallionError(
            f"Replay {replay.id} cannot be approved: {'; '.join(dossier.evidence.obstacles)}. Fix that. {again}"
        )
    if replay.status != "ready":
        raise MedallionError(f"Replay {replay.id} is {replay.status}, so it has no candidate to approve. {again}")
    if scope.fingerprint != dossier.manifest.fingerprint:
        raise MedallionError(
            f"The contracts, the code or the token key have changed since replay {replay.id} was built. {again}"
        )
    if store.seal(lake, replay) != replay.seal:
        raise MedallionError(f"The candidate or the evidence of replay {replay.id} is not what was reviewed. {again}")


def _promoted_since(lake: Lake, replay: Replay, sequence: int) -> list[Replay]:
    """The other replays that have switched one of its tables since that ledger entry."""
    entries = sorted(ledger.latest(lake, store.KIND).values(), key=lambda entry: entry.sequence)
    others = [Replay(**entry.detail) for entry in entries if entry.sequence > sequence and entry.subject != replay.id]
    switched = [each for each in others if each.status in ("approved", "rolled back")]
    return [each for each in switched if each.tables.keys() & replay.tables.keys()]


def _overlap(one: Manifest, other: Manifest) -> str | None:
    def meet(mine: Impact, theirs: Impact) -> bool:
        # A table with no days that only follows from others is simply built again.
        chosen = mine.table in (one.table, other.table) or (mine.partitioned and mine.layer in ("enriched", "gold"))
        if mine.anew or theirs.anew:
            return True
        if not chosen or [] in (mine.asked, theirs.asked):
            return False
        return mine.asked is None or theirs.asked is None or not set(mine.asked).isdisjoint(theirs.asked)

    shared = ((impact, other.by_table[impact.table]) for impact in one.tables if impact.table in other.by_table)
    rebuilt = next((impact.table for impact in one.tables if impact.anew), None)
    return next((mine.table for mine, theirs in shared if meet(mine, theirs)), rebuilt)


def _keep_promises(lake: Lake, scope: Scope, earlier: Collection[str] = ()) -> None:
    """Each product's contract must keep what its last release promised, or else one of the `earlier` ones."""
    fallback = {release.product: release for release in releases.history(lake) if release.id in earlier}
    for product in scope.products:
        try:
            refuse_breaking_changes(lake, product)
        except ContractError:
            refuse_breaking_changes(lake, product, fallback.get(product.name))


def _undoing(replay: Replay) -> list[Entry]:
    entries = unpin(replay.id, (Entry(**each) for each in replay.proposals))
    if replay.old_token_key:
        detail = replay.old_token_key | {"replay": replay.id}
        entries.append(Entry(kind=token_keys.KIND, subject=token_keys.SUBJECT, detail=detail))
    return entries


def _prepare_rollback(candidate: Candidate, replay: Replay, manifest: Manifest) -> MayRestate:
    """Put the earlier states on the branch. Returns which certified days may change as they catch up."""
    lake = candidate.production.lake
    # An erasure may have taken a table's old rows. Only the replay's own certified days may change then.
    erased = {name for name, old in earlier_states(lake, replay).items() if not old and replay.tables[name].old}
    anew = _start_from_before(candidate, replay) - erased

    def is_replayed(table: str, day: Day) -> bool:
        return table in anew or manifest.restates(table, day)

    def may_restate(table: str, day: Day) -> bool:
        # A day that was certified before the approval goes back to just those rows. One that was still open must first
        # take in what has come since.
        then = replay.certified.get(candidate.scope.project.product_of[table].name)
        is_restored = then and then.covers(day) and table not in anew | erased
        return is_replayed(table, day) and not is_restored

    for product in candidate.scope.products:
        keep_certified_days(lake, candidate.branch.lake, product, is_replayed)
    return may_restate


def _start_from_before(candidate: Candidate, replay: Replay) -> set[str]:
    """Returns the tables that have no earlier state, and so start from nothing."""
    before, earlier = {}, earlier_states(candidate.production.lake, replay)
    for spec in candidate.scope.specs:
        table, states = candidate.production.table(spec.name), replay.tables.get(spec.name, TableStates())
        # A model's table that was added or made again since follows from its inputs.
        is_same = states.uuid == table.uuid or spec.name not in candidate.production.project.models
        old = earlier.get(spec.name) if is_same else None
        if old and (then := table.at(old)) is None:
            raise MedallionError(
                f"What {spec.name} was before replay {replay.id} has expired, or went with an erasure. "
                "Replay it with the old code instead."
            )
        if old and then:
            if then.rebuild_needed:
                raise MedallionError(
                    f"The old rows of {spec.name} do not fit its contract: {then.rebuild_needed.change}. "
                    "Put the old contract back first."
                )
            before[spec.name] = old
    anew = candidate.scope.names - before.keys()
    candidate.start_from(before, anew, warnings_of=replay.before_branch)
    return anew


def _switch(candidate: Candidate, replay: Replay, may_restate: MayRestate) -> None:
    lake, scope = candidate.production.lake, candidate.scope
    candidate.catch_up(may_restate)
    for outcome in candidate.outcomes:
        for name, finding in outcome.blocking:
            raise MedallionError(
                f"With what has arrived since, {name} fails its check {finding.check}: {finding.message}. "
                "Production is unchanged. Fix that, and try again."
            )
    tables = {name: candidate.workspace.table(name) for name in scope.names}
    previous = releases.latest(lake)
    reissued = [releases.describe(product, previous.get(product.name), tables) for product in scope.products]
    for release in reissued:
        release.replay = replay.id
    replay.releases = [release.id for release in reissued]
    replay.old_releases = [previous[product.name].id for product in scope.products if product.name in previous]
    replay.certified = releases.certifications(lake)
    for name, table in tables.items():
        states = replay.tables.setdefault(name, TableStates())
        states.uuid, states.new = table.uuid, table.snapshot_id
        states.old = candidate.production.table(name).snapshot_id
    superseded = f"{refs.SUPERSEDED}{replay.id}-{replay.status.split()[0]}"
    candidate.branch.publish(reissued, [store.entry_of(replay, replay.decided_by)], replay.decided_by, superseded)
    for name in tables:
        audit_log.write(lake, name, audit_log.read(candidate.workspace.lake, name))


def _finish(workspace: Workspace, replay: Replay) -> Dossier:
    drop_branches(workspace.lake, replay)
    refresh_gold_database(workspace)
    return write_report(store.find(workspace.lake, replay.id))
