"""A small shop that the Gold, lake and replay tests share."""

import datetime as dt
from decimal import Decimal

from medallion_assets.operations.certify import certify_complete_days
from medallion_assets_tests.support import change

ORDERS = {"id": "long", "day": "date", "amount": "decimal(12,2)"}
DAILY = {
    "sql": "select day, count(*) as orders, sum(amount) as revenue from t group by day",
    "inputs": {"t": {"table": "test_clean.t", "by": "partition"}},
    "key": ["day"],
    "partition": "day",
    "columns": {"day": "date", "orders": "long", "revenue": "decimal(18,2)"},
}
FACT = {
    "sql": "select * from t",
    "inputs": {"t": {"table": "test_clean.t", "by": "partition"}},
    "key": ["id"],
    "partition": "day",
    "columns": ORDERS,
}
EQUALS_SILVER = {
    "sql": """select day from daily
              full join (select day, sum(amount) as due from test_clean.t group by day) using (day)
              where revenue is distinct from due"""
}


def day(number):
    return dt.date(2026, 3, number)


def order(lsn, order_id, number, amount, op="c", **others):
    return change(op, lsn, {"id": order_id, "day": number and str(day(number)), "amount": str(amount), **others})


def open_shop(house, tables=None, **options):
    house.source(ORDERS, partition="day")
    house.product(tables or {"daily": DAILY}, **options)
    return house


def revenue(house):
    """By day of the month, once Iceberg and gold.duckdb are seen to agree."""
    rows = house.rows("test_mart.daily", "day", "revenue")
    assert rows == house.gold("select day, revenue from test_mart.daily order by day")
    return {when and when.day: amount for when, amount in rows}


def money(amounts):
    return {number: Decimal(str(amount)) for number, amount in amounts.items()}


def certify(house, through):
    workspace = house.workspace()
    morning_after = dt.datetime.combine(day(through + 1), dt.time(7), dt.UTC)
    return certify_complete_days(workspace, workspace.project.products[0], morning_after)
