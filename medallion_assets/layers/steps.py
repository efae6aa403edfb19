"""The units of work, and whether each is due. The UI, sensors and every command run these."""

import datetime as dt
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from pathlib import Path

import duckdb
import polars as pl

from medallion_assets.contract.days import Day
from medallion_assets.contract.model_tables import ModelTable
from medallion_assets.contract.project import Project
from medallion_assets.contract.spec import TableSpec
from medallion_assets.contract.table import Schedule
from medallion_assets.lake import audit_log, catalog_checks, ledger
from medallion_assets.lake.releases import MayRestate, restates_nothing
from medallion_assets.lake.table import Table
from medallion_assets.layers import resets
from medallion_assets.layers.bronze.feeds import feeds_of, stamp_of
from medallion_assets.layers.bronze.pending import BronzeBacklog, FeedWatch
from medallion_assets.layers.bronze.sync import sync_bronze
from medallion_assets.layers.derived.build import is_outdated, pending_inputs, tables_read
from medallion_assets.layers.derived.review import live_model
from medallion_assets.layers.derived.trial import check_split_columns
from medallion_assets.layers.enriched.references import ReferenceFiles, has_new_files
from medallion_assets.layers.enriched.sync import sync_enriched
from medallion_assets.layers.gold import database, release_guard
from medallion_assets.layers.gold.sync import product_lock, sync_product
from medallion_assets.layers.silver.pending import is_behind_its_contract, pending_batches
from medallion_assets.layers.silver.split_store import SplitStore
from medallion_assets.layers.silver.sync import sync_silver
from medallion_assets.runtime.blame import blamed_table
from medallion_assets.runtime.declared_checks import checks_are_due
from medallion_assets.runtime.outcome import Outcome
from medallion_assets.runtime.pending import Pending
from medallion_assets.runtime.waiting import CONFIRMATION
from medallion_assets.runtime.workspace import Workspace
from medallion_resources.errors import MedallionError

Rebuild = Mapping[str, Collection[Day]]  # by table: days to build again though their input has not changed


class Backlog:
    """One look at what waits in a lake. Each table is loaded once, and no data file or landing file is opened."""

    def __init__(self, workspace: Workspace, now: dt.datetime | None = None, feeds: FeedWatch | None = None) -> None:
        self.workspace, self.project = workspace, workspace.project
        self.now = now or dt.datetime.now(dt.UTC)
        self.feeds = BronzeBacklog(workspace, self.now, feeds or FeedWatch(with_time=True))
        self._tables: dict[str, Table] = {}
        self._pending: dict[str, Pending] = {}

    def table(self, name: str) -> Table:
        if name not in self._tables:
            self._tables[name] = self.workspace.table(name)
        return self._tables[name]

    def pending(self, name: str) -> Pending:
        """What waits directly above a table."""
        if name not in self._pending:
            self._pending[name] = step_of(self.project, name).pending(self, name)
        return self._pending[name]


class Step(ABC):
    """Brings some tables up to date together. Making one reads nothing."""

    project: Project
    tables: tuple[TableSpec, ...]
    path: Path  # of its contract
    schedule: Schedule | None  # None if it runs on arrival

    @property
    def name(self) -> str:
        return self.tables[0].name.replace(".", "__")

    @property
    def lock(self) -> str:
        """The one that the writers of its tables hold."""
        return self.tables[0].name

    @property
    def written(self) -> set[str]:
        return {spec.name for spec in self.tables}

    @property
    @abstractmethod
    def reads(self) -> dict[str, set[str]]:
        """For each of its tables, those that it lies below."""

    @property
    def read_by_checks(self) -> set[str]:
        """Of other steps' tables."""
        return set()

    def needed_by(self, table: str) -> set[str]:
        """The tables whose changes may be work for this one of its own."""
        return self.reads[table] | self.read_by_checks

    def written_with(self, table: str) -> set[str]:
        """Those of its tables that have work whenever this one has."""
        return self.written

    @property
    def upstream(self) -> set[str]:
        return set().union(*self.reads.values()) - self.written

    @property
    def definition(self) -> str:
        """A digest that changes with any edit to its contract or code."""
        parts = [self.definition_of(spec.name) for spec in self.tables]
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]

    @abstractmethod
    def definition_of(self, table: str) -> list[object]:
        """The contract and code of one of its tables."""

    def outside_stamp(self, workspace: Workspace, table: str) -> str | None:
        """Differs whenever what that table reads outside the lake does. None if only a run can tell."""
        return ""

    def kept_stamp(self, workspace: Workspace, table: str) -> str:
        """Of the copies of that which the lake keeps beside the table."""
        return ""

    @abstractmethod
    def pending(self, backlog: Backlog, table: str) -> Pending: ...

    def reasons_to_run(self, backlog: Backlog) -> list[str]:
        """It is due while there are any. A reason reads the same for as long as its cause is the same."""
        lake, checked, reasons = backlog.workspace.lake, sorted(self.read_by_checks), list[str]()
        for spec in self.tables:
            log = audit_log.read(lake, spec.name)
            reasons += backlog.pending(spec.name).items
            if log.is_stopped:
                reasons.append("stopped")
            if any(finding.reason for finding in log.findings):
                # A confirmation or a reset is new input for a table that waits.
                decisions = [ledger.latest(lake, CONFIRMATION).get(spec.name)]
                if source := self.project.source_of.get(spec.name):
                    decisions.append(ledger.latest(lake, resets.KIND).get(source.bronze.name))
                reasons += [f"decision {entry.sequence}" for entry in decisions if entry]
            for name in checked:
                mark = backlog.table(name).mark
                if log.is_stopped or log.seen.get(name, mark) != mark:
                    reasons.append(f"{name} {mark.uuid} {mark.version}")
        return list(dict.fromkeys([*reasons, *self._own_reasons(backlog)]))

    def check_fit(self, workspace: Workspace) -> None:
        """Raises if its contract does not go with what the lake holds."""
        for table in map(workspace.lake.table, self.tables):
            if table.exists:
                catalog_checks.require_latest(workspace.lake.warehouse, table.stored)
            if table.rebuild_needed:
                raise table.rebuild_needed

    def check_before_run(self) -> None:
        """Raises for a fault that is to stop only this step, and not the whole project."""
        return

    def run(self, workspace: Workspace, rebuild: Rebuild | None = None) -> Outcome:
        """As `sync`, and a failure is noted for `status`."""
        try:
            self.check_before_run()
            return self.sync(workspace, rebuild or {})
        except MedallionError as error:
            self.note_error(workspace, error)
            raise
        except (OSError, duckdb.IOException) as error:
            name, cause = self._table_at_fault(error), str(error).partition("\n")[0]
            message = f"{name} could not be read or written: {cause}. Nothing is lost; fix that and run again."
            self.note_error(workspace, error, message)
            raise MedallionError(message) from error

    def note_error(self, workspace: Workspace, error: Exception, message: str | None = None) -> None:
        """Under the table at fault, in place of the step's last error, which may have been another table's."""
        at_fault = self._table_at_fault(error)
        audit_log.note_error(workspace.lake, at_fault, message or str(error))
        for name in self.written - {at_fault}:
            audit_log.note_error(workspace.lake, name, None)

    def _table_at_fault(self, error: Exception) -> str:
        name = blamed_table(error)
        return name if name and name in self.written else self.tables[0].name

    @abstractmethod
    def sync(self, workspace: Workspace, rebuild: Rebuild, may_restate: MayRestate = restates_nothing) -> Outcome: ...

    def _own_reasons(self, backlog: Backlog) -> list[str]:
        """Beside new input and failed checks."""
        return []


class _SourceStep(Step):
    def __init__(self, project: Project, table: str) -> None:
        self.project, self.source = project, project.source_of[table]
        self.path = self.source.path

    def definition_of(self, table: str) -> list[object]:
        return self._definition

    @cached_property
    def _definition(self) -> list[object]:
        source = self.source
        split = source.split.record() if source.split else None
        return [source.contract.model_dump_json(), split, source.mappings, source.avro_schema]


class BronzeStep(_SourceStep):
    def __init__(self, project: Project, table: str) -> None:
        super().__init__(project, table)
        self.tables, self.schedule = (self.source.bronze,), self.source.contract.schedule

    @property
    def reads(self) -> dict[str, set[str]]:
        return {self.source.bronze.name: set()}

    def outside_stamp(self, workspace: Workspace, table: str) -> str | None:
        return stamp_of(feeds_of(workspace, self.source))

    def pending(self, backlog: Backlog, table: str) -> Pending:
        return backlog.feeds.pending(self.source, backlog.table(table))

    def sync(self, workspace: Workspace, rebuild: Rebuild, may_restate: MayRestate = restates_nothing) -> Outcome:
        return sync_bronze(workspace, self.source)


class SilverStep(_SourceStep):
    """It follows whatever Bronze takes in. History and quarantine go with their current table."""

    def __init__(self, project: Project, table: str) -> None:
        super().__init__(project, table)
        self.tables, self.schedule = self.source.silver_tables, None

    @property
    def reads(self) -> dict[str, set[str]]:
        return {spec.name: {self.source.bronze.name} for spec in self.tables}

    @cached_property
    def read_by_checks(self) -> set[str]:
        return self.project.tables_read_by_checks(self.source.contract) - self.written

    def pending(self, backlog: Backlog, table: str) -> Pending:
        if table != self.source.name:
            return backlog.pending(self.source.name)
        return pending_batches(backlog.table(table), backlog.table(self.source.bronze.name))

    def sync(self, workspace: Workspace, rebuild: Rebuild, may_restate: MayRestate = restates_nothing) -> Outcome:
        return sync_silver(workspace, self.source, rebuild.get(self.source.name, ()))

    def replay(
        self, workspace: Workspace, records: pl.DataFrame | None, through_batch: int | None, split: SplitStore | None
    ) -> Outcome:
        """On a branch: split these records again; or, with none, take in the batches up to that one."""
        return sync_silver(workspace, self.source, redo=records, through_batch=through_batch, already_split=split)

    def _own_reasons(self, backlog: Backlog) -> list[str]:
        current, log = backlog.table(self.source.name), audit_log.read(backlog.workspace.lake, self.source.name)
        reasons = []
        if current.snapshot and not log.is_stopped and checks_are_due(log, self.source.contract, {}):
            reasons.append("checks")
        if is_behind_its_contract(self.source, current):
            reasons.append("contract")
        return reasons


class ModelStep(Step):
    def __init__(self, project: Project, models: tuple[ModelTable, ...]) -> None:
        self.project, self.models = project, models
        self.tables = tuple(model.spec for model in models)
        self.path, self.schedule = models[0].path, models[0].owned.schedule

    @property
    def read_by_checks(self) -> set[str]:
        read = [self.project.tables_read_by_checks(model.contract) for model in self.models]
        return set().union(*read) - self.written

    def pending(self, backlog: Backlog, table: str) -> Pending:
        return pending_inputs(self.project.models[table], backlog.table)

    def needed_by(self, table: str) -> set[str]:
        return tables_read(self.project, self.project.models[table]) - {table}

    def written_with(self, table: str) -> set[str]:
        return {table}

    def definition_of(self, table: str) -> list[object]:
        model = self.project.models[table]
        codes = [code.record() for code in (model.code, *model.readers.values())]
        return [model.contract.model_dump_json(), codes, sorted(model.copied_tokens)]

    def _own_reasons(self, backlog: Backlog) -> list[str]:
        workspace, reasons = backlog.workspace, []
        for model in self.models:
            inputs = list(model.short_names.values())
            awaits_first_input = inputs and not any(backlog.table(name).snapshot for name in (model.name, *inputs))
            if not awaits_first_input and model_is_stale(workspace, model):
                # With the stamps, a fixed reference file counts as new input.
                stamps = [ReferenceFiles(workspace.lake, model, name).stamp for name in model.sources]
                reasons.append(f"model {model.name} {stamps}")
        return reasons


class EnrichedStep(ModelStep):
    def __init__(self, project: Project, table: str) -> None:
        self.model = project.models[table]
        super().__init__(project, (self.model,))

    @cached_property
    def reads(self) -> dict[str, set[str]]:
        return {self.model.name: tables_read(self.project, self.model) & self.project.source_of.keys()}

    def outside_stamp(self, workspace: Workspace, table: str) -> str | None:
        return repr([ReferenceFiles(workspace.lake, self.model, name).stamp for name in self.model.sources])

    def kept_stamp(self, workspace: Workspace, table: str) -> str:
        return repr([ReferenceFiles(workspace.lake, self.model, name).noted() for name in self.model.sources])

    def sync(self, workspace: Workspace, rebuild: Rebuild, may_restate: MayRestate = restates_nothing) -> Outcome:
        return sync_enriched(workspace, self.model, rebuild.get(self.model.name, ()))


class ProductStep(ModelStep):
    """All of a data product's tables, which are released together."""

    def __init__(self, project: Project, table: str) -> None:
        self.product = project.product_of[table]
        super().__init__(project, self.product.tables)

    @property
    def name(self) -> str:
        return f"release__{self.product.name.replace('-', '_')}"

    @property
    def lock(self) -> str:
        return product_lock(self.product)

    @cached_property
    def reads(self) -> dict[str, set[str]]:
        written = self.written
        return {
            model.name: {*model.short_names.values(), *(tables_read(self.project, model) - written)}
            for model in self.models
        }

    def definition_of(self, table: str) -> list[object]:
        return [*super().definition_of(table), self._promise]

    @cached_property
    def _promise(self) -> str:
        """A digest of what the product says of all its tables."""
        parts = [self.product.contract.model_dump_json(exclude={"tables"}), sorted(self.written)]
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def check_fit(self, workspace: Workspace) -> None:
        release_guard.check_fit(workspace.lake, self.product)

    def check_before_run(self) -> None:
        check_split_columns(self.project, self.product)

    def sync(self, workspace: Workspace, rebuild: Rebuild, may_restate: MayRestate = restates_nothing) -> Outcome:
        return sync_product(workspace, self.product, rebuild, may_restate)

    def _own_reasons(self, backlog: Backlog) -> list[str]:
        reasons = super()._own_reasons(backlog)
        if database.lacks_release(backlog.workspace.lake, self.tables[0].name):
            reasons.append("gold database")
        return reasons


def model_is_stale(workspace: Workspace, model: ModelTable) -> bool:
    """Whether its code, rules, checks or reference files have changed since it was built. No data file is opened."""
    lake, model = workspace.lake, live_model(workspace, model).model
    table = lake.table(model.spec)
    if is_outdated(lake, model, table):
        return True
    return checks_are_due(audit_log.read(lake, model.name), model.contract, {}) or has_new_files(lake, model, table)


# By the layer of a table that it writes.
_KINDS: dict[str, Callable[[Project, str], Step]] = {
    "bronze": BronzeStep,
    "silver": SilverStep,
    "quarantine": SilverStep,
    "enriched": EnrichedStep,
    "gold": ProductStep,
}


def step_of(project: Project, table: str) -> Step:
    return _KINDS[project.tables[table].layer](project, table)


def steps_of(project: Project) -> list[Step]:
    """Each after those that it lies below."""
    steps, written = [], set[str]()
    for name in project.tables:
        if name not in written:
            steps.append(step_of(project, name))
            written |= steps[-1].written
    return steps
