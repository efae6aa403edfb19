import pytest

from medallion_assets.layers.steps import steps_of
from medallion_assets_tests.shop import DAILY, EQUALS_SILVER, FACT, ORDERS, money, open_shop, order, revenue
from medallion_assets_tests.support import change


@pytest.mark.parametrize(
    ("sql", "check", "words", "keys"),
    [
        ("select day, 1 as orders from t", "schema", "revenue is missing", []),
        ("select day, 1 as orders, 'x' as revenue from t", "schema", "is String", []),
        ("select day, 1 as orders, 1 as revenue, 2 as more from t", "schema", "gives more", []),
        (
            "select day, 1 as orders, sum(amount) / 7 as revenue from t group by day",
            "schema",
            "exactly",
            ["day=2026-03-01"],
        ),
        ("select 'infinity'::date as day, 1 as orders, 1 as revenue", "schema", "'infinity'", ["day=null"]),
        ("select day, 1 as orders, amount as revenue from t", "unique_key", "share a key", ["day=2026-03-01"]),
    ],
)
def test_a_model_that_breaks_its_contract_leaves_the_last_release(house, sql, check, words, keys):
    open_shop(house).land(order(1, 1, 1, 10), order(2, 2, 1, 20))
    house.run()
    before, stored = house.snapshots(), set((house.root / "lake/gold").rglob("*.parquet"))
    house.product({"daily": DAILY | {"sql": sql}})

    (finding,) = house.run(may_block=True).findings("test_mart.daily")
    assert (finding.check, finding.blocking, finding.keys) == (check, True, keys)
    assert words in finding.message
    assert house.snapshots() == before
    assert set((house.root / "lake/gold").rglob("*.parquet")) == stored
    assert revenue(house) == money({1: 30})


def test_a_key_is_unique_across_days(house):
    per_amount = FACT | {"sql": "select amount::bigint as id, day, amount from t"}
    open_shop(house, {"fact": per_amount}).land(order(1, 1, 1, 10))
    house.run()
    house.land(order(2, 2, 2, 10))
    assert house.run(may_block=True).failing("test_mart.fact") == {"unique_key"}


def test_one_failed_check_holds_the_whole_product_and_no_other(house):
    capped = DAILY | {"checks": {"capped": {"sql": "select * from daily where revenue > 100"}}}
    open_shop(house, {"fact": FACT, "daily": capped})
    house.product({"other": FACT}, name="others")
    house.land(order(1, 1, 1, 10))
    house.run()
    house.land(order(2, 2, 2, 500))

    for _ in range(2):
        (finding,) = house.run(may_block=True).findings("test_mart.daily")
        assert (finding.day, finding.keys) == ("2026-03-02", ["day=2026-03-02"])
    assert house.gold("select count(*) from test_mart.fact") == [(1,)]
    assert house.gold("select count(*) from test_mart.other") == [(2,)]

    house.land(order(3, 2, 2, 50, "u"))
    assert house.run().failing("test_mart.daily") == set()
    assert revenue(house) == money({1: 10, 2: 50})


@pytest.mark.parametrize("scope", [{}, {"by": "partition"}])
def test_a_check_may_read_silver_and_runs_as_soon_as_it_is_added(house, scope):
    lossy = DAILY | {"sql": DAILY["sql"].replace("from t", "from t where id <> 2")}
    open_shop(house, {"daily": lossy}).land(order(1, 1, 1, 10), order(2, 2, 1, 20))
    house.run()
    house.product({"daily": lossy | {"checks": {"equals_silver": EQUALS_SILVER | scope}}})
    assert house.run(may_block=True).failing("test_mart.daily") == {"equals_silver"}

    house.product({"daily": DAILY | {"checks": {"equals_silver": EQUALS_SILVER | scope}}})
    house.run()
    house.land(order(3, 3, 2, 5))
    assert house.run().failing("test_mart.daily") == set()


def test_a_warning_lets_the_release_through_and_stands_until_fixed(house):
    check = {"sql": "from daily where revenue > 100", "severity": "warn", "by": "partition"}
    open_shop(house, {"daily": DAILY | {"checks": {"capped": check}}}).land(order(1, 1, 1, 500))
    house.run()
    house.land(order(2, 2, 2, 5))
    assert house.run().failing("test_mart.daily") == {"capped"}
    assert revenue(house) == money({1: 500, 2: 5})
    house.land(order(3, 1, 1, 50, "u"))
    assert house.run().failing("test_mart.daily") == set()


@pytest.mark.parametrize(("limit", "rows"), [({}, 1), ({"max_row_change": "20%"}, 4), ({"max_row_change": 0.8}, 1)])
def test_a_row_count_swing_warns_unless_the_contract_sets_a_limit(house, limit, rows):
    open_shop(house, {"fact": FACT | limit}).land(*(order(n, n, 1, 10) for n in range(1, 5)))
    house.run()
    house.land(*(change("d", 10 + n, before={"id": n}) for n in range(1, 4)))

    failing = house.run(may_block=True).failing("test_mart.fact")
    assert failing == (set() if limit.get("max_row_change") == 0.8 else {"row_count"})
    assert house.gold("select count(*) from test_mart.fact") == [(rows,)]


def test_a_models_row_rules_block(house):
    ruled = FACT | {"columns": ORDERS | {"amount": {"type": "decimal(12,2)", "min": 0}}}
    open_shop(house, {"fact": ruled}).land(order(1, 1, 1, 10), order(2, 2, 1, -1))
    (finding,) = house.run(may_block=True).findings("test_mart.fact")
    assert (finding.message, finding.keys) == ("amount is below its `min`", ["id=2"])
    assert house.rows("test_mart.fact") == []


def test_a_key_may_be_null_and_rows_with_no_day_have_one_total(house):
    open_shop(house).land(order(1, 1, None, 10), order(2, 2, None, 20))
    house.run()
    assert revenue(house) == money({None: 30})
    house.product({"daily": DAILY | {"sql": "select day, 1 as orders, amount as revenue from t"}})
    assert house.run(may_block=True).failing("test_mart.daily") == {"unique_key"}
    house.product({"daily": DAILY, "fact": FACT | {"sql": "select nullif(id, 1) as id, day, amount from t"}})
    house.run()
    assert house.rows("test_mart.fact", "id") == [(2,), (None,)]


def test_a_check_sees_silver_as_far_as_the_enriched_input_has_read_it(house):
    house.write("models/copy.sql", "from t")
    copy = {name: value for name, value in FACT.items() if name != "sql"}
    house.write("contracts/enriched/test/copy.yaml", copy | {"owner": "tests", "model": "models/copy.sql"})
    inputs = {"t": {"table": "test_enriched.copy", "by": "partition"}}
    open_shop(house, {"daily": DAILY | {"inputs": inputs, "checks": {"equals_silver": EQUALS_SILVER}}})
    house.land(order(1, 1, 1, 10))
    house.run()
    house.land(order(2, 2, 1, 5))
    workspace = house.workspace()
    bronze, silver, _, release = steps_of(workspace.project)
    assert not any(step.run(workspace).blocked for step in (bronze, silver, release))
    house.run()
    assert revenue(house) == money({1: 15})


def test_a_check_may_show_an_interval(house):
    check = {"sql": "select day, day::timestamp - timestamp '2026-01-01' as age from daily where revenue > 10"}
    open_shop(house, {"daily": DAILY | {"checks": {"small": check}}}).land(order(1, 1, 1, 10))
    house.run()
    house.land(order(2, 2, 1, 1))
    assert house.run(may_block=True).failing("test_mart.daily") == {"small"}


def test_a_check_by_partition_whose_query_gives_no_day_still_fails_on_the_day_at_fault(house):
    house.source({"id": "long", "day": "date", "amount": "long"}, partition="day")
    small = {"sql": "select sum(amount) from copy having sum(amount) > 99", "by": "partition"}
    copy = {"sql": "select id, day, amount from test_clean.t", "partition": "day", "checks": {"small": small}}
    house.product({"copy": copy})
    house.land(*(change("c", n, {"id": n, "day": f"2026-03-0{n}", "amount": 10**n}) for n in (1, 2)))

    findings = house.run(may_block=True).findings("test_mart.copy")

    assert [(found.check, found.day) for found in findings] == [("small", "2026-03-02")]
