"""Following a run, and saying what it did."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from medallion_assets.cli.console import ProgressLine, complain, print_table, say
from medallion_assets.runtime.words import counted
from medallion_resources.errors import MedallionError

if TYPE_CHECKING:
    from medallion_assets.lake.audit_log import Finding
    from medallion_assets.layers.receipts import Receipts
    from medallion_assets.layers.steps import Step
    from medallion_assets.runtime.outcome import Outcome, TableOutcome

_SHOWN_KEYS = 5
_NOUNS = {"duplicates": "duplicate", "control": "control message"}


class RunWatcher:
    has_checked_fit = True

    def __init__(self, receipts: "Receipts | None" = None) -> None:
        self.results: dict[str, Outcome | MedallionError] = {}
        self.notes: list[str] = []  # beside the steps' own
        self.warnings: dict[str, list[Finding]] = {}  # that stand, of tables that had no work
        self._receipts = receipts
        self._progress = ProgressLine()

    @property
    def has_errors(self) -> bool:
        return any(isinstance(result, MedallionError) for result in self.results.values())

    def progressed(self, step: "Step", text: str) -> None:
        if any(table.name in text for table in step.tables):
            self._progress.show(text)
        else:
            self._progress.show(text, prefix=f"{step.tables[0].name}: " if text else step.tables[0].name)

    def finished(self, step: "Step", result: "Outcome | MedallionError") -> None:
        self.results[step.name] = result
        if self._receipts:
            self._receipts.finished(step, result)
        self._progress.clear()

    def summarise(
        self, steps: Sequence["Step"], bugs: Sequence[str], unchanged: str = "Nothing new: every table is up to date."
    ) -> int:
        """Print what changed, what was set aside and what failed. Returns the exit status."""
        errors = [result for result in self.results.values() if isinstance(result, MedallionError)]
        outcomes = [result for result in self.results.values() if not isinstance(result, MedallionError)]
        changes = [
            (table.table.spec.name, f"{table.table.rows:,}", _change(outcome, table))
            for outcome in outcomes
            for table in outcome.tables
            if table.table.spec.layer in ("gold", "enriched") or table is outcome.tables[0]
            if not outcome.blocked and (table.changed_days or (outcome.counts and table is outcome.tables[0]))
        ]
        refused = [sentence for outcome in outcomes for sentence in outcome.refused]
        notes = [note for outcome in outcomes for note in outcome.notes] + self.notes
        failed = bool(errors or bugs or refused) or any(outcome.blocked for outcome in outcomes)
        if changes:
            print_table(["table", "rows", "change"], changes, right=[1])
        elif not any(outcome.release for outcome in outcomes):
            say("No table changed." if failed or notes else unchanged)
        _section("Released", [outcome.release for outcome in outcomes if outcome.release])
        _section("Quarantined", [line for outcome in outcomes for line in _quarantine_lines(outcome)])
        _section("Notes", notes)
        standing = [line for table, findings in self.warnings.items() for line in describe_findings(table, findings)]
        _section("Warnings", [*_finding_lines(outcomes, blocking=False), *standing])
        _section("Refused, and left in place", refused)
        _section("Waiting, so the last good rows stay", _waiting_lines(outcomes))
        _section("Blocked by a check, so the last good rows stay", _finding_lines(outcomes, blocking=True))
        not_run = [table for step in steps for table in step.tables if step.name not in self.results and not bugs]
        _section("Not run", [table.name for table in not_run if table.layer != "quarantine"])
        for problem in (*map(str, errors), *bugs):
            complain(f"\n{problem}")
        return max([int(failed), *(error.exit_status for error in errors)])


def describe_findings(table: str, findings: Iterable["Finding"]) -> Iterator[str]:
    alike = defaultdict(list)
    for finding in findings:
        if finding.reason:
            yield f"{table} waits, {finding.reason}: {finding.message}."
        else:
            alike[finding.check, finding.message].append(finding)
    for (check, message), found in alike.items():
        rows, keys = sum(each.rows for each in found), [key for each in found for key in each.keys][:_SHOWN_KEYS]
        which = f": {'; '.join(keys)}{'; …' if rows > len(keys) and len(keys) == _SHOWN_KEYS else ''}" if keys else ""
        yield f"{table} {check}: {message.rstrip('.')}" + (f" ({counted(rows, 'row')}{which})" if rows else "")


def _section(title: str, lines: Iterable[str]) -> None:
    if listed := [f"  {line}" for line in dict.fromkeys(lines)]:
        say("", f"{title}:", *listed)


def _change(outcome: "Outcome", table: "TableOutcome") -> str:
    counts = outcome.counts if table is outcome.tables[0] else {}
    if table.table.spec.layer == "bronze":
        return f"+{counted(counts.get('records', 0), 'record')}"
    parts = [
        counted(count, _NOUNS[name]) if name in _NOUNS else f"{count:,} {name}"
        for name, count in counts.items()
        if count and name != "records"
    ]
    if table.table.spec.partition:
        parts.append(f"{counted(len(table.changed_days), 'day')} changed")
    return ", ".join(parts) or "built"


def _quarantine_lines(outcome: "Outcome") -> Iterator[str]:
    from medallion_assets.decode.reasons import explain

    spec = outcome.tables[0].table.spec
    for (reason, column), count in outcome.quarantined.most_common():
        yield f"{spec.name}: {count:,} {reason}{f' in {column}' if column else ''}. {explain(reason, spec, column)}"
    if outcome.quarantined:
        yield f"  To see them: medallion quarantine {spec.name}"


def _waiting_lines(outcomes: Iterable["Outcome"]) -> Iterator[str]:
    for table in (table for outcome in outcomes for table in outcome.tables):
        yield from describe_findings(table.table.spec.name, [each for each in table.findings if each.reason])


def _finding_lines(outcomes: Iterable["Outcome"], *, blocking: bool) -> Iterator[str]:
    for table in (table for outcome in outcomes for table in outcome.tables):
        # A refused file and a waiting table have sections of their own.
        findings = [each for each in table.findings if each.check != "input_readable" and not each.reason]
        yield from describe_findings(table.table.spec.name, [each for each in findings if each.blocking == blocking])
