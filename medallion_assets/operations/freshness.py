"""How fresh each table's data is. It goes by what a table has taken in, never by when it was last run."""

import datetime as dt
from dataclasses import dataclass
from enum import StrEnum

from medallion_assets.contract.source_tables import Source
from medallion_assets.lake.table import Table
from medallion_assets.layers.silver.pending import taken_in_until
from medallion_assets.layers.steps import Backlog, step_of
from medallion_assets.operations.timetable import next_tick
from medallion_assets.runtime.workspace import Workspace

CHECK = "freshness"


class State(StrEnum):
    FRESH = "fresh"  # input came lately, and is taken in or on its way within the limit
    QUIET = "quiet"  # all is taken in, and nothing new has come
    BEHIND = "behind"
    QUIET_TOO_LONG = "quiet too long"


@dataclass(frozen=True)
class Freshness:
    table: str
    state: State
    limit: dt.timedelta
    watermark: dt.datetime | None  # when the newest source data that the table reflects reached Bronze
    lag: dt.timedelta  # the age of the oldest input not taken in, through all layers; a wait for a schedule is none
    summary: str

    @property
    def ok(self) -> bool:
        return self.state in (State.FRESH, State.QUIET)


def lake_freshness(workspace: Workspace, now: dt.datetime | None = None) -> dict[str, Freshness]:
    """Of every table that has a limit, which is all but the quarantines."""
    return Gauge(Backlog(workspace, now)).of_all()


class Gauge:
    def __init__(self, backlog: Backlog) -> None:
        self.backlog, self.project, self.now = backlog, backlog.project, backlog.now
        # Paths through a graph multiply with its depth, so each table is looked at once.
        self._dues: dict[str, tuple[dt.datetime, str] | None] = {}
        self._watermarks: dict[tuple[str, int | None], dt.datetime | None] = {}

    def of_all(self) -> dict[str, Freshness]:
        return {name: self.of(name) for name, spec in self.project.tables.items() if spec.fresh_within is not None}

    def of(self, name: str) -> Freshness:
        limit = self.project.tables[name].fresh_within or dt.timedelta()
        due, watermark = self._due(name), self._watermark(self.backlog.table(name))
        lag = max(self.now - due[0], dt.timedelta()) if due else dt.timedelta()
        if due and lag > limit:
            state = State.BEHIND
            summary = self.backlog.pending(due[1]).problem or (
                f"Input has waited {in_words(lag)} for {due[1]}, and the limit is {in_words(limit)}."
            )
        elif silence := next(filter(None, map(self._silence, self._sources(name))), None):
            state, summary = State.QUIET_TOO_LONG, silence
        elif due:
            state = State.FRESH
            summary = "New input waits for its schedule." if due[0] > self.now else "New input is on its way."
        elif watermark and self.now - watermark <= limit:
            state, summary = State.FRESH, "All input is taken in."
        else:
            state = State.QUIET
            summary = "All input is taken in, and nothing new has come." if watermark else "No input has come yet."
        return Freshness(name, state, limit, watermark, lag, summary)

    def _parents(self, name: str) -> list[str]:
        if source := self.project.source_of.get(name):
            return [] if name == source.bronze.name else [source.bronze.name]
        return sorted(set(self.project.models[name].short_names.values()))

    def _sources(self, name: str) -> list[Source]:
        if source := self.project.source_of.get(name):
            return [source]
        above = self.project.tables_above([name])
        return [source for source in self.project.sources if source.name in above]

    def _due(self, name: str) -> tuple[dt.datetime, str] | None:
        """Since when input has been due in this table, and the table that it waits for."""
        if name not in self._dues:
            self._dues[name] = self._find_due(name)
        return self._dues[name]

    def _find_due(self, name: str) -> tuple[dt.datetime, str] | None:
        own = self.backlog.pending(name).since
        waits = [*([(own, name)] if own else []), *filter(None, map(self._due, self._parents(name)))]
        if not waits:
            return None
        since, table = min(waits)
        schedule = step_of(self.project, name).schedule
        return next_tick(schedule, since) if schedule else since, table

    def _silence(self, source: Source) -> str | None:
        allowed, bronze = source.contract.quiet_for, source.bronze.name
        if allowed is None or self.backlog.pending(bronze).items:
            return None
        # A source that has never sent anything has been silent since its contract was written.
        last = self.backlog.table(bronze).progress().changed_at or _modified_at(source) or self.now
        if self.now - last <= allowed:
            return None
        return (
            f"{source.source}/{source.table} has sent nothing for {in_words(self.now - last)}, "
            f"and its quiet_for is {in_words(allowed)}."
        )

    def _watermark(self, table: Table) -> dt.datetime | None:
        state = table.spec.name, table.snapshot_id
        if state not in self._watermarks:
            self._watermarks[state] = self._find_watermark(table)
        return self._watermarks[state]

    def _find_watermark(self, table: Table) -> dt.datetime | None:
        name = table.spec.name
        if source := self.project.source_of.get(name):
            if name == source.bronze.name:
                return table.progress().changed_at
            current = table if name == source.name else self.backlog.table(source.name)
            return taken_in_until(current, self.backlog.table(source.bronze.name))
        marks = []
        for parent, seen in table.progress().inputs.items():
            if parent in self.project.tables and seen.version:
                now = self.backlog.table(parent)
                then = now if seen == now.mark else now.at_version(seen.version)
                marks.append(self._watermark(then) if then else table.committed_at)
        return max(filter(None, marks), default=None)


def in_words(span: dt.timedelta) -> str:
    seconds = span.total_seconds()
    size, unit = next(((s, u) for s, u in ((86400, "d"), (3600, "h"), (60, "min")) if seconds >= 2 * s), (1, "s"))
    return f"{seconds / size:.0f} {unit}"


def _modified_at(source: Source) -> dt.datetime | None:
    try:
        return dt.datetime.fromtimestamp(source.path.stat().st_mtime, dt.UTC)
    except OSError:
        return None
