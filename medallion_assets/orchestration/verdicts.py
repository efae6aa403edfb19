"""What a check's result says: what is wrong, in which rows, and what to do."""

import re
from collections.abc import Collection
from typing import NamedTuple

from medallion_assets.contract.days import parse_day
from medallion_assets.contract.spec import TableSpec
from medallion_assets.lake.audit_log import Finding
from medallion_assets.operations.backfill import days_in_words
from medallion_assets.runtime.audit import SHOWN_KEYS
from medallion_assets.runtime.declared_checks import QUERY_FAILED
from medallion_assets.runtime.words import counted, first_few

_SHOWN_MESSAGES = 5
_FIX_RECORDS = "Have the records corrected at their source. To apply a fixed contract, use `medallion replay start {}`."
_FIX_MODEL = "Fix the model or its input, then run again. `medallion show {}` tries the model, and writes nothing."
_FIX_QUERY = "Fix the check's query, then run again."
_FIX_BY_CHECK = {
    "not_waiting": "Once that is settled, its next run goes on.",
    "input_readable": "Fix what the message names. Refused input stays where it is, and is tried again.",
    "quarantine_rate": "See the records, and the fix for each reason, with `medallion quarantine {}`.",
    "rows_up_to_date": "See the changes with `medallion quarantine {}`. Send them again, or replay them.",
    "known_fields": "To keep these fields, add them to the contract's `columns`, and use `medallion replay start {}`.",
    "values_available": "Have the connector send whole rows, and take a new snapshot.",
    "accounted_for": "Use `medallion verify {}` to find what is lost.",
    "repeatable_split": "Fix the split function, then run again.",
    "reference_values": "Fix the reference files, then use `medallion replay start {} --refresh-sources`.",
    "references": "Load the parent rows, or correct the referring ones. The warning then ends by itself.",
    "required_references": "Load the parent rows, or correct the referring ones, then run again.",
    "row_count": "Check the model and its input. If the change is meant, raise `max_row_change` in the contract.",
}


class Verdict(NamedTuple):
    passed: bool = True
    description: str | None = None
    details: tuple[tuple[str, str | int], ...] = ()


def verdict_of(spec: TableSpec, findings: Collection[Finding]) -> Verdict:
    """Of one check."""
    if not findings:
        return Verdict()
    first = next(iter(findings))
    problem = first_few(list(dict.fromkeys(_problem(finding) for finding in findings)), _SHOWN_MESSAGES)
    rows = sum(finding.rows for finding in findings)
    keys = "; ".join([key for finding in findings for key in finding.keys][:SHOWN_KEYS])
    days = days_in_words({parse_day(finding.day) for finding in findings if finding.day})
    state = "Waiting" if first.reason else "Blocked" if first.blocking else "Warning"
    sentences = [f"{state}: {_as_text(problem)}."]
    if keys and any(spec.by_name[name].names_a_person for name in spec.row_names):
        # No erasure reaches Dagster's history.
        keys = ""
        sentences.append(
            f"Found in {counted(rows, 'row')}. Their keys name people, so only `medallion status` has them."
        )
    elif keys:
        sentences.append(f"Found in {counted(rows, 'row')}: {_as_text(keys)}{'; …' if rows > SHOWN_KEYS else ''}.")
    if first.blocking:
        sentences.append("The table keeps its last good rows.")
    fix = _FIX_QUERY if first.message.startswith(QUERY_FAILED) else _fix(spec, first.check)
    details: dict[str, str | int] = {"offending_rows": rows, "offending_keys": keys, "days": days}
    shown = tuple((name, value) for name, value in details.items() if value)
    return Verdict(False, " ".join([*sentences, fix]), shown)


def _problem(finding: Finding) -> str:
    message = finding.message.rstrip(".")
    return f"{message} ({finding.reason})" if finding.reason else message


def _as_text(text: str) -> str:
    """The UI reads a description as Markdown, and users' text must not become a link or an image."""
    return re.sub(r"[\\*\[\]<>]|:(?=//)", r"\\\g<0>", text)


def _fix(spec: TableSpec, check: str) -> str:
    if spec.layer == "bronze" and check not in _FIX_BY_CHECK:
        return "Run again. Nothing was stored, and the input is still there."
    usual = _FIX_RECORDS if spec.layer == "silver" else _FIX_MODEL
    return _FIX_BY_CHECK.get(check, usual).format(spec.name)
