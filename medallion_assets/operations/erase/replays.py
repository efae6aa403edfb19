"""Replays and an erasure: open ones end, approved ones can still be rolled back, and no evidence shows the person."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from medallion_assets.contract.source_tables import Source
from medallion_assets.lake import refs
from medallion_assets.lake.change import Branch
from medallion_assets.lake.lake import Lake
from medallion_assets.lake.ledger_table import Entry
from medallion_assets.lake.removal import purge_hidden_values
from medallion_assets.layers.silver.erasure import follow_bronze
from medallion_assets.operations.erase.faults import is_passing
from medallion_assets.operations.erase.plan import Plan
from medallion_assets.operations.replay import store
from medallion_assets.operations.replay.decide import decided, drop_branches
from medallion_assets.operations.replay.model import Replay
from medallion_assets.operations.replay.report import write_report
from medallion_assets.operations.replay.store import EXPIRED, States
from medallion_assets.runtime.workspace import Workspace
from medallion_resources.errors import MedallionError

BRANCH = "erasure-of-earlier"


def decisions(plan: Plan, erased: Workspace, actor: str | None) -> Iterator[Entry]:
    """The entries that go with the switch. `erased` has the rewritten Bronze."""
    for replay in plan.open_replays:
        yield store.entry_of(decided(replay, "expired", actor), actor)
    for replay in store.all_replays(plan.workspace.lake):
        if replay.status == "approved" and replay.tables.keys() & plan.scope.names:
            yield Entry(kind=store.EARLIER_STATES, subject=replay.id, detail=_earlier_states(plan, erased, replay))


def _earlier_states(plan: Plan, erased: Workspace, replay: Replay) -> States:
    """What a rollback starts from. Silver's is rewritten, and the tables below will be built again from it."""
    lake, project = plan.workspace.lake, plan.workspace.project
    old = store.earlier_states(lake, replay)
    states = dict(old)
    for name in plan.scope.names & old.keys() & project.models.keys():
        # Only the old rows could undo a replay of Gold itself, as Gold pins no code.
        states[name] = EXPIRED if name == replay.table and not project.models[name].is_enriched else None
    for source in plan.sources:
        if source.name in old:
            silver = {spec.name: old[spec.name] for spec in source.silver_tables if spec.name in old}
            states |= _without_person(plan, erased, source, silver)
    for name, snapshot_id in states.items():
        if snapshot_id and snapshot_id not in (EXPIRED, old.get(name)):
            lake.set_refs(name, refs.tag(f"{refs.SUPERSEDED}{replay.id}-{snapshot_id}", snapshot_id))
    return states


def _without_person(plan: Plan, erased: Workspace, source: Source, old: States) -> States:
    lake, expired = plan.workspace.lake, {name: EXPIRED if each else None for name, each in old.items()}
    if any(each and plan.workspace.table(name).at(each) is None for name, each in old.items()):
        return expired
    branch = Branch(lake, BRANCH, old, frozen={source.bronze.name: erased.lake.table(source.bronze)})
    branch.open(old)
    then = replace(plan.workspace, lake=branch.lake)
    # The old rows may not fit today's contract, and then that state is given up.
    try:
        if not follow_bronze(then, source, plan.touched[source.name], plan.people).blocked:
            purge_hidden_values(branch.lake, source.current)
            return {name: then.table(name).snapshot_id for name in old}
    except MedallionError as error:
        if is_passing(error):
            raise
    return expired


def clear(lake: Lake, tables: Collection[str]) -> None:
    """Drop the branches of ended replays, and take the rows and keys out of what was written for review."""
    for replay in store.all_replays(lake):
        if not replay.is_open:
            drop_branches(lake, replay)
    for replay_id in {file.name.split("/")[1] for file in lake.store.list("replays")}:
        try:
            dossier = store.find(lake, replay_id)
        except MedallionError:
            continue  # the search reads what is left of it
        if dossier.replay.is_open or dossier.manifest.by_table.keys().isdisjoint(tables):
            continue
        lake.store.delete([store.name_of(replay_id, "keys.parquet")])
        dossier.manifest.keys = []
        lake.store.write(store.name_of(replay_id, "manifest.json"), dossier.manifest.model_dump_json(indent=1))
        if evidence := dossier.evidence:
            for table in evidence.tables:
                table.samples = []
            if evidence.comparison:
                evidence.comparison.samples = []
            for check in evidence.checks:
                check.details = []
            lake.store.write(store.name_of(replay_id, "evidence.json"), evidence.model_dump_json(indent=1))
            write_report(dossier)
