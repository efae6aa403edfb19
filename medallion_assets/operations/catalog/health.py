"""What the catalogue says of a table's checks and freshness, in words of its own."""

import datetime as dt
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from medallion_assets.contract.days import Day, day_text, in_order, parse_day
from medallion_assets.contract.model_tables import ModelTable, Product
from medallion_assets.contract.spec import CheckSpec, declared_checks
from medallion_assets.lake.audit_log import AuditLog, Finding
from medallion_assets.operations import watermarks
from medallion_assets.operations.freshness import State, in_words
from medallion_assets.operations.status import TableStatus
from medallion_assets.runtime.declared_checks import checks_are_due
from medallion_assets.runtime.words import counted, first_few

_NAMED_DAYS = 5


@dataclass(frozen=True)
class Verdict:
    label: str
    tone: Literal["good", "warn", "bad", "none"]
    detail: str = ""


@dataclass(frozen=True)
class CheckResult:
    spec: CheckSpec
    verdict: Verdict


NOT_RELEASED = Verdict("Not released", "none")


def trouble_of(status: TableStatus) -> Verdict | None:
    """The worst that the table's own last run found. The detail continues a sentence that starts with its name."""
    blocking = [finding for finding in status.failing_checks if finding.blocking]
    if failed := [finding for finding in blocking if not finding.reason]:
        return Verdict("Blocked", "bad", f"fails {_names(failed)}")
    if blocking:
        reasons = ", ".join(sorted({str(finding.reason) for finding in blocking}))
        return Verdict("Waiting", "bad", f"waits, as its input is in doubt ({reasons})")
    if status.error:
        return Verdict("Error", "bad", "met an error")
    if status.failing_checks:
        return Verdict("Warning", "warn", f"has a warning from {_names(status.failing_checks)}")
    return None


def _names(findings: Sequence[Finding]) -> str:
    names = sorted({finding.check for finding in findings})
    return f"the {'check' if len(names) == 1 else 'checks'} {', '.join(names)}"


def freshness_of(status: TableStatus, *, is_stopped: bool) -> Verdict:
    fresh = status.freshness
    assert fresh is not None, "every Gold table has a limit"
    newest = f"Its newest input came {moment(fresh.watermark)}." if fresh.watermark else ""
    if fresh.state is State.BEHIND:
        waited = f"Input has waited {in_words(fresh.lag)}, and the limit is {in_words(fresh.limit)}."
        return Verdict("Behind", "warn", f"{waited} {newest}")
    if is_stopped:
        return Verdict("Held up", "warn", f"It may lack newer input. {newest}")
    if fresh.state is State.QUIET_TOO_LONG:
        return Verdict("Source silent", "warn", f"A source has sent nothing for longer than it may. {newest}")
    if not fresh.watermark and fresh.state is State.QUIET:
        return Verdict("No input", "none", "It holds nothing from a source.")
    # Only with a problem does the summary quote an error.
    return Verdict("Fresh" if fresh.state is State.FRESH else "Up to date", "good", f"{fresh.summary} {newest}")


def check_results(
    model: ModelTable, product: Product, status: TableStatus, log: AuditLog, *, is_released: bool
) -> list[CheckResult]:
    """Those that found something come first, and then the contract's own."""
    declared = declared_checks(model.contract)
    # The log remembers which checks last let the table through. It can be lost, and checks can be edited.
    declared_have_run = not checks_are_due(log.model_copy(update={"findings": []}), model.contract, {})
    specs = [*declared, *(spec for spec in model.spec.checks if spec not in declared)]
    if product.contract.due and model.spec.partition:
        promise = f"Each day is certified by {product.contract.due:%H:%M} of the next."
        specs.append(CheckSpec(watermarks.CHECK, False, promise))
    results = []
    for spec in specs:
        if findings := [finding for finding in status.failing_checks if finding.check == spec.name]:
            verdict = _failure(findings)
        elif not is_released or (spec in declared and not declared_have_run):
            verdict = Verdict("No result", "none")
        elif spec.blocking or spec in declared:
            verdict = Verdict("Passed", "good")
        else:
            verdict = Verdict("No warning", "good")  # nothing records that such a check has run
        results.append(CheckResult(spec, verdict))
    return sorted(results, key=lambda result: result.verdict.tone not in ("bad", "warn"))


def _failure(findings: Sequence[Finding]) -> Verdict:
    if reasons := sorted({finding.reason for finding in findings if finding.reason}):
        return Verdict("Waiting", "bad", f"Reason: {', '.join(reasons)}.")
    parts = []
    if rows := sum(finding.rows for finding in findings):
        parts.append(f"for {counted(rows, 'row')}")
    if days := {parse_day(finding.day) for finding in findings if finding.day} - {None}:
        parts.append(f"on {days_in_words(days)}")
    detail = " ".join(["It failed", *parts]) + "."
    if any(finding.blocking for finding in findings):
        return Verdict("Failed", "bad", detail)
    return Verdict("Warning", "warn", detail)


def days_in_words(days: Iterable[Day]) -> str:
    return first_few([day_text(day).replace("|", " in ") for day in in_order(days)], _NAMED_DAYS)


def moment(time: dt.datetime) -> str:
    return f"{time.astimezone(dt.UTC):%Y-%m-%d %H:%M} UTC"
