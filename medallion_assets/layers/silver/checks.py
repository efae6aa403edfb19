"""Silver's built-in checks."""

import re
from collections import Counter
from collections.abc import Collection
from functools import partial

import polars as pl

from medallion_assets.contract.pandera_schema import breaches, stored_schema
from medallion_assets.contract.source_columns import OUTDATED
from medallion_assets.contract.source_tables import Source
from medallion_assets.lake.table import FILE_ROWS
from medallion_assets.lake.view import View
from medallion_assets.layers.silver.progress import SilverProgress
from medallion_assets.runtime import tasks
from medallion_assets.runtime.audit import PRIVATE, Audit
from medallion_assets.runtime.parallel import map_ordered
from medallion_assets.runtime.words import first_few

WARNING_QUARANTINE_RATE = 0.01
_EMAIL = re.compile(r"[^\s@]{1,64}@[^\s@]+")
_SHOWN_FIELDS = 20
_SHOWN_REASONS = 5
_HASHES_AT_ONCE = 16_000_000


def is_complete(source: Source, rows: pl.DataFrame) -> bool:
    """The rules of `stored_schema` at a glance, so that pandera need only look at rows that may break one."""
    found = rows.schema
    return all(
        found.get(column.name) == column.type.polars and not (column.required and rows[column.name].has_nulls())
        for column in source.current.columns
    )


def without_incomplete(audit: Audit, source: Source, rows: pl.DataFrame, digest: str) -> pl.DataFrame:
    """Rows that lack a required value block the run, and could not even be written."""
    if is_complete(source, rows):
        return rows
    # A row keeps the rules that it was made under, until a replay.
    judged = (rows["_splitter"] == digest).arg_true()
    if judged.is_empty():
        return rows
    given = rows if len(judged) == rows.height else rows[judged]
    broken = breaches(stored_schema(source.current), given)
    for (column,), found in broken.partition_by("column", as_dict=True).items():
        if found["row"].has_nulls():
            audit.fail("required_columns", "the rows do not have the contract's columns and types")
            return source.current.empty()
        audit.offend("required_columns", f"{column} has no value", given[found["row"]], [column])
    return rows.remove(pl.int_range(pl.len()).is_in(judged[broken["row"]].implode())) if broken.height else rows


def check_unique_key(audit: Audit, source: Source, written: View, current: View, mark: int) -> None:
    """The files that a run wrote, as they read back: against each other, and the rest of the candidate table."""
    passes = -(-written.rows // _HASHES_AT_ONCE)
    check = partial(_check_share, audit, source, written, current, mark, passes)
    tasks.all_of(audit.lake, check, range(passes), threads=1)


def _check_share(
    audit: Audit, source: Source, written: View, current: View, mark: int, passes: int, share: int
) -> None:
    spec = source.current
    key, dated = list(spec.key), list(dict.fromkeys([*spec.key, *spec.partition_columns]))
    older, hashed = current.without(written), pl.struct(key).hash().alias("_hash")

    def hashes(part: View) -> pl.Series:
        keys = part.read(key)
        keys = pl.concat([keys, older.matching(keys).select(key).collect()]) if older.files else keys
        return keys.select(hashed).filter(pl.col("_hash") % passes == share).to_series()

    found = pl.concat(map_ordered(hashes, written.in_parts(FILE_ROWS))).sort()
    if len(twice := found.filter(found == found.shift())):
        suspects = current.scan().select(*dated, "_batch").filter(hashed.is_in(twice.implode())).collect()
        is_shared = pl.len().over(key) > 1
        if not source.history:
            # Format 1 kept events that were far apart under one key. They stay until a replay.
            is_shared &= pl.col("_batch").max().over(key) > mark
        audit.offend("unique_key", "rows share a key", suspects.filter(is_shared))


def check_accounting(
    audit: Audit, bronze_records: int, applied: int, quarantined: int, progress: SilverProgress
) -> None:
    """The stored tables' own row counts stand on both sides."""
    audit.ran("accounted_for")
    parts = {
        "applied": applied - progress.implied_deletes,
        "duplicates": progress.duplicates,
        "control messages": progress.control,
        "erased": progress.erased,
        "quarantined": quarantined,
    } | ({"removed by retain_rows": progress.removed} if progress.removed else {})
    if (total := sum(parts.values())) != bronze_records:
        listed = ", ".join(f"{count:,} {name}" for name, count in parts.items())
        message = f"Bronze has {bronze_records:,} records, but Silver accounts for {total:,} ({listed})"
        audit.fail("accounted_for", message)


def check_quarantine_rate(
    audit: Audit, limit: float | None, records: int, reasons: Counter[tuple[str, str | None]]
) -> None:
    audit.ran("quarantine_rate")
    quarantined = reasons.total()
    allowed = WARNING_QUARANTINE_RATE if limit is None else limit
    if quarantined / records > allowed:
        share = f"{quarantined / records:.1%} of {records:,} new records"
        fix = "" if limit is None else "; fix the contract, or raise `max_quarantine_rate` for one run"
        counts = [
            f"{count:,} {reason}{f' in {column}' if column else ''}"
            for (reason, column), count in reasons.most_common()
        ]
        message = (
            f"{share} went to quarantine ({first_few(counts, _SHOWN_REASONS)}), which is above {allowed * 100:g}%{fix}"
        )
        audit.fail("quarantine_rate", message, quarantined)


def check_rows_up_to_date(audit: Audit, current: View) -> None:
    audit.ran("rows_up_to_date")
    if rows := current.count_values(OUTDATED):
        message = "a row's newest change is in quarantine, so the table has an older version"
        audit.fail("rows_up_to_date", f"{message}, with the reason in {OUTDATED}", rows)


def check_known_fields(audit: Audit, unknown: Collection[str]) -> None:
    audit.ran("known_fields")
    if unknown:
        # An object may be keyed by its data.
        names = [_EMAIL.sub(PRIVATE, name)[:60] for name in sorted(unknown)]
        listed = first_few(list(map(repr, names)), _SHOWN_FIELDS)
        message = f"the contract lacks {listed}, which only Bronze keeps"
        audit.fail("known_fields", message, columns=names[:_SHOWN_FIELDS])
