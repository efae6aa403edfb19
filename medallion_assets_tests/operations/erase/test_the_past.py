"""Replays, certified days, and rows whose input is gone."""

import datetime as dt
from decimal import Decimal
from unittest import mock

import pytest

from medallion_assets.layers.gold.held_days import pending_restatements
from medallion_assets.operations.certify import certify_complete_days
from medallion_assets.operations.erase import finish_erasures
from medallion_assets.operations.replay.promote import roll_back_replay
from medallion_assets.runtime.token_keys import EARLIER_KEY_VARIABLE
from medallion_assets_tests.operations.erase.support import (
    ANN,
    BOB,
    CUSTOMERS,
    DAYS,
    ORDERS,
    assert_verified,
    deliver,
    files_with,
    forget,
    order,
    shop,
)
from medallion_assets_tests.operations.maintain.support import feed, tidy
from medallion_assets_tests.operations.replay.support import approve, start
from medallion_assets_tests.support import change
from medallion_resources.errors import MedallionError

pytestmark = pytest.mark.slow


def revenue(house):
    return [int(amount) for (amount,) in house.gold("select amount from test_mart.revenue order by day")]


def certify(house):
    workspace = house.workspace()
    assert certify_complete_days(workspace, workspace.project.products[0])


def multiply(house, factor):
    code = f"import polars as pl\ndef split(rows):\n    return rows.with_columns(pl.col('amount') * {factor})"
    house.write("splitters.py", code)
    house.source(ORDERS, "orders", partition="day", on_erase="unlink", split="splitters:split")


def test_neither_a_replay_nor_its_rollback_brings_the_person_back(house):
    shop(house, "unlink", only="orders")
    certify(house)
    multiply(house, 2)
    approved = approve(house, start(house, "orders"))
    multiply(house, 3)
    waiting = start(house, "orders")

    receipt = forget(house)

    # Each row keeps the splitter that read it, though the code has moved on.
    assert revenue(house) == [30, 86]
    assert receipt.replays_ended == [waiting.replay.id]
    with pytest.raises(MedallionError, match="is expired"):
        approve(house, waiting)
    assert not list(house.root.glob("lake/replays/*/keys.parquet"))
    assert files_with(house) == []
    roll_back_replay(house.workspace(), approved.replay.id, "finance")
    assert revenue(house) == [15, 43]
    assert house.gold("select distinct customer_id from test_mart.fact order by 1") == [(7,), (None,)]
    approve(house, start(house, "orders"))
    assert revenue(house) == [45, 129]
    assert files_with(house) == []
    assert_verified(house)


def test_a_certified_day_loses_the_person_and_its_late_data_still_waits_for_a_review(house):
    shop(house, only="orders")
    certify(house)
    house.land(change("c", 20, order(5, 7, "100.00")), table="orders")
    house.run()

    forget(house)

    assert house.gold("select order_id from test_mart.fact order by 1") == [(2,), (42,)]
    assert revenue(house) == [15, 42]
    assert pending_restatements(house.workspace())["test_mart.revenue"] == [dt.date.fromisoformat(DAYS[0])]
    assert_verified(house)
    approve(house, start(house, "revenue", bounds={"pending": True}))
    assert revenue(house) == [105, 42]


def test_a_product_that_a_check_blocks_loses_the_person_all_the_same(house):
    shop(house, only="orders")
    house.write("models/revenue.sql", "select day, amount from orders")

    with (
        mock.patch("medallion_assets.layers.steps.sync_product", side_effect=OSError("No space left on device")),
        pytest.raises(MedallionError, match="No space left"),
    ):
        forget(house)

    (receipt,) = finish_erasures(house.workspace())

    assert receipt.blocked == ["test_mart.fact", "test_mart.revenue"]
    assert house.gold("select order_id from test_mart.fact order by 1") == [(2,), (42,)]
    assert_verified(house)


def test_a_blocked_product_loses_the_person_from_tables_that_rename_their_columns(house):
    house.source(ORDERS | {"address": "string"}, "orders")
    selects = {
        "by_key": "select order_id as number, address as street from test_clean.orders",
        "by_subject": "with o as (select customer_id as who, address from test_clean.orders) select who as buyer, "
        "address as street from o",
        "below": "select number as reference, street from test_mart.by_key",
        "numbers": "select customer_id as number from test_clean.orders where customer_id = 7 "
        "union select order_id from test_clean.orders where customer_id = 7",
        "sums": "select sum(order_id)::bigint as number, count(customer_id) + 38 as buyer from test_clean.orders "
        "where customer_id = 7",
    }
    tables = {name: {"sql": sql} for name, sql in selects.items()}
    house.product(tables)
    orders = [order(3, 42), order(1, 7), order(2, 7), order(42, 7), order(-42, 7)]
    house.land(*(change("c", n, row) for n, row in enumerate(orders, 1)), table="orders")
    house.run()
    house.product(tables | {"sums": tables["sums"] | {"checks": {"never": {"sql": "select 1"}}}})

    assert len(forget(house).blocked) == len(tables)

    assert files_with(house, "Wren Lane") == []
    assert house.gold("select reference from test_mart.below order by 1") == [(-42,), (1,), (2,), (42,)]
    assert (42,) in house.gold("select number from test_mart.numbers")
    assert house.gold("select number, buyer from test_mart.sums") == [(3, 42)]


def test_a_blocked_table_loses_the_person_that_an_outer_join_or_coalesce_gave_it(house):
    house.source(ORDERS | {"address": "string", "legacy": "long"}, "orders")
    house.source({"parcel": "long", "order_no": "long"}, "parcels")
    house.source({"customer_id": ORDERS["customer_id"], "tier": "string"}, "tiers")
    orders = "test_clean.orders"
    selects = {
        "optional": f"customer_id as buyer, trim(address) as street from test_clean.parcels left join {orders} "
        "on order_no = order_id",
        "shared": f"customer_id as buyer, address as street from {orders} join test_clean.tiers using (customer_id)",
        "dimension": f"t.customer_id as buyer, address as street from {orders} o left join test_clean.tiers t "
        "on o.customer_id = t.customer_id",
        "either": f"coalesce(customer_id, legacy) as customer_id, address as street from {orders}",
    }
    tables = {
        name: {"sql": f"select {sql}", "columns": {"customer_id" if name == "either" else "buyer": "long"}}
        for name, sql in selects.items()
    }
    for table in tables.values():
        table["columns"]["street"] = "string"
    house.product(tables)
    house.land(change("c", 1, order(1, 42)), change("c", 2, order(5, 7)), table="orders")
    house.land(*(change("c", n, {"parcel": n, "order_no": n}) for n in (1, 5)), table="parcels")
    house.land(*(change("c", n, {"customer_id": n, "tier": "gold"}) for n in (7, 42)), table="tiers")
    house.run()
    house.product({name: table | {"checks": {"never": {"sql": "select 1"}}} for name, table in tables.items()})

    assert len(forget(house).blocked) == len(tables)

    assert files_with(house, "Wren Lane") == []
    for name in tables:
        assert house.gold(f"select * exclude updated_at from test_mart.{name}") == [(7, "2 Oak Road")]

    house.product(tables)
    house.run()
    assert house.gold("select buyer from test_mart.optional order by 1") == [(7,), (None,)]


@pytest.mark.parametrize("name", ["party", "customer_id"])
def test_a_supplier_with_the_persons_number_stays_in_a_union(house, name):
    house.source(ORDERS, "orders")
    house.source({"bill_id": "long", "supplier_id": "long"}, "bills")
    customers = f"select 'customer' as kind, customer_id as {name} from test_clean.orders"
    house.product({"parties": {"sql": f"{customers} union all select 'supplier', supplier_id from test_clean.bills"}})
    house.land(change("c", 1, order(1, 42)), change("c", 2, order(2, 7)), table="orders")
    house.land(change("c", 1, {"bill_id": 9, "supplier_id": 42}), table="bills")
    house.run()

    forget(house)

    assert house.gold(f"select kind, {name} from test_mart.parties order by 1") == [("customer", 7), ("supplier", 42)]
    assert_verified(house)


def test_a_blocked_table_keeps_the_rows_that_only_seem_to_have_the_persons_key(house):
    columns = {"shop": "long", "number": "long", "customer_id": ORDERS["customer_id"]}
    house.source(columns, "sales", key=["shop", "number"])
    house.source(ORDERS | {"replaces": "long"}, "orders")
    selects = {
        "pairs": "select a.shop as s1, a.number as n1, b.shop as s2, b.number as n2 "
        "from test_clean.sales a join test_clean.sales b on a.customer_id = b.customer_id and a.shop < b.shop",
        "replacements": "select a.order_id, b.order_id as replaced "
        "from test_clean.orders a left join test_clean.orders b on a.replaces = b.order_id",
    }
    house.product({name: {"sql": sql} for name, sql in selects.items()})
    sales = [dict(zip(columns, row, strict=True)) for row in [(1, 5, 7), (2, 6, 7), (1, 6, 42)]]
    house.land(*(change("c", n, row) for n, row in enumerate(sales, 1)), table="sales")
    house.land(change("c", 1, order(1, 42)), change("c", 2, order(2, 7, replaces=1)), table="orders")
    house.run()
    house.product({name: {"sql": sql, "checks": {"never": {"sql": "select 1"}}} for name, sql in selects.items()})

    assert len(forget(house).blocked) == len(selects)

    assert house.gold("select s1, n1, s2, n2 from test_mart.pairs") == [(1, 5, 2, 6)]
    assert house.gold("select order_id from test_mart.replacements") == [(2,)]


def test_rows_go_whose_bronze_records_have_expired(house):
    house.source(CUSTOMERS, "customers", bronze={"retain_rows": "7d"})
    house.source(ORDERS, "orders", on_erase="unlink", bronze={"retain_rows": "7d"})
    house.land(change("c", 1, ANN), change("c", 2, BOB), table="customers")
    feed(house, change("c", 10, order(1, 42)), table="orders", days_ago=30)
    tidy(house)
    assert house.rows("raw_app.customers") == []

    forget(house)

    assert files_with(house) == []
    assert house.rows("test_clean.orders", "order_id", "customer_id", "amount") == [(1, None, Decimal("10.00"))]
    house.land(change("c", 3, ANN | {"id": 43}), table="customers")
    house.run()
    assert files_with(house, "ann@example.com") == []
    assert_verified(house)


def test_a_mapping_table_fails_the_search_until_no_row_depends_on_it(house):
    house.write("splitters.py", "def split(rows, staff):\n    return rows")
    house.write("staff.csv", "email\nann@example.com\n")
    house.source(CUSTOMERS, split="splitters:split", mappings={"staff": "staff.csv"})
    house.land(change("c", 1, ANN), change("c", 2, BOB))
    house.run()
    with pytest.raises(MedallionError, match=r"code/\w+\.json has an identifier"):
        forget(house)

    house.write("staff.csv", "email\n")
    approve(house, start(house))

    assert finish_erasures(house.workspace())
    assert files_with(house, "\\nann@example.com") == []


def test_nothing_is_ingested_without_the_suppression_list_and_its_key(house, monkeypatch):
    monkeypatch.setenv("MEDALLION_TOKEN_KEY", first := "the first key of the project")
    shop(house, only="customers")
    forget(house)
    monkeypatch.setenv("MEDALLION_TOKEN_KEY", "the second key of the project")
    approve(house, start(house, "customers"))
    deliver(house)
    with pytest.raises(MedallionError, match=EARLIER_KEY_VARIABLE):
        house.run()

    monkeypatch.setenv(EARLIER_KEY_VARIABLE, first)
    house.run()
    assert files_with(house) == []

    next(house.root.glob("lake/erasures/suppressed/*")).unlink()
    deliver(house)
    with pytest.raises(MedallionError, match="suppression list"):
        house.run()
