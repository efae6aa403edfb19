"""One seeded story: operations in random order, each cut short by faults, with the lake checked after every one."""

import contextlib
import datetime as dt
import functools
import itertools
import random
import shutil
from collections import Counter

import pytest

from medallion_assets.contract.project import load_project
from medallion_assets.operations.maintain import maintain
from medallion_assets.operations.recover import recover
from medallion_assets.operations.replay.bounds import Bounds
from medallion_assets.operations.replay.decide import reject_replay
from medallion_assets.operations.replay.promote import approve_replay, roll_back_replay
from medallion_assets.operations.replay.start import start_replay
from medallion_assets.runtime.workspace import Workspace
from medallion_assets_tests.operations.erase.support import erase
from medallion_assets_tests.shop import certify, day
from medallion_assets_tests.simulation import checks, shop
from medallion_assets_tests.simulation.faults import MODES, Fault, Injector
from medallion_assets_tests.simulation.model import BUG, CUSTOMERS, Model, Record, State
from medallion_assets_tests.support import Killed, Lakehouse, marking_deletes
from medallion_resources.errors import MedallionError

MISREAD = [Record(n, 100 + n, n % shop.DAYS + 1, n + 1, misread=True) for n in range(8)]
FIRST = [MISREAD[:2], MISREAD[2:4], MISREAD[4:6], MISREAD[6:]]  # enough small files to compact
PREPARED_DAYS = frozenset({1, 2})
# Each operation's share of the choices; and about how many points, and how many commits, it passes.
OPERATIONS = {
    "run": (5, 55, 9),
    "backfill": (1, 45, 8),
    "certify": (2, 65, 12),
    "start": (1, 55, 14),
    "approve": (3, 85, 24),
    "rollback": (6, 80, 26),
    "reject": (0.5, 16, 7),
    "maintain": (2, 30, 4),
    "age": (1, 125, 15),
    "erase": (2, 340, 50),
    "lose_catalog": (1, 22, 19),
    "move": (0.5, 380, 19),
}
RECOVERIES = ("lose_catalog", "move")


class _House(Lakehouse):
    """Each workspace opens the lake anew. The contracts and code are loaded again only if their text has changed."""

    def workspace(self):
        files = [*self.root.glob("contracts/**/*.yaml"), *self.root.glob("models/*"), *self.root.glob("*.py")]
        return Workspace.of(_project(self.root, frozenset((file, file.read_bytes()) for file in files)))


@functools.lru_cache(maxsize=32)
def _project(root, _texts):
    return load_project(root)


class Stage:
    """Where schedules are played. The lake that they start from is built once, and copied back into its place."""

    def __init__(self, folder):
        self.folder, self._prepared = folder, {}

    def empty(self):
        shutil.rmtree(self.folder / "play", ignore_errors=True)
        return _House(self.folder / "play" / "project")

    def open(self, kind):
        house, kept = self.empty(), self.folder / kind
        if kind in self._prepared:
            shutil.copytree(kept, house.root)
        else:
            shop.open_shop(house, kind, BUG)
            for number, records in enumerate(FIRST):
                shop.deliver(house, kind, number, records)
                house.run()
            shop.open_shop(house, kind)
            self._prepared[kind] = _start(house, PREPARED_DAYS)
            shutil.copytree(house.root, kept)
        return house, self._prepared[kind]


def _start(house, days):
    replay = start_replay(house.workspace(), "t", Bounds(first=day(min(days)), last=day(max(days)))).replay
    assert replay.status == "ready"
    return replay.id


class Schedule:
    def __init__(self, stage, seed):
        self.dice, self.log = random.Random(seed), []
        self.model = Model(shop.FORMATS[seed % len(shop.FORMATS)])
        self.replay_days, self.replays = {}, {}
        self.marks_deletes = seed % 4 != 3  # in the others, every file that loses a row is rewritten
        if seed % 10 == 1:  # from nothing, so that tables are created too
            self.house = stage.empty()
            shop.open_shop(self.house, self.model.format)
        else:
            self.house, prepared = stage.open(self.model.format)
            self.model.deliveries += FIRST
            self.replay_days[prepared], self.replays[prepared] = PREPARED_DAYS, "ready"
        self.is_new = not self.model.deliveries
        self.silver = self.gold = len(self.model.deliveries)  # how many deliveries each has shown
        self.asked, self.erased = set(), set()  # an erasure that was cut short may have happened or not
        self.unfinished = {}  # what an operator would have to repeat
        self.certified, self.is_aged = set(), False
        self.seen, self.passed, self.hit = None, set(), Counter()
        self._numbers = itertools.count(1)

    def play(self, length=3):
        with marking_deletes() if self.marks_deletes else contextlib.nullcontext():
            self._play(length)

    def _play(self, length):
        for _ in range(length):
            possible = [name for name in OPERATIONS if self._is_possible(name)]
            name = self.dice.choices(possible, [OPERATIONS[name][0] for name in possible])[0]
            if name == "run" or self.is_new or self.dice.random() < 0.6:
                self.deliver()
            work = getattr(self, f"_{name}")()
            # Half the time the next operation finds the wreck. Nothing else runs before a recovery.
            for fault in (self._fault(name), self._fault(name), None):
                if self.attempt(name, work, fault) or (name not in RECOVERIES and self.dice.random() < 0.5):
                    break
        self.settle()

    def settle(self):
        for name, work in [*self.unfinished.items(), ("run", self.house.run)]:
            self.attempt(name, work, None)
        self.assert_settled()

    def assert_settled(self):
        assert self.asked == self.erased
        state = State(len(self.model.deliveries), self._fixed, frozenset(self.erased))
        checks.assert_settled(self.house, self.model, state, self.is_aged)

    def attempt(self, name, work, fault):
        """Whether it came to its end."""
        injector, failure = Injector(self.house.root / "lake", fault), None
        self.log.append(f"{name}, {fault or 'no fault'}")
        try:
            with injector.armed():
                work()
        except (Killed, MedallionError, OSError) as error:  # the command line makes a sentence of the last two
            if not injector.hit:
                raise
            failure = error
        finally:
            self.log[-1] += f": {injector.hit or 'none'} of {len(injector.passed)}"
        self.passed |= {(name, point) for point in injector.passed}
        if injector.hit:
            self.hit[name, injector.hit, fault.mode] += 1
        if failure is None or name not in RECOVERIES:
            self.check(name)
        return failure is None

    def _fault(self, name):
        commits_only, more = self.dice.random() < 0.4, 2 if self.is_new and not self.gold else 1
        return Fault(
            self.dice.choice(MODES), self.dice.randrange(more * OPERATIONS[name][1 + commits_only]), commits_only
        )

    def check(self, name):
        before, self.seen = self.seen, checks.Seen(self.house.workspace())
        self.replays = {each: self.seen.replays[each] for each in self.replay_days}
        doubtful = sorted(self.asked - self.erased)
        choices = [
            frozenset({*self.erased, *some})
            for n in range(len(doubtful) + 1)
            for some in itertools.combinations(doubtful, n)
        ]
        self.silver, self.gold = checks.states_shown(
            self.seen, self.model, self.silver, self.gold, self._fixed, choices
        )
        if before and name in ("run", "backfill", "start", "reject", "maintain", "age", "move") and not doubtful:
            assert self.seen.on_days(self.certified) == before.on_days(self.certified), "a certified day has changed"

    @property
    def _fixed(self):
        return frozenset(number for each in self._with("approved") for number in self.replay_days[each])

    def _with(self, status):
        return [each for each in self.replays if self.replays[each] == status]

    def _is_possible(self, name):
        if self.is_new and not self.silver:
            return name in ("run", "maintain")
        if (self.is_aged or self.is_new) and name in ("start", "approve", "reject", "rollback"):
            return False
        # An erasure ends open replays, and takes away what a rollback would return to.
        return {
            "start": not self._with("ready") and self.asked == self.erased,
            "approve": self._with("ready") and self.asked == self.erased,
            "reject": self._with("ready") and self.asked == self.erased,
            "rollback": self._with("approved") and not self._with("ready") and not self.asked,
            "erase": len(self.asked) < 2,
        }.get(name, True)

    def deliver(self):
        """New rows, changes, late changes, deletes, broken records and repeats, of erased people too."""
        dice, kind, records = self.dice, self.model.format, []
        earlier = [
            each for records in self.model.deliveries for each in records if each.fate != "broken" and not each.misread
        ]
        for key in dice.sample(range(12), dice.randint(2, 4)):
            number = next(self._numbers)
            position = number if dice.random() < 0.25 else 200 + number
            fate = dice.choices(["row", "broken", "deleted"], [6, 1, kind == "debezium"])[0]
            key = 20 + number if kind == "events" else key
            records.append(Record(key, position, dice.randint(1, shop.DAYS), 1000 + number, fate))
        if earlier and (repeat := dice.choice(earlier)).id not in [record.id for record in records]:
            records.append(repeat)
        shop.deliver(self.house, kind, len(self.model.deliveries), records)
        self.model.deliveries.append(records)
        self.log.append(f"deliver {records}")

    def _run(self):
        def work():
            self.house.run()
            self.silver = self.gold = len(self.model.deliveries)

        return work

    def _backfill(self):
        days = [day(self.dice.randint(1, shop.DAYS))]
        return lambda: self.house.run(dict.fromkeys(self.house.workspace().project.tables, days))

    def _certify(self):
        def work():
            self.house.run()  # as the daily publish does
            self.certified.update(each.day for each in certify(self.house, 2))

        return work

    def _start(self):
        first = self.dice.randint(1, shop.DAYS)
        days = frozenset(range(first, min(first + 1, shop.DAYS) + 1))
        if not any(record.day in days and record.customer not in self.asked for record in MISREAD):
            days = frozenset(range(1, shop.DAYS + 1))
        return lambda: self.replay_days.update({_start(self.house, days): days})

    def _approve(self):
        return self._decision(self._with("ready")[-1], approve_replay, "approved")

    def _rollback(self):
        return self._decision(self._with("approved")[-1], roll_back_replay, "rolled back")

    def _reject(self):
        replay = self._with("ready")[-1]
        del self.replay_days[replay], self.replays[replay]  # whatever is left of it, nobody approves it now
        return lambda: reject_replay(self.house.workspace().lake, replay, "tests")

    def _decision(self, replay, decide, status):
        def work():
            assert decide(self.house.workspace(), replay, "tests").replay.status == status

        return work

    def _maintain(self):
        return lambda: self._tidy(dt.timedelta())

    def _age(self):
        """Maintenance once Bronze's rows, and the first layers' snapshots, are past their periods."""
        self.is_aged = True
        return lambda: self._tidy(dt.timedelta(days=100))

    def _tidy(self, later):
        report = maintain(self.house.workspace(), grace=dt.timedelta(), now=dt.datetime.now(dt.UTC) + later)
        if report.problems:
            raise MedallionError(report.problems[0])

    def _erase(self):
        customer = self.dice.choice(sorted(set(range(CUSTOMERS)) - self.asked))

        def work():
            self.asked.add(customer)
            self.unfinished["erase"] = work
            everyone = sorted(self.asked - self.erased) or [customer]
            erase(self.house.workspace(), "customer", list(map(str, everyone)), "tests")
            self.erased |= self.asked
            del self.unfinished["erase"]

        return work

    def _lose_catalog(self):
        (self.house.root / "lake/catalog.db").unlink()
        return self._recovery()

    def _move(self):
        self.house.root = self.house.root.rename(self.house.root.with_name(f"moved-{next(self._numbers)}"))
        return self._recovery()

    def _recovery(self):
        with pytest.raises(MedallionError, match="medallion recover"):
            self.house.run()

        def work():
            assert recover(self.house.workspace()).left == []

        return work
