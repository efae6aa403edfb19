"""Erasing people from the whole lake. A request waits in the lake until a search finds no trace, so a rerun ends it."""

import datetime as dt
import hashlib
import secrets
from collections.abc import Mapping, Sequence

import polars as pl

from medallion_assets.lake import ledger
from medallion_assets.lake.lake import Lake
from medallion_assets.layers.bronze.rename_files import rename_files
from medallion_assets.layers.gold.database import refresh_gold_database
from medallion_assets.layers.silver.pending import pending_batches
from medallion_assets.layers.steps import steps_of
from medallion_assets.layers.suppression import handovers, owners, subjects
from medallion_assets.layers.suppression.handovers import Note, open_notes
from medallion_assets.layers.suppression.screen import Screen
from medallion_assets.operations.erase import requests
from medallion_assets.operations.erase.bronze import trim_kept_files
from medallion_assets.operations.erase.faults import is_passing
from medallion_assets.operations.erase.identify import spellings
from medallion_assets.operations.erase.ownership import in_clear
from medallion_assets.operations.erase.plan import Plan, plan_erasure
from medallion_assets.operations.erase.purge import let_go, purge
from medallion_assets.operations.erase.requests import Receipt, Request
from medallion_assets.operations.erase.search import search_lake
from medallion_assets.operations.erase.switch import Switch
from medallion_assets.operations.preflight import preflight
from medallion_assets.operations.recover.catalog import require_current
from medallion_assets.operations.replay import decide, store
from medallion_assets.operations.replay.scope import Scope
from medallion_assets.runtime import token_keys
from medallion_assets.runtime.workspace import Workspace
from medallion_resources.errors import MedallionError
from medallion_resources.iceberg import LAYER_FOLDERS
from medallion_resources.token_key import TokenKey

__all__ = ["Plan", "Receipt", "finish_erasures", "has_work", "late_rows_mark", "preview", "request_erasure"]
# One erasure at a time; then no replay is being started; then none is being decided.
_LOCKS = ("erasure", "replay-start", decide.LOCK)
_SHOWN_FILES = 5
_LATE_ROW, _LIST = "late row", "the suppression list"  # the kind of such a request, and who asks


def preview(workspace: Workspace, kind: str, ids: Sequence[str]) -> Plan:
    """Writes nothing."""
    preflight(workspace)
    return plan_erasure(workspace, kind, ids, token_keys.checked_key(workspace) or TokenKey(secrets.token_hex()))


def request_erasure(workspace: Workspace, kind: str, ids: Sequence[str], actor: str) -> Request:
    """Leaves it for `finish_erasures`."""
    spellings(workspace.project, kind, ids)
    now = dt.datetime.now(dt.UTC)
    request = Request(id=store.new_id(), kind=kind, ids=sorted(set(ids)), by=decide.named(actor), requested_at=now)
    _require_own(workspace)
    requests.save(workspace.lake, request)
    return request


def has_work(lake: Lake, *, only_late_rows: bool = False) -> bool:
    return bool(_waiting(lake, only_late_rows) or open_notes(lake.store))


def late_rows_mark(workspace: Workspace) -> str | None:
    """Changes when there is more to do about late rows. None while there is nothing, or Silver has yet to read it."""
    lake, notes = workspace.lake, open_notes(workspace.lake.store)
    unread = _unread_by_silver(workspace, notes)
    ready = {note.file for note in notes if note not in unread}
    # The same note is written again if a row changes hands again.
    work = sorted(f"{file.name} {file.modified}" for file in lake.store.list(handovers.FOLDER) if file.name in ready)
    work += [request.id for request in _waiting(lake, only_late_rows=True)]
    return hashlib.sha256("\n".join(work).encode()).hexdigest() if work else None


def finish_erasures(workspace: Workspace, *, only_late_rows: bool = False) -> list[Receipt]:
    """Carry out every waiting request, in one pass for each kind of subject.

    Late rows are those that were stored before the row that they refer to turned out to be an erased person's.
    """
    lake = workspace.lake
    if not has_work(lake, only_late_rows=only_late_rows):
        return []
    _require_own(workspace)
    preflight(workspace)
    done, problems = [], []
    with lake.lock(*_LOCKS, *(source.bronze.name for source in workspace.project.sources)):
        _settle_handovers(workspace)
        waiting = _waiting(lake, only_late_rows)
        for kind in dict.fromkeys(request.kind for request in waiting):
            try:
                done.append(_finish(workspace, [request for request in waiting if request.kind == kind]))
            except MedallionError as error:
                problems.append(error)
    if problems:
        raise problems[0]
    return done


def _waiting(lake: Lake, only_late_rows: bool) -> list[Request]:
    return [request for request in requests.waiting(lake) if request.kind == _LATE_ROW or not only_late_rows]


def _settle_handovers(workspace: Workspace) -> None:
    """Settle whose the rows are that ingestion has noted, and ask to erase what already refers to a person's.

    The caller keeps out Bronze's writers. The notes go last, so this can be repeated.
    """
    lake, notes = workspace.lake, open_notes(workspace.lake.store)
    if _unread_by_silver(workspace, notes):
        _catch_up(workspace)
    unread = _unread_by_silver(workspace, notes)
    notes = [note for note in notes if note not in unread]
    listed = subjects.suppressed(lake, workspace.project.paths.token_key)
    if listed and notes:
        found = handovers.ownership(workspace, listed, notes)
        if _is_referred_to(workspace, found.theirs, listed.token_key):
            values = {kind: sorted(each) for kind, each in found.theirs.items()}
            now = dt.datetime.now(dt.UTC)
            late = Request(id=store.new_id(), kind=_LATE_ROW, ids=[], by=_LIST, requested_at=now, values=values)
            requests.save(lake, late)
        # Not after the new one is written, since a step that is running may be about to read the present one.
        subjects.delete_earlier_lists(lake)
        if entry := subjects.written_list(lake, found.people):
            ledger.record_all(lake, [entry])
    lake.store.delete([note.file for note in notes])


def _finish(workspace: Workspace, waiting: list[Request]) -> Receipt:
    lake, kind, project = workspace.lake, waiting[0].kind, workspace.project
    key, stuck = token_keys.key_for_writing(workspace), _catch_up(workspace)
    with lake.lock(*Scope.below(project, project.tables).locks):
        for source in project.sources:
            rename_files(workspace, source)
        ids = sorted({each for request in waiting for each in request.ids})
        plan = plan_erasure(workspace, kind, ids, key, [request.values for request in waiting])
        switch, receipt = Switch(plan, stuck), _receipt(workspace, waiting, plan)
        tables = sorted({*switch.build(), *(name for request in waiting for name in request.tables)})
        since = min(filter(None, [plan.since, *(request.since for request in waiting)]), default=None)
        values = {name: sorted(each) for name, each in plan.values.items()}
        requests.save(lake, waiting[0].model_copy(update={"values": values, "since": since, "tables": tables}))
        receipt.tables, receipt.blocked = tables, sorted(stuck & {model.name for model in plan.scope.models})
        switch.publish(receipt)

        refresh_gold_database(workspace, purge=True)
        purge(workspace, tables, since, receipt)
        _search(plan, kind, receipt)
        receipt.finished_at = dt.datetime.now(dt.UTC)
        ledger.record_all(lake, [receipt.entry])
        # The first goes last, as it has what the others would need.
        for request in reversed(waiting):
            lake.store.delete([request.file])
    return receipt


def _catch_up(workspace: Workspace) -> set[str]:
    """Take in what Bronze has, so that all later changes are the erasure's. Returns the tables that cannot follow."""
    stuck: set[str] = set()
    for step in steps_of(workspace.project):
        try:
            blocked = step.tables[0].layer != "bronze" and bool(stuck & step.upstream or step.run(workspace).blocked)
        except MedallionError as error:
            if is_passing(error):
                raise
            blocked = True
        stuck.update(spec.name for spec in step.tables if blocked)
    return stuck


def _receipt(workspace: Workspace, waiting: list[Request], plan: Plan) -> Receipt:
    """It goes on from that of an attempt that was cut short."""
    first = waiting[0]
    earlier = [each for each in requests.receipts(workspace.lake) if first.id in each.requests]
    receipt = Receipt(requests={}, kind=first.kind, subjects=0, requested_at=first.requested_at)
    if earlier:
        receipt = earlier[-1]
    receipt.requests |= {request.id: request.by for request in waiting}
    receipt.subjects = max(receipt.subjects, len({each for request in waiting for each in request.ids}))
    receipt.shared_identifiers = max(receipt.shared_identifiers, plan.shared)
    if not first.values:  # else an earlier attempt may have removed their rows
        receipt.unknown_ids = len(plan.unknown)
    receipt.unreachable = list(dict.fromkeys([*receipt.unreachable, *plan.unreachable]))
    receipt.finished_at = None
    return receipt


def _search(plan: Plan, kind: str, receipt: Receipt) -> None:
    workspace = plan.workspace
    found, files = search_lake(workspace, kind, plan.people), workspace.lake.store
    suspects = {*found.hits, *found.names}
    if trimmed := sum(trim_kept_files(workspace.lake, source, suspects) for source in workspace.project.sources):
        receipt.kept_files += trimmed
        found = search_lake(workspace, kind, plan.people)
    # A name is a namesake's only if a table or a table's input has it too.
    sources = (*LAYER_FOLDERS, "reference/", "code/")
    stray = set() if any(name.startswith(sources) for name in found.names) else found.names
    hits = found.hits | dict.fromkeys(stray, "a name or another personal value")
    let_go(workspace, hits, receipt)
    if left := [f"{files.address(name)} has {what}" for name, what in sorted(hits.items()) if files.exists(name)]:
        if len(left) > _SHOWN_FILES:
            left[_SHOWN_FILES:] = [f"and {len(left) - _SHOWN_FILES:,} more files"]
        traces = "".join(f"  {line}\n" for line in left)
        raise MedallionError(
            f"The marked columns no longer hold the {kind}, but the search still finds a trace:\n{traces}"
            "Mark that column with `subject`, take the value out of the model or mapping table and replay, "
            "or delete the file if no table needs it. The request waits; `medallion erase` goes on with it."
        )
    receipt.files_searched, receipt.bytes_searched = found.files, found.bytes
    receipt.namesakes = sorted({"/".join(name.split("/")[:3]) for name in found.names - stray})


def _require_own(workspace: Workspace) -> None:
    require_current(workspace.lake.warehouse, workspace.project.tables)
    for name in workspace.project.tables:
        workspace.lake.load(name)  # refuses another lake's table


def _unread_by_silver(workspace: Workspace, notes: Sequence[Note]) -> list[Note]:
    lake, behind = workspace.lake, set()
    for source in workspace.project.sources:
        is_noted = any(note.table == source.name for note in notes)
        if is_noted and pending_batches(lake.table(source.current), lake.table(source.bronze)).items:
            behind.add(source.name)
    return [note for note in notes if note.table in behind]


def _is_referred_to(workspace: Workspace, theirs: Mapping[str, set[str]], key: TokenKey) -> bool:
    """Mostly nothing is, and then no erasure has to read the lake."""
    lake, people = workspace.lake, in_clear(theirs, key)
    for source in workspace.project.sources:
        marks = [mark for mark in subjects.marks(source.contract) if mark[1] in people.values]
        for name, kind in marks:
            applied = lake.table(source.history or source.current).view
            if applied.matching(owners.typed(source, name, theirs[kind])).select(pl.len()).collect().item():
                return True
        screen = Screen(source, people)
        if marks and any(screen.changes(records).height for records in owners.unapplied_records(lake, source)):
            return True
    return False
