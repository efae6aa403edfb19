"""Which tables are known to have no work, told without loading them.

A step that succeeds and has nothing to note leaves a receipt for each of its tables: a digest of all that it went by.
A table is skipped only while that digest is the same. So a receipt that is lost or out of date costs a run of its step,
and hides nothing. What a step reads is stamped before it runs, and what it writes afterwards.
"""

import contextlib
import functools
import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from pydantic import BaseModel, ValidationError

import medallion_resources
from medallion_assets.lake import audit_log
from medallion_assets.lake.audit_log import Finding
from medallion_assets.lake.ledger_table import LEDGER, LedgerProgress
from medallion_assets.layers.steps import Step
from medallion_assets.runtime import token_keys
from medallion_assets.runtime.outcome import Outcome
from medallion_assets.runtime.workspace import Workspace
from medallion_resources.errors import MedallionError
from medallion_resources.lake_format import GOLD_DATABASE, GOLD_OUTDATED

_FILE = "state/receipts.json"


class _Receipt(BaseModel):
    own: str  # the table, its contract and what it reads outside the lake
    around: str  # the tables that it reads, and what its checks found
    decisions: str = ""  # in the ledger
    has_warnings: bool = False
    remarks: list[str] | None = None  # what a run says of the table each time, if that has been worked out


class _Stored(BaseModel):
    project: str = ""
    gold_database: str = ""
    tables: dict[str, _Receipt] = {}


class Receipts:
    """One look at a lake, and then the record of a run's steps."""

    def __init__(self, workspace: Workspace, steps: Sequence[Step]) -> None:
        """`steps` are all of the project's."""
        self._workspace, self._store = workspace, workspace.lake.store
        self._step_of = {spec.name: step for step in steps for spec in step.tables}
        self._definitions = {name: _digest(step.definition_of(name)) for name, step in self._step_of.items()}
        self._outside: dict[str, str | None] = {}
        self._commits: dict[str, object] = {}
        self._renewed: set[str] = set()
        self._before, self._now = _Stored(), _Stored(project=self._project_stamp())
        self.settled: set[str] = set()  # the tables that have no work, unless one above them has
        # A run says what is wrong with the lake.
        with contextlib.suppress(MedallionError, OSError):
            self._look()

    def due(self, steps: Sequence[Step]) -> set[str]:
        """Of these steps' tables, those that may have work, and all below them."""
        due: set[str] = set()
        for step in steps:
            for spec in step.tables:
                if spec.name not in self.settled or not due.isdisjoint(step.needed_by(spec.name)):
                    due |= step.written_with(spec.name)
        return due

    def warnings(self, tables: Iterable[str]) -> dict[str, list[Finding]]:
        """Those that stand from earlier runs."""
        warned = [name for name in tables if name in self.settled and self._before.tables[name].has_warnings]
        return {name: audit_log.read(self._workspace.lake, name).findings for name in warned}

    def remarks(self) -> dict[str, list[str]]:
        """Of the tables for which they are known."""
        return {name: each.remarks for name, each in self._now.tables.items() if each.remarks is not None}

    def keep_remarks(self, remarks: Mapping[str, list[str]]) -> None:
        for name in remarks.keys() & self._now.tables.keys():
            self._now.tables[name].remarks = remarks[name]

    def finished(self, step: Step, result: Outcome | MedallionError) -> None:
        """Call as soon as a step has ended."""
        for name in step.written:
            self._now.tables.pop(name, None)
        with contextlib.suppress(MedallionError, OSError):
            self._commits |= self._commit_stamps(step.written)
            if isinstance(result, Outcome) and not (result.blocked or result.refused or result.notes):
                self._renew(step, result)

    def save(self) -> None:
        with contextlib.suppress(MedallionError, OSError):
            if self._renewed:
                decisions = self._decisions()
                for name in self._renewed & self._now.tables.keys():
                    self._now.tables[name].decisions = decisions[name]
            if self._now != self._before and self._workspace.lake.warehouse.exists:
                self._store.write(_FILE, self._now.model_dump_json(exclude_defaults=True))

    def _look(self) -> None:
        self._outside = {name: step.outside_stamp(self._workspace, name) for name, step in self._step_of.items()}
        self._commits = self._commit_stamps(self._step_of)
        with contextlib.suppress(ValidationError):
            self._before = _Stored.model_validate_json(self._store.read(_FILE) or "{}")
        if self._before.project != self._now.project:
            return
        logs = {file.name: file for file in self._store.list(self._workspace.lake.state_folder)}
        decisions, gold_database = self._decisions(), self._gold_database_stamp()
        has_gold_database = bool(gold_database) and gold_database == self._before.gold_database
        self._now.gold_database = self._before.gold_database
        for name, receipt in self._before.tables.items():
            if name not in self._step_of or self._outside[name] is None:
                continue
            if name in self._workspace.project.product_of and not has_gold_database:
                continue
            log = logs.get(audit_log.file_name(self._workspace.lake, name))
            present = self._own_stamp(name), self._stamp_around(name, log), decisions[name]
            if present == (receipt.own, receipt.around, receipt.decisions):
                self._now.tables[name] = receipt.model_copy()
        self.settled = set(self._now.tables)

    def _renew(self, step: Step, outcome: Outcome) -> None:
        lake = self._workspace.lake
        for name in step.written:
            # A folder that was away for the step may come back just as it was at the look.
            if self._outside.get(name) is None or outcome.outside_stamp not in (None, self._outside[name]):
                continue
            # Stamped before it is read, in case another writer has failed since.
            file = self._store.stat(audit_log.file_name(lake, name))
            log = audit_log.read(lake, name)
            if log.is_stopped:
                continue
            receipt = _Receipt(own=self._own_stamp(name), around=self._stamp_around(name, file))
            receipt.has_warnings = bool(log.findings)
            if name in self.settled and self._before.tables[name].own == receipt.own:
                receipt.remarks = self._before.tables[name].remarks
            self._now.tables[name] = receipt
            self._renewed.add(name)
        if step.tables[0].name in self._workspace.project.product_of:
            self._now.gold_database = self._gold_database_stamp()

    def _own_stamp(self, name: str) -> str:
        kept = self._step_of[name].kept_stamp(self._workspace, name)
        return _digest([self._definitions[name], self._outside[name], self._commits.get(name), kept])

    def _stamp_around(self, name: str, log: object) -> str:
        read = sorted(self._step_of[name].needed_by(name))
        return _digest([log, [(self._definitions[each], self._commits.get(each)) for each in read]])

    def _commit_stamps(self, names: Collection[str]) -> dict[str, object]:
        """Each changes with any commit to its table, and when a file of its metadata is lost."""
        lake, stamps = self._workspace.lake, dict[str, object].fromkeys(names)
        if lake.warehouse.lists_at_once:
            locations = lake.warehouse.metadata_locations()
        else:
            locations = {name: stored.metadata_location for name in names if (stored := lake.load(name))}
        for name in locations.keys() & stamps.keys():
            file = self._store.name_of(locations[name])
            stamps[name] = locations[name], file and self._store.stamp_with_siblings(file)
        return stamps

    def _decisions(self) -> dict[str, str]:
        """For each table, a digest of the ledger's last entries on it, on its inputs and on its product."""
        project, by_subject = self._workspace.project, defaultdict(list)
        for entries in self._workspace.lake.table(LEDGER).progress_as(LedgerProgress).latest.values():
            for subject, entry in entries.items():
                by_subject[subject].append(entry.sequence)
        digests = {}
        for name, step in self._step_of.items():
            subjects = [token_keys.SUBJECT, name, *sorted(step.reads[name])]
            if product := project.product_of.get(name):
                subjects.append(product.name)
            digests[name] = _digest([sorted(by_subject[subject]) for subject in subjects])
        return digests

    def _gold_database_stamp(self) -> str:
        """Empty if there is no such file, or it is known to be behind."""
        file = self._store.stat(GOLD_DATABASE)
        if file is None or self._store.exists(GOLD_OUTDATED):
            return ""
        return _digest([file, self._store.stat(f"{GOLD_DATABASE}.wal")])

    def _project_stamp(self) -> str:
        project = self._workspace.project
        products = [product.name for product in project.products]
        return _digest([_engine_stamp(), self._store.location, project.settings.model_dump_json(), products])


@functools.cache
def _engine_stamp() -> str:
    """Another version may have work that this one had not, such as a migration."""
    stamps = []
    for package in (Path(__file__).parents[1], *map(Path, medallion_resources.__path__)):
        # An image that is built reproducibly gives all its files one time.
        stamps += [(found.st_mtime_ns, found.st_size) for found in map(Path.stat, package.rglob("*.py"))]
    return _digest(sorted(stamps))


def _digest(parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]
