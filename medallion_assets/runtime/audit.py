"""Collecting what a table's checks find in one step."""

from collections.abc import Collection, Iterable
from typing import Any

import polars as pl

from medallion_assets.contract.days import Day, day_text, is_among, parse_day, split_by_day
from medallion_assets.contract.spec import TableSpec
from medallion_assets.lake import audit_log
from medallion_assets.lake.audit_log import AuditLog, Finding
from medallion_assets.lake.collector import Collector
from medallion_assets.lake.lake import Lake
from medallion_assets.lake.table import Table
from medallion_assets.runtime.outcome import TableOutcome

SHOWN_KEYS = 10
PRIVATE = "(private)"
_MAX_KEY_LENGTH = 200
_GROUP_COLUMNS = 4


class Audit(Collector):
    def __init__(self, lake: Lake, spec: TableSpec) -> None:
        self.spec = spec
        self.before = audit_log.read(lake, spec.name)
        self.passed_basis = self.before  # its `definition` and `seen` are kept if nothing blocks
        self.same_days: set[Day] = set()  # built again, and found to be as they are stored
        self.lake = lake
        self._blocking = {check.name: check.blocking for check in spec.checks}
        self._findings: dict[tuple[str, str | None, str], Finding] = {}
        self._ran: dict[str, set[Day] | None] = {}
        self._days: set[Day] = set()
        self._was_blocked = False

    def __getstate__(self) -> dict[str, Any]:
        blank = {"_findings": {}, "_ran": {}, "_days": set(), "same_days": set(), "_was_blocked": self.blocked}
        return vars(self) | blank

    def collected(self) -> object:
        return list(self._findings.values()), self._ran, self._days, self.same_days

    def take_over(self, collected: Any) -> None:
        findings, ran, days, same_days = collected
        for finding in findings:
            self.add(finding)
        for check, seen in ran.items():
            self.ran(check, days=seen)
        self._days |= days
        self.same_days |= same_days

    @property
    def blocked(self) -> bool:
        return self._was_blocked or any(finding.blocking for finding in list(self._findings.values()))

    @property
    def blocked_by(self) -> set[str]:
        return {finding.check for finding in list(self._findings.values()) if finding.blocking}

    def ran(self, *checks: str, days: Collection[Day] | None = None) -> None:
        """These checks have looked at these days, or at the whole table, so their older findings there lapse."""
        self._days |= set(days or ())
        for check in checks:
            earlier = self._ran.get(check, set())
            self._ran[check] = None if days is None or earlier is None else earlier | set(days)

    def fail(self, check: str, message: str, rows: int = 0, columns: Iterable[str] = ()) -> None:
        """A failure of the table as a whole."""
        blocking = self._blocking[check]
        self.add(Finding(check=check, blocking=blocking, message=message, rows=rows, columns=list(columns)))

    def offend(self, check: str, message: str, rows: pl.DataFrame, columns: Iterable[str] = ()) -> None:
        """A failure on each day that has one of these rows. Only their keys are shown."""
        spec = self.spec
        has_days = rows.schema.get(spec.partition or "") in (pl.Date, pl.Datetime)
        if "_day" not in rows.columns and has_days:
            rows = rows.with_columns(spec.day_columns if spec.region in rows.columns else spec.day)
        dated = spec.partition is not None and "_day" in rows.columns
        for day, part in (split_by_day(rows) if dated else {None: rows}).items():
            if part.height:
                self._days.add(day)
                self.add(
                    Finding(
                        check=check,
                        blocking=self._blocking[check],
                        message=message,
                        day=day_text(day) if dated else None,
                        rows=part.height,
                        keys=key_texts(self.spec, part),
                        columns=list(columns),
                    )
                )

    def close(self, table: Table, changed_days: Iterable[Day] = (), *, complete: bool = True) -> TableOutcome:
        """Record the findings beside the warnings that still stand. `complete` is false if the step stopped short."""
        findings = [*filter(self._stands, self.before.findings), *self._findings.values()]
        complete = complete and not self.blocked
        basis = self.passed_basis if complete else self.before
        same_days = [] if complete else sorted(map(day_text, self.same_days))
        log = AuditLog(findings=findings, definition=basis.definition, seen=basis.seen, same_days=same_days)
        audit_log.write(self.lake, self.spec.name, log)
        unchecked = set() if complete else self._blocking.keys() - self._ran.keys() - {f.check for f in findings}
        return TableOutcome(table, set(changed_days), findings, self._days, unchecked)

    def _stands(self, finding: Finding) -> bool:
        # What was blocked is still pending, so every step audits it again.
        if finding.blocking or finding.check not in self._blocking:
            return False
        if finding.check not in self._ran:
            return True
        days = self._ran[finding.check]
        if days is None or (finding.day is None and days):
            return False
        day = parse_day(finding.day) if finding.day else None
        return not is_among(day, days) and days.isdisjoint(self.spec.own_days([day]))

    def add(self, finding: Finding) -> None:
        same = self._findings.setdefault((finding.check, finding.day, finding.message), finding)
        if same is not finding:
            same.rows += finding.rows
            same.keys = list(dict.fromkeys([*same.keys, *finding.keys]))[:SHOWN_KEYS]


def key_texts(spec: TableSpec, rows: pl.DataFrame, limit: int = SHOWN_KEYS) -> list[str]:
    """The first keys among these rows, without private values."""
    names = [name for name in spec.row_names if name in rows.columns]
    if not names:
        # A query that compares totals gives its groups. Of a table about people, only their days are shown.
        is_personal = any(column.private or column.names_a_person for column in spec.columns)
        known = (
            spec.partition_columns if is_personal else [each.name for each in spec.columns if not each.type.is_nested]
        )
        names = [name for name in rows.columns if name in known][:_GROUP_COLUMNS]
    if not names:
        return []
    first = rows.select(names).unique().bottom_k(limit, by=names).sort(names)
    return [
        ", ".join(
            f"{name}={PRIVATE if spec.by_name[name].private else 'null' if value is None else value}"
            for name, value in row.items()
        )[:_MAX_KEY_LENGTH]
        for row in first.iter_rows(named=True)
    ]
