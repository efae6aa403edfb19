"""Laws 1 to 3 and 6 under seeded faults, against plain Python. `LAW_SEEDS=50 pytest` tries more seeds."""

import datetime as dt
import json
import os
from collections import Counter, defaultdict
from random import Random

import polars as pl
import pytest

from medallion_assets.lake import removal, table
from medallion_assets.layers.bronze.sync import sync_bronze
from medallion_assets.layers.silver import draft, rewrite, staging
from medallion_assets.layers.silver.sync import sync_silver
from medallion_assets.runtime import chunks
from medallion_assets_tests.layers.silver.database import DAYS, Database, fold

SEEDS = range(int(os.environ.get("LAW_SEEDS", "1")))
COLUMNS = {"id": "long", "amount": {"type": "long", "min": 0}, "day": "date", "note": "string"}
ANY_DELETION = {"max_deleted": "100%", "marker": "_DONE"}
EPOCH = dt.date(1970, 1, 1)


class CrashError(Exception):
    pass


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    """So that a few hundred records make many chunks, spills, key ranges and files."""
    for module, name, value in [
        (staging, "BUCKET_ROWS", 45),
        (staging, "_SAMPLE_EVERY", 3),
        (table, "FILE_ROWS", 40),
        (draft, "FILE_ROWS", 6),
        (rewrite, "FILE_ROWS", 6),
        (rewrite, "_SMALL_FILE_ROWS", 4),
        (removal, "MIN_MARKED_ROWS", 3),
        (removal, "MAX_DELETED_SHARE", 0.5),
        (chunks, "CHUNK_ROWS", 50),
    ]:
        monkeypatch.setattr(module, name, value)


def crash_before_commit(house, name):
    commit = table.Table.commit

    def failing(self, *arguments, **options):
        if self.spec.name == name:
            raise CrashError
        return commit(self, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(table.Table, "commit", failing)
        with pytest.raises(CrashError):
            house.run()


def cut(random, items, count):
    edges = [len(items) * n // count + random.randint(-5, 5) for n in range(1, count)]
    return [items[low:high] for low, high in zip([0, *edges], [*edges, None], strict=True)]


def day_of(number):
    return None if number is None else EPOCH + dt.timedelta(number)


def current(house):
    rows = house.rows("test_clean.t", *COLUMNS)
    return [(key, amount, day and (day - EPOCH).days, note) for key, amount, day, note in rows]


def as_rows(by_key):
    return sorted((key, *values) for key, values in by_key.items())


def add_gold(house):
    daily = {
        "sql": "select day, sum(amount) as amount from t where day is not null group by day",
        "inputs": {"t": {"table": "test_clean.t", "by": "partition"}},
        "key": ["day"],
        "partition": "day",
        "columns": {"day": "date", "amount": "long"},
    }
    house.product({"agg_daily": daily})


def assert_gold(house, rows):
    totals = defaultdict(int)
    for _, amount, day, _ in rows:
        totals[day_of(day)] += amount
    totals.pop(None, None)
    assert dict(house.gold("select day, amount from test_mart.agg_daily")) == totals


def drop_silver(house):
    catalog = house.catalog()
    for namespace in ("test_clean", "test_quarantine"):
        for name in catalog.list_tables(namespace):
            catalog.drop_table(name)


def silver_rows(house):
    """With their lineage."""
    catalog = house.catalog()
    names = [".".join(name) for space in ("test_clean", "test_quarantine") for name in catalog.list_tables(space)]
    return {name: Counter(tuple(row.values()) for row in house.rows(name)) for name in names}


def run_silver(house, **options):
    workspace = house.workspace()
    sync_bronze(workspace, workspace.project.sources[0])
    outcome = sync_silver(workspace, workspace.project.sources[0], **options)
    assert not outcome.blocked, outcome.tables[0].findings
    return outcome


def assert_rebuild_is_the_same(house):
    before = silver_rows(house)
    drop_silver(house)
    run_silver(house)
    assert silver_rows(house) == before


def faulty_stream(random, database, connector):
    """Lines, each with the change that it holds or with what else it is."""
    changes = database.log + random.sample(database.log, 25)
    stream = [(json.dumps(change.event(connector, random.randrange(10**9))), change) for change in changes]
    for change in random.sample([change for change in database.log if change.op == "u"], 9):
        line = json.dumps(change.event(connector, 0))
        wrong = change._replace(position=10_000, time=10_000, values=(random.choice([-1, 1.5]), None, "wrong"))
        stream += [(line[: random.randrange(1, len(line))], "bad"), (json.dumps(wrong.event(connector, 0)), "bad")]
        stream += [(random.choice(["null", '{"ts_ms": 1}']), "control")]
    random.shuffle(stream)
    return stream


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("connector", "crash_at"),
    [
        ("postgres", "test_clean.t"),
        pytest.param("mysql", "test_clean.t_history", marks=pytest.mark.slow),
        pytest.param("sqlserver", "test_quarantine.t", marks=pytest.mark.slow),
    ],
)
def test_changes_in_any_order_and_batches_give_the_databases_table(house, connector, crash_at, seed):
    random = Random(f"{connector} {seed}")
    database = Database(random, steps=110)
    house.source(COLUMNS, partition="day", outdated_rows="warn")
    add_gold(house)
    seen = []
    for number, batch in enumerate(cut(random, faulty_stream(random, database, connector), 4)):
        house.land(*(line for line, _ in batch))
        seen += [meaning for _, meaning in batch]
        if number == 1:
            crash_before_commit(house, crash_at)
            continue
        house.run()
        changes = [each for each in seen if not isinstance(each, str)]
        assert current(house) == as_rows(fold(changes))
        assert_gold(house, current(house))
        assert len(house.rows("test_clean.t_history")) == len(set(changes))
        assert len(house.reasons()) == seen.count("bad")
    assert current(house) == as_rows(database.rows)
    assert_rebuild_is_the_same(house)


def random_events(random):
    events = [
        {"id": random.randrange(70), "amount": random.randrange(-1, 9), "day": day, "note": random.choice("ab")}
        for day in random.choices([None, *[20_000, 20_003, 20_008, 20_030] * 4], k=130)
    ]
    events += random.choices(events, k=50)
    random.shuffle(events)
    return events


def first_arrivals(events):
    kept, reasons = [], []
    for event in events:
        if event["amount"] < 0:
            reasons.append("below_min")
        elif event in kept:
            continue
        elif any(other["id"] == event["id"] for other in kept):
            reasons.append("conflicting_duplicate")
        else:
            kept.append(event)
    return [tuple(event.values()) for event in kept], reasons


@pytest.mark.parametrize("seed", SEEDS)
def test_events_in_any_batches_keep_the_first_of_each_key(house, seed):
    random, seen = Random(seed), []
    house.source(COLUMNS, format="events", partition="day")
    add_gold(house)
    for number, batch in enumerate(cut(random, random_events(random), 4)):
        house.land(*batch)
        seen += batch
        if number == 1:
            crash_before_commit(house, "test_clean.t")
            continue
        house.run()
        rows, reasons = first_arrivals(seen)
        assert Counter(current(house)) == Counter(rows)
        assert [reason for reason, _ in house.reasons()] == reasons
        assert_gold(house, rows)
    assert_rebuild_is_the_same(house)


def random_extracts(random):
    """Files in order of arrival, each with its batch day. Some days are late, and some have two parts."""
    keys = {day: random.sample(range(50), 40) for day in (1, 2, 3, 4)}
    parts = [(day, keys[day]) for day in (1, 3)] + [(day, keys[day][half::2]) for day in (2, 4) for half in (0, 1)]
    random.shuffle(parts)
    return [(day, [(key, random.randrange(-1, 6), random.choice(DAYS), "n") for key in part]) for day, part in parts]


def land_extract(house, number, day, rows):
    house.land(
        *(dict(zip(COLUMNS, row, strict=True)) for row in rows), name=f"{number}/batch_date=2026-01-0{day}/a.jsonl"
    )
    house.land(name=f"{number}/batch_date=2026-01-0{day}/_DONE")


def latest_rows(files, mode):
    by_day = sorted(files, key=lambda file: file[0])
    latest = {row[0]: row for _, rows in by_day for row in rows if row[1] >= 0}
    present = {row[0] for day, rows in files if day == by_day[-1][0] for row in rows}
    return sorted(row for key, row in latest.items() if mode == "changes" or key in present)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("mode", ["changes", "full"])
def test_extracts_in_any_order_give_each_keys_latest_version(house, mode, seed):
    files = random_extracts(Random(f"{mode} {seed}"))
    house.source(COLUMNS, format="extract", mode=mode, partition="day", **(ANY_DELETION if mode == "full" else {}))
    for number, (day, rows) in enumerate(files):
        land_extract(house, number, day, rows)
        if number == 2:
            crash_before_commit(house, "test_clean.t")
        elif number:
            house.run()
            assert current(house) == latest_rows(files[: number + 1], mode)
    assert len(house.rows("test_clean.t_history")) + len(house.reasons()) == sum(len(rows) for _, rows in files)
    assert_rebuild_is_the_same(house)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", ["debezium", "events", "extract"])
def test_records_split_again_under_a_fixed_contract_equal_a_fresh_load(house, kind, seed):
    random = Random(f"{kind} {seed}")
    options = {"format": kind, "partition": "day"} | ({"mode": "full", **ANY_DELETION} if kind == "extract" else {})
    house.source(COLUMNS | {"amount": {"type": "long", "max": 1}}, **options)
    if kind == "debezium":
        house.land(*(line for line, _ in faulty_stream(random, Database(random, steps=60), "postgres")))
    elif kind == "events":
        house.land(*random_events(random))
    else:
        for number, (day, rows) in enumerate(random_extracts(random)):
            land_extract(house, number, day, rows)
    run_silver(house)
    house.source(COLUMNS, **options)
    run_silver(
        house, redo=pl.DataFrame(house.rows("raw_app.t", "_batch", "_ordinal"), ["_batch", "_ordinal"], orient="row")
    )
    assert_rebuild_is_the_same(house)


def test_a_run_can_stop_at_a_batch_and_redo_only_some_records(house):
    house.source(COLUMNS | {"amount": {"type": "long", "max": 1}}, format="extract")
    for key in range(3):
        house.land({"id": key, "amount": 1})
        house.land({"id": key, "amount": 2})
    run_silver(house, through_batch=4)
    house.source(COLUMNS, format="extract")
    run_silver(house, redo=pl.DataFrame({"_batch": [4], "_ordinal": [0]}))
    assert house.rows("test_clean.t", "id", "amount") == [(0, 1), (1, 2)]
    run_silver(house)
    assert house.rows("test_clean.t", "id", "amount") == [(0, 1), (1, 2), (2, 2)]
    assert house.reasons() == [("above_max", "amount")]
