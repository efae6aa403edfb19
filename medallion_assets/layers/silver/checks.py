"""Silver's built-in checks."""

from collections.abc import Collection
from functools import partial

import polars as pl

from medallion_assets.contract.pandera_schema import breaches, stored_schema
from medallion_assets.contract.source_tables import Source
from medallion_assets.lake.table import FILE_ROWS
from medallion_assets.lake.view import View
from medallion_assets.layers import tasks
from medallion_assets.layers.audit import Audit
from medallion_assets.layers.parallel import map_ordered
from medallion_assets.layers.silver.progress import SilverProgress

WARNING_QUARANTINE_RATE = 0.01
_SHOWN_FIELDS = 20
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


def check_unique_key(audit: Audit, source: Source, written: View, current: View) -> None:
    """The files that a run wrote, as they read back: against each other, and the rest of the candidate table."""
    passes = -(-written.rows // _HASHES_AT_ONCE)
    tasks.all_of(audit.lake, partial(_check_share, audit, source, written, current, passes), range(passes), threads=1)


def _check_share(audit: Audit, source: Source, written: View, current: View, passes: int, share: int) -> None:
    spec = source.current
    dated = list(dict.fromkeys([*spec.key, *spec.partition_columns]))
    # Far enough apart in time, two events may share a key.
    grain = [
        name for name in dated if name in spec.key or (name == spec.partition and source.contract.format == "events")
    ]
    older, hashed = current.without(written), pl.struct(grain).hash().alias("_hash")

    def hashes(part: View) -> pl.Series:
        keys = part.read(grain)
        keys = pl.concat([keys, older.matching(keys).select(grain).collect()]) if older.files else keys
        return keys.select(hashed).filter(pl.col("_hash") % passes == share).to_series()

    found = pl.concat(map_ordered(hashes, written.in_parts(FILE_ROWS))).sort()
    if len(twice := found.filter(found == found.shift())):
        suspects = current.scan().select(dated).filter(hashed.is_in(twice.implode())).collect()
        audit.offend("unique_key", "rows share a key", suspects.filter(pl.len().over(grain) > 1))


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
        audit.fail(
            "accounted_for", f"Bronze has {bronze_records:,} records, but Silver accounts for {total:,} ({listed})"
        )


def check_quarantine_rate(audit: Audit, limit: float | None, records: int, quarantined: int) -> None:
    audit.ran("quarantine_rate")
    allowed = WARNING_QUARANTINE_RATE if limit is None else limit
    if quarantined / records > allowed:
        share = f"{quarantined / records:.1%} of {records:,} new records"
        mend = "" if limit is None else "; mend the contract, or raise `max_quarantine_rate` for one run"
        audit.fail(
            "quarantine_rate", f"{share} went to quarantine, which is above {allowed * 100:g}%{mend}", quarantined
        )


def check_known_fields(audit: Audit, unknown: Collection[str]) -> None:
    audit.ran("known_fields")
    if unknown:
        shown = [name[:60] for name in sorted(unknown)[:_SHOWN_FIELDS]]
        more = f" and {len(unknown) - len(shown)} more" if len(unknown) > len(shown) else ""
        audit.fail(
            "known_fields",
            f"the contract lacks {', '.join(map(repr, shown))}{more}, which only Bronze keeps",
            columns=shown,
        )
