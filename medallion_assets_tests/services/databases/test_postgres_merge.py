"""How Silver merges a database's changes, which come once and in order."""

import json
from unittest import mock

import pytest

from medallion_assets.lake.view import View
from medallion_assets_tests.operations.replay.support import approve, start
from medallion_assets_tests.support import change, invoke

pytestmark = pytest.mark.services

ORDERS = "create table orders (id int primary key, note text); insert into orders values (1, 'a'), (2, 'b');"


@pytest.mark.parametrize("lsn", [5, 10**15])
def test_a_table_that_came_through_a_connector_goes_on_from_its_database(house, shop, lsn):
    shop.sql(ORDERS)
    house.connect()
    direct = house.contract("orders")
    through_files = {name: value for name, value in direct.items() if name != "table"} | {"format": "debezium"}
    house.write("contracts/sources/shop/orders.yaml", through_files)
    lines = [change("c", lsn + n, {"id": n, "note": "old"}) for n in (1, 3)]
    house.write("landing/shop/orders/1.jsonl", "".join(json.dumps(line) + "\n" for line in lines))
    house.run()
    assert house.rows("shop_clean.orders", "id", "note") == [(1, "old"), (3, "old")]

    house.write("contracts/sources/shop/orders.yaml", direct)
    approve(house, start(house, "shop_clean.orders"))
    house.run()
    house.assert_equal("orders", "id", "note")
    shop.sql("update orders set note = 'new'; insert into orders values (3, 'again')")
    house.run()

    house.assert_equal("orders", "id", "note")
    invoke(house, "verify")


def test_history_is_read_only_for_the_keys_whose_changes_do_not_tell_their_row(house, shop):
    large = "(select string_agg(md5(n::text), '') from generate_series(1, 500) n)"
    shop.sql(f"""
        create table orders (id int primary key, amount int, note text);
        insert into orders select n, 1, case n when 1 then {large} else 'a' end from generate_series(1, 5) n""")
    house.connect()
    house.edit("orders", columns={"amount": {"type": "int", "min": 0}}, max_quarantine_rate=1)
    house.run()
    shop.sql("update orders set amount = -1 where id = 2")
    house.run(may_block=True)
    shop.sql("update orders set amount = 7 where id < 4; delete from orders where id = 4")
    looked_up, matching = set(), View.matching

    def noting(view, wanted, **options):
        if view.spec.name == "shop_clean.orders_history":
            looked_up.update(wanted["id"])
        return matching(view, wanted, **options)

    with mock.patch.object(View, "matching", noting):
        house.run()

    assert looked_up == {1, 2}
    house.assert_equal("orders", "id", "amount", "note")
    invoke(house, "verify")
