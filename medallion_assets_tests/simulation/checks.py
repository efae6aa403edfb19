"""Setting the lake against the model."""

import gzip
import itertools
from dataclasses import replace

import pyarrow.parquet as pq

from medallion_assets.lake.read_only import ReadOnlyLake
from medallion_assets.layers.gold.held_days import pending_restatements
from medallion_assets.operations.replay.store import all_replays
from medallion_assets.operations.verify import verify
from medallion_assets_tests.simulation.model import CUSTOMERS, State, daily_totals, email_of
from medallion_assets_tests.simulation.shop import DAILY, FACT, SILVER

_READ = {SILVER: ("id", "day", "amount"), FACT: ("id", "day", "amount"), DAILY: ("day", "amount")}


class Seen:
    """What a reader finds, without finishing anything that a crash left undone."""

    def __init__(self, workspace):
        lake = ReadOnlyLake(workspace.lake.warehouse)
        workspace = replace(workspace, lake=lake)
        self.rows = {name: _plain(workspace.table(name).view.read(columns).rows()) for name, columns in _READ.items()}
        self.replays = {replay.id: replay.status for replay in all_replays(lake)}
        self.held = {name: {day.day for day in days} for name, days in pending_restatements(workspace).items()}

    def on_days(self, days):
        return {name: [row for row in self.rows[name] if row[-2] in days] for name in (FACT, DAILY)}

    def gold_is(self, model, state):
        """Apart from certified days that it says are waiting. A key that has left or joined one counts as it was."""
        fact = {row[0]: row for row in model.fact(state)}
        earlier = {row for taken in range(state.taken) for row in model.fact(replace(state, taken=taken))}
        held = self.held.get(FACT, set())
        for row in self.rows[FACT]:
            key, day, _ = row
            has_moved = key in fact and fact[key][1] != day
            if has_moved and (day in held or (fact[key][1] in held and row in earlier)):
                fact[key] = row
        if len({row[0] for row in self.rows[FACT]}) < len(self.rows[FACT]):
            return False
        for name, rows in ((FACT, fact.values()), (DAILY, daily_totals(fact.values()))):
            differing = set(self.rows[name]) ^ set(rows)
            if len(set(self.rows[name])) < len(self.rows[name]):
                return False
            if any(row[-2] not in self.held.get(name, set()) for row in differing):
                return False
        return True


def states_shown(seen, model, silver_from, gold_from, fixed, erased_choices):
    """How many deliveries Silver and Gold show. Each shows whole ones, never fewer than before, under the same
    replays and erasures; and both Gold tables show the same ones.
    """
    for erased, silver in itertools.product(erased_choices, range(silver_from, len(model.deliveries) + 1)):
        if seen.rows[SILVER] == model.current(State(silver, fixed, erased)):
            for gold in range(gold_from, len(model.deliveries) + 1):
                if seen.gold_is(model, State(gold, fixed, erased)):
                    return silver, gold
    latest = State(len(model.deliveries), fixed, erased_choices[-1])
    raise AssertionError(f"The lake shows {seen.rows}, held {seen.held}. Up to date it has {model.current(latest)}.")


def assert_settled(house, model, state, is_aged):
    """After a run with no fault: nothing lost, doubled or left behind, as pyiceberg and DuckDB read it."""
    workspace = house.workspace()
    seen = Seen(workspace)
    states_shown(seen, model, state.taken, state.taken, state.fixed, [state.erased])
    for name, columns in _READ.items():
        assert _plain(house.rows(name, *columns)) == seen.rows[name], name
    for name in (FACT, DAILY):
        assert _plain(house.gold(f"select {', '.join(_READ[name])} from {name}")) == seen.rows[name], name
    places = house.rows("raw_app.t", "_batch", "_ordinal")
    # Retention takes whole deliveries, oldest first, and their quarantine with them.
    kept = [replace(model, deliveries=model.deliveries[n:]) for n in range(len(model.deliveries) + 1 if is_aged else 1)]
    assert len(places) == len(set(places)), "Bronze has a record twice"
    assert len(places) in [sum(map(len, each.deliveries)) for each in kept], "Bronze"
    assert len(house.rows("test_quarantine.t")) in [each.quarantined(state) for each in kept], "quarantine"
    if model.format != "events":
        # A later change to an erased person's row leaves a delete that names nobody.
        changes = house.rows(f"{SILVER}_history", "id", "customer")
        keys = [key for key, customer in changes if customer is not None or key % CUSTOMERS not in state.erased]
        assert keys == model.history_ids(state), "history"
    differing = [(verdict.table, verdict.summary) for verdict in verify(workspace) if not verdict.ok]
    assert not differing, differing
    if state.erased:
        assert files_naming(house.root / "lake", [email_of(customer).encode() for customer in state.erased]) == []


def files_naming(folder, needles):
    def content(path):
        raw = path.read_bytes()
        if raw.startswith(b"PAR1") and raw.endswith(b"PAR1"):
            return raw + repr(pq.ParquetFile(path).read().to_pydict()).encode()
        return gzip.decompress(raw) if raw.startswith(b"\x1f\x8b") else raw

    files = {path: content(path) for path in folder.rglob("*") if path.is_file()}
    return [str(path.relative_to(folder)) for path, text in files.items() if any(each in text for each in needles)]


def _plain(rows):
    return sorted(tuple(getattr(value, "day", value) for value in row) for row in rows)
