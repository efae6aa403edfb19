"""Which snapshots a table has published and when, which of them to keep, and removing the others.

A reader finds the snapshot of a past moment in the snapshot log. A gap there would give it an earlier state without a
word, so the log must start after the last snapshot that was removed. Each day's last snapshot gets a tag instead.
"""

import contextlib
import datetime as dt
import itertools
from collections.abc import Collection
from typing import Any

from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.update import RemoveSnapshotsUpdate, SetPropertiesUpdate, TableUpdate, _apply_table_update

from medallion_assets.lake import refs

RECENT_SNAPSHOTS = 12
LOG_START = "medallion.snapshot-log-start-ms"


class _StartLog(SetPropertiesUpdate):
    """To a REST server, which trims the log by itself, it is just a property."""


@_apply_table_update.register(_StartLog)
def _start_log(update: _StartLog, metadata: TableMetadata, context: Any) -> TableMetadata:
    """pyiceberg applies the updates for all other catalogs, and has none that trims the log."""
    start = int(update.updates[LOG_START])
    entries = [entry for entry in metadata.snapshot_log if entry.timestamp_ms >= start]
    trimmed = metadata.model_copy(update={"snapshot_log": entries})
    return _apply_table_update(SetPropertiesUpdate(updates=update.updates), trimmed, context)


def published(metadata: TableMetadata) -> dict[int, int]:
    """The snapshots that have been main, oldest first, each with the last time that it became so.

    Any tool may have trimmed the log, so a snapshot from before its start counts too.
    """
    log = metadata.snapshot_log
    start = log[0].timestamp_ms if log else 0
    times = {each.snapshot_id: each.timestamp_ms for each in metadata.snapshots if each.timestamp_ms < start}
    for snapshot_id, day in _day_tags(metadata):
        midnight = dt.datetime.combine(day, dt.time(), dt.UTC).timestamp() * 1000
        times[snapshot_id] = max(times.get(snapshot_id, 0), int(midnight))
    times |= {entry.snapshot_id: entry.timestamp_ms for entry in log}
    return dict(sorted(times.items(), key=lambda item: item[1]))


def thinned(metadata: TableMetadata, period: dt.timedelta, now: dt.datetime | None = None) -> list[int]:
    """The snapshots to drop: all but the recent ones, each day's last within the period, and those that a ref keeps."""
    oldest_ms = ((now or dt.datetime.now(dt.UTC)).timestamp() - period.total_seconds()) * 1000
    snapshots = sorted(metadata.snapshots, key=lambda snapshot: snapshot.sequence_number or 0)
    times = published(metadata)
    # A snapshot's period runs from when the next one took its place.
    replaced = dict(zip(times, list(times.values())[1:], strict=False))
    within = [s.snapshot_id for s in snapshots if replaced.get(s.snapshot_id, s.timestamp_ms) >= oldest_ms]
    daily = {_day_of(moment): snapshot_id for snapshot_id, moment in times.items()}
    daily |= {day: snapshot_id for snapshot_id, day in _day_tags(metadata)}
    kept = {*set(daily.values()).intersection(within), *within[-RECENT_SNAPSHOTS:]}
    for name, ref in metadata.refs.items():
        if name.startswith((refs.RELEASE, refs.DAY)):
            continue
        if ref.snapshot_id in within or not name.startswith((refs.CERTIFIED, refs.SUPERSEDED)):
            kept.add(ref.snapshot_id)
    return [snapshot.snapshot_id for snapshot in snapshots if snapshot.snapshot_id not in kept]


def removal(metadata: TableMetadata, snapshot_ids: Collection[int]) -> list[TableUpdate]:
    """The updates that remove these snapshots, and leave a log with no gap. With no ids, they close old gaps."""
    updates: list[TableUpdate] = []
    if (start := _log_start(metadata, snapshot_ids)) > int(metadata.properties.get(LOG_START, 0)):
        updates += _new_day_tags(metadata, snapshot_ids)
        updates.append(_StartLog(updates={LOG_START: str(start)}))
    # Older REST servers take one id in each.
    updates += [RemoveSnapshotsUpdate(snapshot_ids=[each]) for each in sorted(snapshot_ids)]
    return updates


def _log_start(metadata: TableMetadata, removed: Collection[int]) -> int:
    """The time of the first entry after the last gap, or 0 if there is no gap."""
    parents = {snapshot.snapshot_id: snapshot.parent_snapshot_id for snapshot in metadata.snapshots}
    start = 0
    for before, entry in itertools.pairwise(metadata.snapshot_log):
        # Lake format 1 left gaps. One shows as a snapshot whose parent is gone.
        is_old_gap = LOG_START not in metadata.properties and parents.get(entry.snapshot_id) not in parents
        if before.snapshot_id in removed or is_old_gap:
            start = entry.timestamp_ms
    return start


def _new_day_tags(metadata: TableMetadata, removed: Collection[int]) -> list[TableUpdate]:
    updates = []
    for entry, following in itertools.pairwise(metadata.snapshot_log):
        day = _day_of(entry.timestamp_ms)
        is_days_last = day < _day_of(following.timestamp_ms)
        if is_days_last and entry.snapshot_id not in removed and f"{refs.DAY}{day}" not in metadata.refs:
            updates.append(refs.tag(f"{refs.DAY}{day}", entry.snapshot_id))
    return updates


def _day_tags(metadata: TableMetadata) -> list[tuple[int, dt.date]]:
    found = []
    for name, ref in metadata.refs.items():
        if name.startswith(refs.DAY):
            with contextlib.suppress(ValueError):  # a user's own tag may start so
                found.append((ref.snapshot_id, dt.date.fromisoformat(name.removeprefix(refs.DAY))))
    return found


def _day_of(moment_ms: int) -> dt.date:
    return dt.datetime.fromtimestamp(moment_ms / 1000, dt.UTC).date()
