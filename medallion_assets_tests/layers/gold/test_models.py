import random
from collections import defaultdict

import pytest

from medallion_assets_tests.shop import DAILY, FACT, ORDERS, day, money, open_shop, order, revenue
from medallion_assets_tests.support import change, invoke
from medallion_resources.errors import MedallionError

BY_DAY = {"table": "test_clean.t", "by": "partition"}


def files(house, table):
    return {task.file.file_path for task in house.iceberg(table).scan().plan_files()}


def test_a_change_rebuilds_its_day_and_the_day_that_a_row_left(house):
    open_shop(house).land(order(1, 1, 1, 10), order(2, 2, 2, 20), order(3, 3, 3, 30), order(4, 4, None, 5))
    house.run()
    before = files(house, "test_mart.daily")
    house.land(order(5, 1, 2, 10, "u"))

    assert house.run().changed_days("test_mart.daily") == {"2026-03-01", "2026-03-02"}
    assert revenue(house) == money({2: 30, 3: 30, None: 5})
    assert len(before & files(house, "test_mart.daily")) == 2


def test_a_row_that_stays_the_same_keeps_its_stamp(house):
    open_shop(house, {"fact": FACT}).land(order(1, 1, 1, 10), order(2, 2, 1, 20))
    house.run()
    first = dict(house.rows("test_mart.fact", "id", "updated_at"))
    house.land(order(3, 2, 1, 21, "u"))
    house.run()

    second = dict(house.rows("test_mart.fact", "id", "updated_at"))
    assert second[1] == first[1]
    assert second[2] > first[2]


def test_a_run_with_nothing_new_and_a_repeated_rebuild_commit_nothing(house):
    open_shop(house).land(order(1, 1, 1, 10))
    house.run()
    before, copy = house.snapshots(), (house.root / "lake/gold.duckdb").stat().st_mtime_ns

    house.run()
    house.run({"test_mart.daily": [day(1), day(2)]})
    assert house.snapshots() == before
    assert (house.root / "lake/gold.duckdb").stat().st_mtime_ns == copy


def test_a_changed_model_rebuilds_every_day(house):
    open_shop(house).land(order(1, 1, 1, 10), order(2, 2, 2, 20))
    house.run()
    house.product({"daily": DAILY | {"sql": DAILY["sql"].replace("sum(amount)", "2 * sum(amount)")}})
    house.run()
    assert revenue(house) == money({1: 20, 2: 40})


def test_a_polars_model_may_import_the_projects_modules(house):
    house.write("models/rates.py", "TAX = 2")
    house.write(
        "models/daily.py",
        "import polars as pl\nfrom .rates import TAX\n"
        "def daily(t):\n    return t.group_by('day').agg(orders=pl.len(), revenue=pl.col('amount').sum() * TAX)",
    )
    model = {key: value for key, value in DAILY.items() if key != "sql"} | {"model": "models.daily:daily"}
    open_shop(house, {"daily": model}).land(order(1, 1, 1, 10))
    house.run()
    house.write("models/rates.py", "TAX = 3")
    house.run()
    assert revenue(house) == money({1: 30})


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow), pytest.param(2, marks=pytest.mark.slow)])
def test_all_three_ways_to_read_an_input_equal_a_plain_calculation(house, seed):
    house.source(ORDERS, partition="day")
    house.source({"line": "long", "id": "long", "sku": "long"}, "lines")
    house.source({"sku": "long", "price": "long"}, "prices")
    house.source({"one": "long", "factor": "long"}, "factors")
    value = {
        "sql": """select day, sum(price * (select coalesce(max(factor), 1) from factors)) as value
                  from t join lines using (id) join prices using (sku) group by day""",
        "inputs": {
            "t": BY_DAY,
            "lines": {"table": "test_clean.lines", "by": ["id"]},
            "prices": {"table": "test_clean.prices", "by": ["sku"]},
            "factors": "test_clean.factors",
        },
        "key": ["day"],
        "partition": "day",
        "columns": {"day": "date", "value": "long"},
    }
    rolling = value | {
        "sql": "select day, sum(value) over (order by day range interval 2 days preceding) as value from v",
        "inputs": {"v": {"table": "test_mart.value", "by": "partition", "lookback": 2}},
    }
    house.product({"rolling": rolling, "value": value})
    rand, lsn = random.Random(seed), 0
    keys = {"t": ("id", 8), "lines": ("line", 12), "prices": ("sku", 3), "factors": ("one", 1)}
    state = {name: {} for name in keys}
    for touched in (["t", "lines", "prices"], ["lines"], ["prices"], ["t"], [rand.choice(["factors", "lines"])]):
        for name in touched:
            (key, count), events = keys[name], []
            for _ in range(2 if state[name] else 2 * count):
                lsn, number = lsn + 1, rand.randrange(count)
                row = {
                    "t": {"day": str(day(rand.randint(1, 7))), "amount": "1"},
                    "lines": {"id": rand.randrange(8), "sku": rand.randrange(3)},
                    "prices": {"price": rand.randint(1, 99)},
                    "factors": {"factor": rand.randint(2, 5)},
                }[name]
                if rand.random() < 0.15:
                    state[name].pop(number, None)
                    events.append(change("d", lsn, before={key: number}))
                else:
                    state[name][number] = row
                    events.append(change("u", lsn, {key: number, **row}))
            house.land(*events, table=name)
        house.run()

        expected = defaultdict(int)
        for line in state["lines"].values():
            if line["id"] in state["t"] and line["sku"] in state["prices"]:
                factor = state["factors"].get(0, {"factor": 1})["factor"]
                expected[int(state["t"][line["id"]]["day"][-2:])] += state["prices"][line["sku"]]["price"] * factor
        assert house.rows("test_mart.value", "day", "value") == [(day(n), expected[n]) for n in sorted(expected)]
        assert house.rows("test_mart.rolling", "day", "value") == [
            (day(n), sum(expected.get(n - back, 0) for back in range(3))) for n in sorted(expected)
        ]


def test_a_change_to_a_joined_input_builds_only_the_days_that_hold_its_keys(house):
    house.source({"id": "long", "note": "string"}, "notes")
    noted = FACT | {
        "sql": "select t.*, note from t left join notes using (id)",
        "inputs": {"t": BY_DAY, "notes": {"table": "test_clean.notes", "by": ["id"]}},
        "columns": ORDERS | {"note": "string"},
    }
    open_shop(house, {"fact": noted}).land(order(1, 1, 1, 10), order(2, 2, 2, 20))
    house.land(change("c", 1, {"id": 1, "note": "a"}), table="notes")
    house.run()
    house.land(change("c", 2, {"id": 2, "note": "b"}), table="notes")

    assert house.run()["test_mart.fact"].tables[0].audited_days == {day(2)}
    assert house.rows("test_mart.fact", "id", "note") == [(1, "a"), (2, "b")]


def test_a_models_failure_quotes_no_row(house):
    house.source({"id": "long", "email": "string"})
    numbers = {
        "sql": "select email::int as n from t",
        "inputs": {"t": "test_clean.t"},
        "key": ["n"],
        "columns": {"n": "int"},
    }
    house.product({"numbers": numbers})
    house.land(change("c", 1, {"id": 1, "email": "someone@example.com"}))
    with pytest.raises(MedallionError, match="Conversion Error") as raised:
        house.run()
    assert "someone" not in str(raised.value)


def test_an_error_that_quotes_half_a_character_is_explained_as_any_other(house):
    broken = "select id from test_clean.t where json_extract(v, 'a') = 1"
    house.source({"id": "long", "v": "string"}, checks={"parses": {"sql": broken, "severity": "warn"}})
    house.land(change("c", 1, {"id": 1, "v": f'{{"{"é" * 200}" 1}}'}))
    (finding,) = house.run(may_block=True).findings("test_clean.t")
    assert "Invalid Input Error (the value is left out" in finding.message
    for query in (broken, f"explain analyze {broken}"):
        assert "failed: Invalid Input Error: Malformed" in invoke(house, "sql", "--all-layers", query, status=2)
    house.source({"id": "long", "v": "string"})
    house.product({"parsed": {"sql": broken}})
    with pytest.raises(MedallionError, match=r"Invalid Input Error \(the value is left out"):
        house.run()
