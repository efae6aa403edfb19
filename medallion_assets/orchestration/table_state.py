"""What Dagster should show of a table, worked out from the lake alone."""

import datetime as dt
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from medallion_assets.contract.days import Day, RegionDay, date_of, day_text, parse_day, region_of
from medallion_assets.contract.project import Project
from medallion_assets.contract.spec import declared_checks
from medallion_assets.lake.audit_log import AuditLog, Finding
from medallion_assets.lake.table import Table
from medallion_assets.orchestration.calendars import Calendar, today
from medallion_assets.orchestration.verdicts import Verdict, verdict_of
from medallion_assets.runtime.declared_checks import checks_are_due

Partition = str | None  # None for a table that has no days
# An older day that has never had rows gets no event: `first_day` may be years before a table's first row.
_EMPTY_DAYS_WITH_EVENTS = 31


class Content(NamedTuple):
    rows: int
    version: str  # changes when the rows do


_EMPTY = Content(0, "empty")


class TableState:
    def __init__(self, project: Project, calendar: Calendar, table: Table, logs: Mapping[str, AuditLog]) -> None:
        """`logs` are those of all the tables that are built with this one."""
        self.project, self.calendar, self.spec, self.log = project, calendar, table.spec, logs[table.spec.name]
        self.table = table.as_committed() if table.rebuild_needed else table
        self._last_day = today() + dt.timedelta(days=1 if calendar.regions else 0)
        self._has_error = table.spec.name in _tables_with_errors(project, logs)
        is_stopped = any(log.is_stopped for log in logs.values())
        self.is_built = table.snapshot is not None or (table.exists and not is_stopped)
        # It also stands for the whole table, and for the rows that have no partition.
        self.present: Partition = calendar.key() if self.spec.partition else None

    def content(self, partition: Partition) -> Content:
        return self._contents.get(partition, _EMPTY)

    def partitions(self, recorded: Iterable[Partition]) -> list[Partition]:
        """Those that are to have events, given those that have some. The present one comes last."""
        if not self.spec.partition:
            return [None]
        recent = [self._last_day - dt.timedelta(days) for days in range(_EMPTY_DAYS_WITH_EVENTS)]
        found = {key for date in recent for key in self._keys_of(date)} | self._contents.keys()
        found |= {key for key in recorded if key and key not in found and self.has(key)}
        return [*sorted(key for key in found if key and key != self.present), self.present]

    @cached_property
    def failed(self) -> set[Partition]:
        """Where the last run could not publish. Tables that it only held up are as good as they were."""
        found = {key for finding in self.log.findings if finding.blocking for key in self._partitions_of(finding)}
        return found | ({self.present} if self._has_error else set())

    @cached_property
    def failures(self) -> dict[str, dict[Partition, Verdict]]:
        """By check. It passes on every other partition."""
        found: dict[str, dict[Partition, list[Finding]]] = defaultdict(lambda: defaultdict(list))
        for finding in self.log.findings:
            for partition in self._partitions_of(finding):
                found[finding.check][partition].append(finding)
        return {
            check: {partition: verdict_of(self.spec, findings) for partition, findings in by_partition.items()}
            for check, by_partition in found.items()
        }

    @cached_property
    def unproven(self) -> set[str]:
        """The checks that were added or edited, and have yet to let the stored rows through."""
        source = self.project.source_of.get(self.spec.name)
        contract = source.contract if source else self.project.models[self.spec.name].contract
        if self.spec.layer == "bronze" or not checks_are_due(AuditLog(definition=self.log.definition), contract, {}):
            return set()
        return {check.name for check in declared_checks(contract)}

    @cached_property
    def rows_outside(self) -> int:
        """Those with no day, or with one that Dagster has no partition for."""
        return sum(content.rows for day, content in self._by_day.items() if not self._keys_of(day))

    @cached_property
    def _contents(self) -> dict[Partition, Content]:
        if not self.spec.partition:
            rows = self.table.rows
            return {None: Content(rows, self._version(self.table.progress().version, rows)) if rows else _EMPTY}
        contents: dict[Partition, Content] = {}
        outside = []
        for day, content in self._by_day.items():
            keys = self._keys_of(day)
            contents.update(dict.fromkeys(keys, content))
            if not keys:
                outside.append((day_text(day), content))
        if outside:
            own = contents.get(self.present, _EMPTY)
            digest = hashlib.sha256(repr(sorted(outside)).encode()).hexdigest()[:8]
            contents[self.present] = Content(own.rows, f"{own.version}-{digest}")
        return contents

    @cached_property
    def _by_day(self) -> dict[Day, Content]:
        if not (self.spec.partition and self.table.snapshot):
            return {}
        versions = self.table.progress().days
        return {
            day: Content(rows, self._version(versions.get(day_text(day), 0), rows))
            for day, rows in self.table.view.rows_by_day().items()
            if rows
        }

    def has(self, partition: str) -> bool:
        return partition in self._keys_of(parse_day(partition))

    def _keys_of(self, day: Day) -> list[str]:
        """A table with no regions shows a day under each of its calendar's."""
        date, region, regions = date_of(day), region_of(day), self.calendar.regions
        if date is None or not self.calendar.first <= date <= self._last_day:
            return []
        if not regions:
            return [day_text(date)]
        return [day_text(RegionDay(each, date)) for each in regions if region in (None, each)]

    def _version(self, number: int, rows: int) -> str:
        return f"{self._short_uuid}-{number}-{rows}"

    @cached_property
    def _short_uuid(self) -> str:
        return self.table.uuid[-8:]

    def _partitions_of(self, finding: Finding) -> list[Partition]:
        day = parse_day(finding.day) if finding.day and self.spec.partition else None
        return [*self._keys_of(day)] or [self.present]


def _tables_with_errors(project: Project, logs: Mapping[str, AuditLog]) -> set[str]:
    """An error is noted for the whole step. It is that of the tables or models that it names, if it names any."""
    errors = " ".join(log.error for log in logs.values() if log.error)
    if not errors:
        return set()
    named = logs.keys() & set(re.findall(r"\w+\.\w+", errors))
    for name in logs.keys() & project.models.keys():
        if re.search(rf"(?<!\S){re.escape(project.models[name].code.reference)}(?!\w)", errors):
            named.add(name)
    return named or set(logs)
