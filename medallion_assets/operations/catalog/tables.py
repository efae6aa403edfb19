"""What the catalogue says of each Gold table: as its latest release has it, or else as its contract does."""

import datetime as dt
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from medallion_assets.contract.model_tables import ModelTable, Product
from medallion_assets.contract.product import Consumer
from medallion_assets.contract.spec import StoredColumn, TableSpec
from medallion_assets.lake import audit_log, releases
from medallion_assets.lake.releases import Certification, Release
from medallion_assets.lake.table import Table
from medallion_assets.layers.derived.progress import ModelProgress
from medallion_assets.operations.catalog import health
from medallion_assets.operations.catalog.chart import Chart, chart_of
from medallion_assets.operations.catalog.health import CheckResult, Verdict
from medallion_assets.operations.catalog.sample_query import sample_query
from medallion_assets.operations.status import TableStatus
from medallion_assets.runtime.words import counted
from medallion_assets.runtime.workspace import Workspace

_NAMED_TABLES = 3


@dataclass(frozen=True)
class CertifiedDays:
    region: str | None
    span: tuple[dt.date, dt.date] | None


@dataclass(frozen=True)
class GoldTable:
    name: str
    description: str | None
    owner: str
    version: str
    release: Release | None
    rows: int | None
    spec: TableSpec  # its columns, key and partition
    state: Verdict
    notices: list[Verdict]
    freshness: Verdict
    certified: list[CertifiedDays]
    late_data_may_change_certified_days: bool
    checks: list[CheckResult]
    chart: Chart | None
    consumers: dict[str, Consumer]
    read_by: list[str]
    query: str


class ProductReader:
    def __init__(
        self,
        workspace: Workspace,
        product: Product,
        statuses: Mapping[str, TableStatus],
        release: Release | None,
        certification: Certification | None,
    ) -> None:
        self.project, self.lake = workspace.project, workspace.lake
        self.product, self.statuses = product, statuses
        self.release, self.certification = release, certification
        # A product is released whole, so whatever stops one of its tables stops them all.
        self.stops = self._troubles(self.project.tables_above(model.name for model in product.tables), "bad")

    def table(self, model: ModelTable, today: dt.date) -> GoldTable:
        name, contract, status = model.name, self.product.contract, self.statuses[model.name]
        release = self.release if self.release and name in self.release.published else None
        stored = releases.open_table(self.lake, release, name) if release else None
        if stored is None:
            release = None
        spec = _as_released(model.spec, stored) if stored else model.spec
        freshness = health.freshness_of(status, is_stopped=bool(self.stops)) if stored else health.NOT_RELEASED
        notices = list(self._notices(model, stored))
        log = audit_log.read(self.lake, name)
        rows_by_day = stored.view.rows_by_day() if stored and spec.partition else {}
        return GoldTable(
            name=name,
            description=model.contract.description,
            owner=contract.owner,
            version=release.version if release else contract.version,
            release=release,
            rows=release.tables[name].rows if release else None,
            spec=spec,
            state=_overall(notices, freshness),
            notices=notices,
            freshness=freshness,
            certified=self._certified_days(spec),
            late_data_may_change_certified_days=contract.late_data == "allow",
            checks=health.check_results(model, self.product, status, log, is_released=stored is not None),
            chart=chart_of(rows_by_day, self.certification, set(status.pending_restatements), today),
            consumers=self._consumers(model),
            read_by=sorted(self._published_readers(name)),
            query=sample_query(name, list(spec.by_name), spec.partition),
        )

    def _troubles(self, tables: set[str], tone: str) -> dict[str, Verdict]:
        found = {name: health.trouble_of(self.statuses[name]) for name in sorted(tables)}
        return {name: trouble for name, trouble in found.items() if trouble and trouble.tone == tone}

    def _notices(self, model: ModelTable, stored: Table | None) -> Iterator[Verdict]:
        """The worst first."""
        status = self.statuses[model.name]
        if self.stops:
            cause = self.stops.get(model.name) or next(iter(self.stops.values()))
            effect = "This table may lack newer input until that is settled. " if stored else ""
            yield replace(cause, detail=f"{_in_words(self.stops)}. {effect}`medallion status` has the details.")
        if stored is None:
            detail = "It cannot be queried until `medallion run` releases it. This page shows its contract."
            yield replace(health.NOT_RELEASED, detail=detail)
            return
        if held := status.pending_restatements:
            days = health.days_in_words(held)
            detail = (
                f"{counted(len(held), 'certified day')} would be different if built now: {days}. "
                "You read the rows as they were certified, until a restatement is approved."
            )
            yield Verdict("Days held", "warn", detail)
        if (own := health.trouble_of(status)) and own.tone == "warn":
            yield replace(own, detail=f"It {own.detail}. The rows are published all the same.")
        if above := self._troubles(self.project.tables_above([model.name]) - {model.name}, "warn"):
            yield Verdict("Upstream", "none", f"{_in_words(above)}.")
        if not self._is_as_released(model, stored):
            detail = (
                "Its contract or model has changed since this release. The version, columns and rows are the "
                "release's, and the lineage is that of the edited model."
            )
            yield Verdict("Edited", "none", detail)

    def _is_as_released(self, model: ModelTable, stored: Table) -> bool:
        is_same_version = self.release is not None and self.release.version == self.product.contract.version
        return is_same_version and stored.progress_as(ModelProgress).is_built_by(model)

    def _certified_days(self, spec: TableSpec) -> list[CertifiedDays]:
        if not spec.partition:
            return []
        certification = self.certification or Certification(release="")
        regions: list[str | None] = [*sorted(spec.zones)] if spec.region else [None]
        return [CertifiedDays(region, certification.span(region)) for region in regions]

    def _published_readers(self, name: str) -> set[str]:
        """Also those that read it through private steps."""
        read, readers = {name}, set()
        for below in self.project.models_below([name]):
            if read.isdisjoint(below.short_names.values()):
                continue
            if below.contract.publish:
                readers.add(below.name)
            else:
                read.add(below.name)
        return readers

    def _consumers(self, model: ModelTable) -> dict[str, Consumer]:
        consumers = self.product.contract.consumers.items()
        return {name: each for name, each in consumers if not each.tables or model.spec.short_name in each.tables}


def _as_released(spec: TableSpec, stored: Table) -> TableSpec:
    """The stored columns, with what the contract says of them by now."""
    columns: list[StoredColumn] = []
    for column in stored.spec.columns:
        known = spec.by_name.get(column.name, column)
        columns.append(replace(known, type=column.type, required=column.required))
    return replace(stored.spec, columns=tuple(columns), zones=spec.zones)


def _in_words(troubles: Mapping[str, Verdict]) -> str:
    told = [f"{name} {trouble.detail}" for name, trouble in troubles.items()]
    if (more := len(told) - _NAMED_TABLES) > 0:
        told[_NAMED_TABLES:] = [f"and so on for {counted(more, 'more table')}"]
    return "; ".join(told)


def _overall(notices: list[Verdict], freshness: Verdict) -> Verdict:
    for tone in ("bad", "warn"):
        for verdict in (*notices, freshness):
            if verdict.tone == tone:
                return verdict
    return freshness if freshness is health.NOT_RELEASED else Verdict("Healthy", "good")
