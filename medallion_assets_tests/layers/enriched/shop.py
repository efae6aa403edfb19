"""A small project whose orders are valued at the rate of their day."""

from medallion_assets_tests.support import change

ENRICHED = "test_enriched.valued"
VALUED = """
select o.id, o.day, o.amount, (o.amount * r.rate)::decimal(12,2) as euros
from orders o asof left join rates r on o.currency = r.currency and o.day >= r.day
"""
COLUMNS = {"id": "long", "day": "date", "amount": "long", "euros": "decimal(12,2)"}
ORDERS = {"id": "long", "day": "date", "currency": "string", "amount": "long"}


def enrich(house, sql=VALUED, columns=COLUMNS, **options):
    rate = {"type": "decimal(9,4)", "min": 0}
    rates = {"files": "rates/*", "key": ["day", "currency"], "complete_through": "day"}
    contract = {
        "owner": "tests",
        "model": "models/valued.sql",
        "inputs": {"orders": {"table": "test_clean.t", "by": "partition"}},
        "sources": {"rates": rates | {"columns": {"day": "date", "currency": "string", "rate": rate}}},
        "key": [next(iter(columns))],
        "partition": "day",
        "columns": columns,
    }
    house.write("models/valued.sql", sql)
    house.write("contracts/enriched/test/valued.yaml", contract | options)


def publish_rates(house, *rates):
    """The dollar's rate on the first days of March."""
    lines = [f"2026-03-{day:02},USD,{rate}\n" for day, rate in enumerate(rates, 1)]
    house.write("rates/usd.csv", "day,currency,rate\n" + "".join(lines))


def order(number, day, amount=10, currency="USD", lsn=None):
    row = {"id": number, "day": f"2026-03-{day:02}", "currency": currency, "amount": amount}
    return change("u" if lsn else "c", lsn or number, row)


def open_shop(house):
    house.source(ORDERS, partition="day")
    enrich(house)
    publish_rates(house, 2, 3)
    house.land(order(1, 1), order(2, 2))
