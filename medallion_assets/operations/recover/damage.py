"""Which tables cannot be read as they are. It opens metadata and no data file, and writes nothing."""

import zlib
from typing import NamedTuple

from pyiceberg.exceptions import ValidationError

from medallion_assets.contract.spec import TableSpec
from medallion_assets.lake import releases
from medallion_assets.lake.deletes import stored_files
from medallion_assets.lake.ledger_table import LEDGER
from medallion_assets.lake.progress import FILE_KEY, Progress, format_of, read_part, summary_of
from medallion_assets.lake.read_only import ReadOnlyLake
from medallion_assets.lake.table import Table
from medallion_assets.layers.bronze.progress import BronzeProgress
from medallion_assets.layers.silver.progress import SilverProgress
from medallion_assets.runtime.workspace import Workspace
from medallion_resources.errors import DamagedMetadataError, DeniedError, MedallionError, UnreachableError
from medallion_resources.lake_format import refuse_newer_format
from medallion_resources.store import Store

_UNREADABLE = (FileNotFoundError, EOFError, ValueError, StopIteration, ValidationError, zlib.error)


class Damage(NamedTuple):
    why: str  # continues a sentence that starts with the table's name
    is_unreadable: bool = False


def find_damage(workspace: Workspace) -> dict[str, Damage]:
    found = _look(workspace)
    # A run may be halfway, and maintenance may have deleted what a table needed a moment ago.
    return {table: damage for table, damage in _look(workspace).items() if table in found} if found else {}


def _look(workspace: Workspace) -> dict[str, Damage]:
    lake = ReadOnlyLake(workspace.lake.warehouse)
    project, damage, tables = workspace.project, dict[str, Damage](), dict[str, Table]()
    for spec in (LEDGER, *project.tables.values()):
        if isinstance(found := _open(lake, spec), Damage):
            damage[spec.name] = found
        else:
            tables[spec.name] = found
    lost: dict[str, str] = {}
    for source in project.sources:
        if source.name in tables:
            lost |= _lost_by_silver(tables, source.current, source.bronze)
    for release in releases.latest(lake).values() if LEDGER.name in tables else ():
        lost |= {name: "is lost" for name in release.tables if name in tables and not tables[name].snapshot}
    return damage | {name: Damage(why) for name, why in lost.items()}


def _open(lake: ReadOnlyLake, spec: TableSpec) -> Table | Damage:
    try:
        table = lake.as_stored(spec)
    except (DamagedMetadataError, *_UNREADABLE):
        return Damage("has a metadata file that is gone or cannot be read", is_unreadable=True)
    refuse_newer_format(format_of(table.snapshot), spec.name)
    try:
        for part in table.progress().part_files or ():
            if read_part(part, table.stored) is None:
                return Damage(f"has lost {part}, which says what it has taken in")
        why = _missing_files(lake.store, table)
    except _UNREADABLE:
        why = "has a manifest that is gone or cannot be read"
    except (UnreachableError, DeniedError):
        raise
    except MedallionError:
        if file := summary_of(table.snapshot).get(FILE_KEY):
            return Damage(f"has lost {file}, which says what it has taken in")
        return Damage("does not say what it has taken in, so another tool must have written it")
    return Damage(why, is_unreadable=True) if why else table


def _missing_files(store: Store, table: Table) -> str | None:
    if not table.view.files:
        return None
    # In a copy, the table's location is the original's and its files' paths are not.
    files = [each for file in table.view.files for each in stored_files(file)]
    names = {store.name_of(file.file_path) or file.file_path: file.file_size_in_bytes for file in files}
    sizes = {file.name: file.size for file in store.list("/".join(table.stored.location().split("/")[-3:]))}
    wrong = sorted(
        name for name, size in names.items() if (sizes[name] != size if name in sizes else not store.exists(name))
    )
    return f"has {len(wrong):,} of {len(names):,} data files gone or cut, such as {wrong[0]}" if wrong else None


def _lost_by_silver(tables: dict[str, Table], current: TableSpec, bronze: TableSpec) -> dict[str, str]:
    """The tables that Silver was built with, and that are no longer those."""
    progress = tables[current.name].progress_as(SilverProgress)
    lost = {name: "is lost" for name in progress.lost_among(tables) if name in tables}
    mark = progress.inputs.get(bronze.name)
    if mark and bronze.name in tables and mark.batch > tables[bronze.name].progress_as(BronzeProgress).batch:
        lost.setdefault(bronze.name, f"has lost batches that {current.name} has read")
    if not tables[current.name].snapshot:
        marks = (table.progress_as(Progress).inputs.get(current.name) for table in tables.values())
        if any(mark and mark.version for mark in marks):
            lost[current.name] = "is lost"
    return lost
