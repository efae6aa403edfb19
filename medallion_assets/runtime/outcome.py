"""What a step did."""

from collections import Counter
from dataclasses import dataclass, field

from medallion_assets.contract.days import Day
from medallion_assets.lake.audit_log import Finding
from medallion_assets.lake.table import Table


@dataclass
class TableOutcome:
    table: Table  # as the step left it
    changed_days: set[Day] = field(default_factory=set)
    findings: list[Finding] = field(default_factory=list)  # all that stand, from earlier runs too
    audited_days: set[Day] = field(default_factory=set)
    unchecked: set[str] = field(default_factory=set)  # checks that another's failure kept from running


@dataclass
class Outcome:
    tables: list[TableOutcome]
    counts: dict[str, int] = field(default_factory=dict)
    quarantined: Counter[tuple[str, str | None]] = field(default_factory=Counter)  # by reason and column
    refused: list[str] = field(default_factory=list)  # input that could not be read, a sentence each
    notes: list[str] = field(default_factory=list)
    release: str | None = None
    outside_stamp: str | None = None  # of the feeds, as the step found them

    @property
    def blocking(self) -> list[tuple[str, Finding]]:
        """Each finding that blocks, with its table's name."""
        return [(each.table.spec.name, found) for each in self.tables for found in each.findings if found.blocking]

    @property
    def blocked(self) -> bool:
        return bool(self.blocking)
