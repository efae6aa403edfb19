import pytest

from medallion_assets.contract.project import load_project
from medallion_assets_tests.shop import DAILY, day, open_shop, order
from medallion_assets_tests.support import change
from medallion_resources.errors import ContractError

SOLD = {
    "sql": """select day, sum(price) as total
              from t join items using (id) join products on products.sku = items.sku group by day""",
    "key": ["day"],
    "partition": "day",
    "columns": {"day": "date", "total": "long"},
}
BY_DAY = {"table": "test_clean.t", "by": "partition"}
ITEMS = {"table": "test_clean.items", "by": ["id"]}
PRODUCTS = {"table": "test_clean.products", "by": ["sku"]}


def stock(house, inputs, order_columns):
    house.source({"id": "long", "day": "date"} | order_columns, partition="day")
    house.source({"id": "long", "sku": "string"}, table="items")
    house.source({"sku": "string", "price": "long"}, table="products")
    house.product({"sold": SOLD | {"inputs": inputs}})


@pytest.mark.parametrize(
    ("inputs", "order_columns"),
    [
        pytest.param({"t": BY_DAY, "products": PRODUCTS, "items": ITEMS}, {"sku": "string"}, id="two inputs"),
        pytest.param({"t": BY_DAY, "products": PRODUCTS, "items": ITEMS["table"]}, {}, id="a whole input"),
        pytest.param({"t": BY_DAY["table"], "products": PRODUCTS, "items": ITEMS}, {}, id="no day"),
    ],
)
def test_an_input_by_key_has_its_rows_whichever_inputs_lead_to_them(house, inputs, order_columns):
    stock(house, inputs, order_columns)
    house.land(order(1, 1, 1, 0, sku="gift"))
    house.land(change("c", 1, {"id": 1, "sku": "pen"}), table="items")
    for price in (3, 4):
        house.land(change("u", price, {"sku": "pen", "price": price}), table="products")
        house.run()
        assert house.rows("test_mart.sold", "day", "total") == [(day(1), price)]


def test_an_input_by_key_that_joins_nothing_is_a_wrong_contract(house):
    stock(house, {"t": BY_DAY, "products": PRODUCTS}, {})
    with pytest.raises(ContractError, match="input products joins on sku"):
        load_project(house.root)


def test_a_model_may_count_quarantined_records_by_reason(house):
    reasons = {
        "sql": "select reason, count(*) as records from refused group by reason",
        "inputs": {"refused": "test_quarantine.t"},
        "key": ["reason"],
        "columns": {"reason": "string", "records": "long"},
    }
    open_shop(house, {"reasons": reasons})
    for count in (1, 2):
        house.land("{cut")
        house.run()
        assert house.rows("test_mart.reasons", "reason", "records") == [("invalid_json", count)]


def test_a_check_reads_its_own_table_where_an_input_has_the_same_name(house):
    negated = DAILY | {
        "sql": "select day, -sum(amount) as amount from daily group by day",
        "inputs": {"daily": BY_DAY},
        "columns": {"day": "date", "amount": "decimal(18,2)"},
        "checks": {"not_negative": {"sql": "from daily where amount < 0"}},
    }
    open_shop(house, {"daily": negated}).land(order(1, 1, 1, 10))
    assert house.run(may_block=True).failing("test_mart.daily") == {"not_negative"}


def test_per_follows_the_row_that_a_change_joins_and_not_its_own_column_of_that_name(house):
    house.source({"id": "long", "buyer": "long", "day": "date", "amount": "long"}, partition="day")
    house.source({"refund": "long", "id": "long", "buyer": "long", "back": "long"}, table="items")
    net = {
        "sql": """select t.buyer, day, sum(amount - coalesce(back, 0)) as net
                  from t left join items using (id) group by all""",
        "inputs": {"t": BY_DAY, "items": ITEMS},
        "columns": {"buyer": "long", "day": "date", "net": "long"},
    }
    house.product({"net": net | {"per": ["buyer"], "key": ["buyer", "day"], "partition": "day"}})
    house.land(order(1, 1, 1, 10, buyer=7))
    for refund, order_id in enumerate((99, 1), 1):
        house.land(change("c", refund, {"refund": refund, "id": order_id, "buyer": None, "back": 4}), table="items")
        house.run()
    assert house.rows("test_mart.net", "buyer", "net") == [(7, 6)]
