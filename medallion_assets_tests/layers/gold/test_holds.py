"""A release agrees with itself while a certified day is held, and only complete days are certified."""

import datetime as dt

import pytest

from medallion_assets.operations.certify import certify_by_hand, certify_complete_days, stalled_streams
from medallion_assets_tests.operations.replay.support import approve, start
from medallion_assets_tests.shop import DAILY, FACT, ORDERS, certify, day, money, open_shop, order, revenue
from medallion_assets_tests.support import change, invoke

TOTAL = {
    "sql": "select 1 as id, sum(revenue) as revenue from test_mart.daily",
    "key": ["id"],
    "columns": {"id": "long", "revenue": "decimal(18,2)"},
}


def assert_release(house, by_day):
    assert revenue(house) == money(by_day)
    assert house.gold("select day, sum(amount) from test_mart.fact group by day order by day") == house.gold(
        "select day, revenue from test_mart.daily order by day"
    )
    assert house.gold("select revenue from test_mart.total") == [(sum(by_day.values()),)]


def test_orders_that_leave_and_enter_a_certified_day_count_once_while_open_days_go_on(house):
    open_shop(house, {"fact": FACT, "daily": DAILY, "total": TOTAL})
    house.land(order(1, 1, 1, 100), order(2, 2, 1, 20), order(3, 3, 2, 3))
    house.run()
    certify(house, through=1)
    house.land(order(4, 1, 2, 100, "u"), order(5, 3, 1, 3, "u"), order(6, 4, 2, 4000))
    house.run()
    assert_release(house, {1: 120, 2: 4003})
    house.land(order(7, 1, 3, 500, "u"), order(8, 5, 3, 50000))
    house.run()
    assert_release(house, {1: 120, 2: 4003, 3: 50000})
    invoke(house, "verify")
    before = house.snapshots()
    house.run()
    assert house.snapshots() == before
    approve(house, start(house, "test_mart.daily", bounds={"pending": True}))
    assert_release(house, {1: 23, 2: 4000, 3: 50500})


def test_a_late_order_that_was_never_published_may_move_to_an_open_day(house):
    open_shop(house).land(order(1, 1, 1, 100))
    house.run()
    certify(house, through=1)
    house.land(order(2, 2, 1, 20), order(3, 3, 1, 3))
    house.run()
    house.land(order(4, 2, 2, 20, "u"), order(5, 1, 2, 100, "u"))
    house.run()
    assert revenue(house) == money({1: 100, 2: 20})


@pytest.mark.parametrize(
    "detour", [order(4, 1, 2, 100, "u"), order(4, 1, 1, 100, "d") | {"before": {"id": 1}, "after": None}]
)
def test_an_order_that_reaches_an_open_day_by_a_detour_counts_once(house, detour):
    open_shop(house, {"fact": FACT, "daily": DAILY, "total": TOTAL})
    house.land(order(1, 1, 1, 100), order(2, 2, 2, 20), order(3, 3, 3, 3))
    house.run()
    certify(house, through=2)
    for record in (detour, order(5, 4, 3, 4000), order(6, 1, 3, 100, "u")):
        house.land(record)
        house.run()
    assert_release(house, {1: 100, 2: 20, 3: 4003})
    invoke(house, "verify")
    approve(house, start(house, "test_mart.daily", bounds={"pending": True}))
    assert_release(house, {2: 20, 3: 4103})


def test_a_sum_of_enriched_rows_waits_for_a_move_that_it_cannot_hold(house):
    house.write("models/copy.sql", "from test_clean.t")
    copy = {"owner": "tests", "model": "models/copy.sql", "key": ["id"], "partition": "day", "columns": ORDERS}
    house.write("contracts/enriched/test/copy.yaml", copy)
    open_shop(house, {"daily": DAILY | {"inputs": {"t": "test_enriched.copy"}}})
    house.land(order(1, 1, 1, 100), order(2, 2, 2, 3))
    house.run()
    certify(house, through=1)
    house.land(order(3, 1, 2, 100, "u"))
    (finding,) = (each for each in house.run(may_block=True).findings("test_mart.daily") if each.blocking)
    assert "replay start test_mart.daily --from 2026-03-01 --to 2026-03-02" in finding.message
    assert revenue(house) == money({1: 100, 2: 3})
    approve(house, start(house, "test_mart.daily", first=1, last=2))
    house.run()
    assert revenue(house) == money({2: 103})


@pytest.mark.parametrize("way_on", ["a later event", "by hand"])
def test_the_clock_certifies_no_day_after_which_a_stream_has_shown_nothing(house, way_on):
    house.source({"id": "long", "day": "date"}, "rates", format="extract", partition="day")
    house.source(ORDERS, format="events", partition="day")
    house.product(
        {"daily": DAILY | {"sql": DAILY["sql"].replace("t group", "t anti join test_clean.rates using (id) group")}}
    )
    house.land(*({"id": n, "day": str(day(n)), "amount": "1"} for n in (1, 2)))
    house.run()
    workspace, now = house.workspace(), dt.datetime.combine(day(9), dt.time(), dt.UTC)
    product = workspace.project.products[0]
    assert certify_complete_days(workspace, product, now) == [day(1)]
    assert stalled_streams(workspace, product, now) == ["test_clean.t"]
    if way_on == "by hand":
        assert certify_by_hand(workspace, product, day(2), "ann") == [day(2)]
        assert ("certification", "ann") in house.rows("medallion.ledger", "kind", "actor")
    else:
        house.land({"id": 3, "day": str(day(3)), "amount": "1"})
        house.run()
        assert certify_complete_days(workspace, product, now) == [day(2)]


def test_a_month_follows_its_open_days_until_the_last_of_them_is_certified(house):
    shape = {"key": ["month"], "partition": "month", "columns": {"month": "date", "revenue": "decimal(18,2)"}}
    by_month = "select date_trunc('month', day)::date as month, sum(revenue) as revenue from test_mart.daily group by 1"
    monthly, copy = shape | {"sql": by_month}, shape | {"sql": "select month, revenue from test_mart.monthly"}
    open_shop(house, {"daily": DAILY, "monthly": monthly, "copy": copy}).land(order(1, 1, 1, 100), order(2, 2, 2, 20))
    house.run()
    certify(house, through=1)
    house.land(order(3, 3, 3, 3), order(4, 4, 1, 4000))
    house.run()
    assert revenue(house) == money({1: 100, 2: 20, 3: 3})
    assert house.gold("select revenue from test_mart.monthly") == [(123,)]
    assert house.gold("select revenue from test_mart.copy") == [(123,)]
    invoke(house, "verify")
    workspace = house.workspace()
    certify_by_hand(workspace, workspace.project.products[0], day(31), "finance")
    house.land(order(5, 5, 4, 50000))
    house.run()
    assert house.gold("select revenue from test_mart.copy") == [(123,)]
    approve(house, start(house, "test_mart.daily", bounds={"pending": True}))
    assert house.gold("select revenue from test_mart.copy") == [(54123,)]


def test_a_heartbeat_closes_the_days_of_a_quiet_change_stream(house):
    def millis(number):
        return int(dt.datetime.combine(day(number), dt.time(9), dt.UTC).timestamp() * 1000)

    open_shop(house).land(change("c", 1, {"id": 1, "day": str(day(1)), "amount": "1"}, ts_ms=millis(1)))
    house.run()
    assert certify(house, through=3) == []
    house.land({"ts_ms": millis(2)})
    house.run()
    assert certify(house, through=3) == [day(1)]
