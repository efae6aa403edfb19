"""Carrying a table's standing warnings between production and a branch.

A step checks only the days that it builds. So a branch starts with the warnings about the rows that it starts with.
"""

from collections.abc import Iterable
from dataclasses import replace

from medallion_assets.lake import audit_log
from medallion_assets.lake.audit_log import AuditLog
from medallion_assets.lake.lake import Lake, Overlay


def kept_as(lake: Lake, name: str) -> Lake:
    """The lake with the checks' findings that a branch of this name has."""
    return replace(lake, overlay=Overlay(name, (), [], {}))


def copy_warnings(source: Lake, target: Lake, tables: Iterable[str]) -> None:
    """Nothing else is copied, so the declared checks run again on the whole table."""
    for name in tables:
        warnings = [finding for finding in audit_log.read(source, name).findings if not finding.blocking]
        audit_log.write(target, name, AuditLog(findings=warnings))


def forget_keys(lake: Lake, tables: Iterable[str]) -> None:
    """What was found stays, without the rows' keys. The declared checks run again, and so get theirs back."""
    for name in tables:
        log = audit_log.read(lake, name)
        findings = [finding.model_copy(update={"keys": []}) for finding in log.findings]
        audit_log.write(lake, name, AuditLog(findings=findings, definition=log.definition, error=log.error))
