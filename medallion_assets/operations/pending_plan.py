"""What to run next with nobody watching: all that has work, except what has just failed or waits for its time."""

import datetime as dt
import hashlib
from collections.abc import Collection, Iterable, Sequence

from pydantic import BaseModel

from medallion_assets.layers.bronze.pending import FEED_REFUSED, FEED_UNREADABLE
from medallion_assets.layers.steps import Backlog, Step, steps_of
from medallion_assets.operations.timetable import next_tick
from medallion_resources.errors import MedallionError

FIRST_WAIT = dt.timedelta(seconds=15)
LONGEST_WAIT = dt.timedelta(hours=1)
LONGEST_WAIT_WITH_NEW_INPUT = dt.timedelta(minutes=5)
# A file that was left behind seldom reads better while it stays the same.
FIRST_WAIT_FOR_A_FILE, LONGEST_WAIT_FOR_A_FILE = dt.timedelta(minutes=5), dt.timedelta(days=1)
# How long after its time a scheduled step is left to its schedule.
SCHEDULE_GRACE = dt.timedelta(minutes=1)
_KEPT_REASONS = 100


class Work(BaseModel):
    """A step's reasons to run, in little space."""

    digest: str
    first: list[str]

    @classmethod
    def of(cls, reasons: list[str]) -> "Work":
        return cls(digest=_short("\n".join(reasons)), first=[_short(each) for each in reasons[:_KEPT_REASONS]])

    def covers(self, reasons: list[str]) -> bool:
        return self.digest == _short("\n".join(reasons)) or set(map(_short, reasons)) <= set(self.first)


class Setback(BaseModel):
    """A step that failed; or that succeeded and left input behind, such as a file that it refused."""

    failed: bool
    count: int
    at: dt.datetime
    work: Work
    definition: str

    def retry_at(self, reasons: list[str]) -> dt.datetime:
        doubled = 1 << min(self.count - 1, 10)
        wait = FIRST_WAIT * doubled
        if self.work.covers(reasons):
            if self.failed or not {FEED_UNREADABLE, FEED_REFUSED}.isdisjoint(reasons):
                return self.at + min(wait, LONGEST_WAIT)
            return self.at + min(FIRST_WAIT_FOR_A_FILE * doubled, LONGEST_WAIT_FOR_A_FILE)
        # New input may be the fix. Beside a refused file, it has no cause to wait at all.
        return self.at + min(wait / 4, LONGEST_WAIT_WITH_NEW_INPUT) if self.failed else self.at


class Memory(BaseModel):
    """What one decision leaves for the next. Losing it costs at most an early retry."""

    definitions: dict[str, str] = {}  # of each step, when it last succeeded
    setbacks: dict[str, Setback] = {}
    launch: str | None = None
    launched: dict[str, Work] = {}
    launched_definitions: dict[str, str] = {}


class Planner:
    def __init__(self, backlog: Backlog, memory: Memory, settled: Collection[str] = ()) -> None:
        """`settled` are tables that are known to have no work, and so are not looked at."""
        self._settled = set(settled)
        self.backlog, self.memory, self.project, self.now = backlog, memory, backlog.project, backlog.now
        self.steps = steps_of(self.project)
        self._definitions = {step.name: step.definition for step in self.steps}
        self._reasons = {step.name: self._reasons_for(step) for step in self.steps}
        self.waiting: dict[str, dt.datetime] = {}  # the steps that back off, and until when

    def settle(self, succeeded: Collection[str], failed: Collection[str]) -> None:
        """Take note of how the last launch went. A step that is in neither did not run."""
        memory = self.memory
        for name in self._reasons.keys() & memory.launched_definitions.keys() & {*succeeded, *failed}:
            before, tried = memory.setbacks.pop(name, None), memory.launched.get(name)
            if name not in failed:
                memory.definitions[name] = memory.launched_definitions[name]
            left = self._work(name)
            if name not in failed and not (tried and tried.covers(left)):
                left = [reason for reason in left if tried and _short(reason) in tried.first]
            if left:
                memory.setbacks[name] = Setback(
                    failed=name in failed,
                    count=before.count + 1 if before and before.failed == (name in failed) else 1,
                    at=self.now,
                    work=Work.of(left),
                    definition=memory.launched_definitions[name],
                )
        memory.launch, memory.launched, memory.launched_definitions = None, {}, {}

    def still_waiting(self) -> set[str]:
        """The steps of the last launch that have some of that work left."""
        launched = self.memory.launched
        names = launched.keys() & self._reasons.keys()
        return {name for name in names if any(_short(reason) in launched[name].first for reason in self._work(name))}

    def choose(self, busy: Collection[str] = ()) -> list[Step]:
        """The steps to launch now, which are noted as launched. `busy` are those that another run will do."""
        memory = self.memory
        memory.setbacks = {
            name: setback
            for name, setback in memory.setbacks.items()
            if self._definitions.get(name) == setback.definition and self._work(name)
        }
        retries = {name: setback.retry_at(self._work(name)) for name, setback in memory.setbacks.items()}
        self.waiting = {name: at for name, at in retries.items() if at > self.now}
        failing = {name for name in self.waiting if memory.setbacks[name].failed}
        held = {*busy, *failing, *_steps_below(self.steps, failing)}
        held |= {step.name for step in self.steps if self._waits_for_schedule(step)}
        due = {name for name in self._reasons if self._work(name)} - held - self.waiting.keys()
        chosen = with_followers(self.steps, due, held)
        memory.launched = {name: Work.of(self._work(name)) for name in due}
        memory.launched_definitions = {step.name: self._definitions[step.name] for step in chosen}
        return chosen

    def _reasons_for(self, step: Step) -> list[str]:
        try:
            if step.name not in self.memory.definitions:
                # At first sight, only the tables can tell whether the contract has changed.
                edited = any(self.backlog.table(spec.name).pending_evolution for spec in step.tables)
                self.memory.definitions[step.name] = "" if edited else self._definitions[step.name]
            return [] if step.written <= self._settled else step.reasons_to_run(self.backlog)
        except (MedallionError, OSError):
            return ["damaged"]  # its run will say how, and the other tables go on

    def _work(self, name: str) -> list[str]:
        if self.memory.definitions.get(name) == self._definitions[name]:
            return self._reasons[name]
        return [*self._reasons[name], f"definition {self._definitions[name]}"]

    def _waits_for_schedule(self, step: Step) -> bool:
        """Not if its time has passed and its input is still there: the daemon was down, or the run failed."""
        if (schedule := step.schedule) is None:
            return False
        setback = self.memory.setbacks.get(step.name)
        if (setback and not setback.failed) or self._reasons[step.name] == ["damaged"]:
            return True
        times: Iterable[dt.datetime] = filter(None, (self.backlog.pending(spec.name).since for spec in step.tables))
        return all(self.now < next_tick(schedule, since) + SCHEDULE_GRACE for since in times)


def _short(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def with_followers(steps: Sequence[Step], first: Collection[str], held: Collection[str]) -> list[Step]:
    """The steps named first, and all that read or check against what those write. A held step ends its branch."""
    chosen, written = [], set[str]()
    for step in steps:
        if step.name in first or (step.name not in held and written & (step.upstream | step.read_by_checks)):
            chosen.append(step)
            written |= step.written
    return chosen


def _steps_below(steps: Sequence[Step], names: Collection[str]) -> set[str]:
    below, tables = set(), set[str]()
    for step in steps:
        if not tables.isdisjoint(step.upstream):
            below.add(step.name)
        if step.name in below or step.name in names:
            tables |= step.written
    return below
