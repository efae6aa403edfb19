"""Keeping a lake small and quick: compaction, retention, and deleting what nothing refers to."""

import contextlib
import datetime as dt
import re
from collections.abc import Callable, Iterator

import polars as pl

from medallion_assets.lake.ledger_table import LEDGER
from medallion_assets.layers.bronze.rename_files import rename_files
from medallion_assets.layers.enriched.history import snapshot_files_in_use
from medallion_assets.layers.gold.database import refresh_gold_database
from medallion_assets.operations.maintain.report import Report
from medallion_assets.operations.maintain.tables import Maintenance
from medallion_assets.operations.recover.catalog import require_current
from medallion_assets.operations.replay import store as replays
from medallion_assets.operations.replay.decide import ABANDONED_AFTER, LOCK, drop_branches, expire_abandoned
from medallion_assets.runtime.workspace import Workspace
from medallion_resources.errors import MedallionError, UnreachableError
from medallion_resources.store import LocalStore, StoredFile

__all__ = ["GRACE", "Report", "maintain"]
GRACE = dt.timedelta(hours=1)
_STALE = dt.timedelta(days=1)
_DRAFT = re.compile(r"\..+\.([0-9a-f]{32}|draft)")
_FOR_APPROVAL = ("records.parquet", "keys.parquet")


def maintain(
    workspace: Workspace,
    *,
    dry_run: bool = False,
    grace: dt.timedelta = GRACE,
    now: dt.datetime | None = None,
    keep_recent_deletes: bool = False,
) -> Report:
    """`grace` is how long a reader may go on with a snapshot that has been replaced."""
    lake, project = workspace.lake, workspace.project
    work = Maintenance(workspace, now or dt.datetime.now(dt.UTC), grace, dry_run, keep_recent_deletes)
    require_current(lake.warehouse, project.tables)
    known = lake.warehouse.metadata_locations() if lake.warehouse.exists else {}
    # The ledger goes last, since the others may write to it.
    specs = [spec for spec in (*project.tables.values(), LEDGER) if spec.name in known]
    if not known:
        return work.report
    for spec in specs:
        if lake.store.name_of(known[spec.name]) is None:
            lake.load(spec.name)  # refuses another lake's table
    for name in sorted(known.keys() - {spec.name for spec in specs}):
        work.report.notes.append(f"{name} has no contract, so it is left as it is.")

    with _noting_problems(work.report, "A replay"):
        _end_replays(work)
    for source in () if dry_run else project.sources:
        with _noting_problems(work.report, source.name), lake.lock(source.bronze.name, source.name):
            if rename_files(workspace, source):
                work.report.notes.append(
                    f"{source.bronze.name} had file names that gave an address away. "
                    "They are keyed now, and the snapshots with the old ones are gone."
                )
    for spec in specs:
        with _noting_problems(work.report, spec.name):
            work.of_table(spec)
    if not dry_run:
        with _noting_problems(work.report, "Gold"):
            refresh_gold_database(workspace, purge=True)
    for sweep in (_sweep_references, _sweep_replays, _sweep_drafts, _sweep_scratch):
        with _noting_problems(work.report, "A file beside the tables"):
            sweep(work)
    return work.report


@contextlib.contextmanager
def _noting_problems(report: Report, name: str) -> Iterator[None]:
    """One table's trouble must not let all others grow. A full disk least of all."""
    try:
        yield
    except UnreachableError:
        raise
    except MedallionError as error:
        report.problems.append(str(error))
    except (OSError, pl.exceptions.PolarsError) as error:
        # The reader's own message may quote a row.
        cause = error if isinstance(error, OSError) else type(error).__name__
        report.problems.append(
            f"{name} could not be read or written ({cause}). Nothing is lost; fix that and run again."
        )


def _end_replays(work: Maintenance) -> None:
    """Those that nobody has decided on, and the branches that a killed decision left."""
    lake = work.lake
    if work.dry_run or not replays.all_replays(lake):
        return
    for replay_id in expire_abandoned(lake, work.now):
        work.report.notes.append(f"Nobody decided on the replay {replay_id}, so it has expired.")
    with lake.lock(LOCK):
        ended = [replay for replay in replays.all_replays(lake) if not replay.is_open]
        tables = filter(None, map(lake.load, {name for replay in ended for name in replay.tables}))
        left = {name for stored in tables for name in stored.metadata.refs}
        for replay in ended:
            if left & {replay.branch, replay.promotion_branch}:
                drop_branches(lake, replay)


def _sweep_replays(work: Maintenance) -> None:
    """Manifests, evidence and reports stay, as the record of a decision. A plan that was never built is none."""
    files = list(work.lake.store.list("replays"))
    status = {replay.id: replay.status for replay in replays.all_replays(work.lake)}

    def is_garbage(file: StoredFile) -> bool:
        replay, _, name = file.name.removeprefix("replays/").partition("/")
        if replay not in status:
            return bool(name) and work.now - file.modified > ABANDONED_AFTER
        return status[replay] in ("failed", "rejected", "expired") and name in _FOR_APPROVAL

    _delete(work, "replays/", files, is_garbage)


def _sweep_references(work: Maintenance) -> None:
    lake, models = work.lake, work.workspace.project.enriched
    if not (files := list(lake.store.list("reference"))):
        return
    # A snapshot is stored before it is pinned.
    with lake.lock(LOCK, *(model.name for model in models)):
        open_replays = replays.open_replays(lake)
        pinned = snapshot_files_in_use(lake, models, [replay.model_dump_json() for replay in open_replays])
        can_tell = lake.table(LEDGER).exists and not any(replay.status == "building" for replay in open_replays)
        _delete(work, "reference/", files, lambda file: can_tell and file.name not in pinned)


def _sweep_drafts(work: Maintenance) -> None:
    """Of files that are written aside and then renamed."""

    def is_garbage(file: StoredFile) -> bool:
        return bool(_DRAFT.fullmatch(file.name.rpartition("/")[2])) and work.now - file.modified > _STALE

    for folder in ("code", "state"):
        _delete(work, f"{folder}/", list(work.lake.store.list(folder)), is_garbage)


def _sweep_scratch(work: Maintenance) -> None:
    """A step's folder is free when its lock is. Nothing tells that of another, but its replay's end or its age."""
    lake, local = work.lake, LocalStore(work.lake.folder)
    sources = {source.name for source in work.workspace.project.sources}
    ended = tuple(f"{replay.branch}." for replay in replays.all_replays(lake) if replay.status != "building")
    found, deleted = [], []
    # A cluster's workers share theirs through the store.
    for store in [local] if lake.store == local else [local, lake.store]:
        for name in sorted({file.name.split("/")[1] for file in store.list("scratch") if file.name.count("/") > 1}):
            with lake.lock(name) if name in sources else contextlib.nullcontext():
                found += (files := list(store.list(f"scratch/{name}")))
                if name in sources or name.startswith(ended) or all(work.now - f.modified > _STALE for f in files):
                    deleted += files
                    if files and not work.dry_run:
                        store.clear(f"scratch/{name}")
    if found:
        work.report.of("scratch/").found(found)
        work.report.of("scratch/").swept(found, deleted, ())


def _delete(work: Maintenance, label: str, files: list[StoredFile], is_garbage: Callable[[StoredFile], bool]) -> None:
    if not files:
        return
    garbage, change = list(filter(is_garbage, files)), work.report.of(label)
    if not work.dry_run:
        work.lake.store.delete(file.name for file in garbage)
    change.found(files)
    change.swept(files, garbage, ())
