"""Whether Dagster's record is behind the lake, told without importing Dagster or loading a table.

A table's stamp sums up all that Dagster shows of it. The last ones reported are kept beside Dagster's history, and so
are deleted with it.
"""

import contextlib
import datetime as dt
import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from medallion_assets.contract.project import Project
from medallion_assets.lake import audit_log
from medallion_assets.lake.lake import Lake
from medallion_assets.layers.steps import Step

Stamps = dict[str, str]  # by table


def metadata_files(lake: Lake, tables: Iterable[str]) -> dict[str, str]:
    """Every commit gives a table a new one."""
    if lake.warehouse.lists_at_once:
        return lake.warehouse.metadata_locations()
    return {name: stored.metadata_location for name in tables if (stored := lake.load(name))}


def stamps_of(lake: Lake, project: Project, steps: Iterable[Step], files: Mapping[str, str]) -> Stamps:
    stamps, days = {}, (dt.datetime.now(dt.UTC).date(), project.settings.first_day)
    for step in steps:
        logs = {spec.name: audit_log.read(lake, spec.name) for spec in step.tables if spec.checks}
        errors = [log.error for log in logs.values() if log.error]
        for spec in step.tables:
            checks, log = [check.name for check in spec.checks], logs.get(spec.name)
            found = log and (log.findings, log.definition)
            parts = (days, files.get(spec.name), checks, found, errors, list(spec.zones))
            stamps[spec.name] = hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
    return stamps


def present_stamps(lake: Lake, project: Project, steps: Iterable[Step]) -> Stamps:
    return stamps_of(lake, project, steps, metadata_files(lake, project.tables))


def behind(present: Stamps, reported: Stamps) -> set[str]:
    return {name for name, stamp in present.items() if reported.get(name) != stamp}


def last_reported(home: Path) -> Stamps:
    try:
        return dict(json.loads(_file(home).read_bytes()))
    except (OSError, TypeError, ValueError):
        return {}


def note_reported(home: Path, stamps: Stamps) -> None:
    # Not synced or locked: a note that is lost or cut short only costs another look.
    with contextlib.suppress(OSError):
        _file(home).parent.mkdir(parents=True, exist_ok=True)
        _file(home).write_text(json.dumps(last_reported(home) | stamps), encoding="utf-8")


def _file(home: Path) -> Path:
    return home / "history" / "reported.json"
