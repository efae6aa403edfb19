import datetime as dt
import shutil
from decimal import Decimal

import polars as pl
import yaml

from medallion_assets.domains.commerce.agg_daily_revenue import agg_daily_revenue
from medallion_assets_tests.domains.commerce.oracle import in_euros, rate_on, read_rates
from medallion_assets_tests.support import CHECKOUT, change, reference_file

AMOUNT = Decimal("1234.56")


def valued(house, days, currencies):
    """An order for each day and currency, through the shipped contracts: its rate's day and its euro value."""
    source = yaml.safe_load((CHECKOUT / "contracts/sources/shop/orders.yaml").read_text())
    del source["columns"]["customer_id"]["references"]
    house.write("contracts/sources/app/orders.yaml", source)
    enriched = "contracts/enriched/commerce/orders.yaml"
    house.write(enriched, (CHECKOUT / enriched).read_text())
    fixed = {"customer_id": 1, "status": "paid", "total_amount": str(AMOUNT), "created_at": "2026-01-01T00:00:00Z"}
    orders = [fixed | {"order_date": day, "currency": currency} for day in days for currency in currencies]
    house.land(*(change("c", n, order | {"order_id": n}) for n, order in enumerate(orders, 1)), table="orders")
    house.run()
    rows = house.rows("commerce_enriched.orders", "order_date", "currency", "rate_date", "total_eur")
    assert len(rows) == len(orders)
    return {(str(day), currency): (rate_day and str(rate_day), euros) for day, currency, rate_day, euros in rows}


def test_euro_values_match_the_ecbs_rates_across_a_weekend_easter_and_a_discontinued_currency(house):
    folder = house.root / "reference/ecb"
    folder.mkdir(parents=True)
    for name in ("eurofxref-hist.csv", "eurofxref.csv"):
        shutil.copyfile(reference_file(f"data/{name}"), folder / name)
    weekend = ["2025-03-07", "2025-03-08", "2025-03-09", "2025-03-10"]
    easter = [f"2025-04-{day}" for day in range(17, 23)]
    end_of_the_lev = ["2025-12-31", "2026-01-02", "2026-01-03", "2026-06-01"]
    found = valued(
        house, [*weekend, *easter, *end_of_the_lev, "2026-11-23"], ["EUR", "USD", "JPY", "GBP", "BGN", "HRK"]
    )

    published = read_rates(folder.iterdir())
    for (day, currency), (_, euros) in found.items():
        assert euros == in_euros(AMOUNT, rate_on(published, dt.date.fromisoformat(day), currency)), (day, currency)
    assert [found[day, "USD"][0] for day in weekend] == [weekend[0]] * 3 + [weekend[3]]
    assert [found[day, "USD"][0] for day in easter] == [easter[0]] * 5 + [easter[5]]
    assert [found[day, "BGN"][1] for day in end_of_the_lev] == [Decimal("631.23"), None, None, None]
    assert {value for (_, currency), value in found.items() if currency == "HRK"} == {(None, None)}


def test_both_layouts_are_read_and_no_rate_is_used_before_its_day_or_long_after(house):
    house.write("reference/ecb/a.csv", "Date,USD,BGN,\n2026-03-03,2,N/A,\n2026-03-02,4,2,\n")
    house.write("reference/ecb/b.csv", "Date, USD, \n04 March 2026, 8.0000, \n")
    found = valued(house, ["2026-03-01", "2026-03-02", "2026-03-03", "2026-03-05", "2026-04-01"], ["USD", "BGN", "EUR"])
    assert {key: euros for key, (_, euros) in found.items() if euros != AMOUNT and euros is not None} == {
        ("2026-03-02", "USD"): AMOUNT / 4,
        ("2026-03-02", "BGN"): AMOUNT / 2,
        ("2026-03-03", "USD"): AMOUNT / 2,
        ("2026-03-05", "USD"): AMOUNT / 8,
    }
    assert {euros for (_, currency), (_, euros) in found.items() if currency == "EUR"} == {AMOUNT}


def test_a_day_with_no_euro_value_has_no_revenue_and_counts_its_orders():
    orders = pl.LazyFrame({"customer_id": [1, 2]}).with_columns(
        order_date=dt.date(2026, 3, 1),
        status=pl.lit("paid"),
        total_eur=pl.lit(None, pl.Decimal(14, 2)),
        is_provisional=False,
    )
    day = agg_daily_revenue(orders).select("orders", "orders_missing_eur", "revenue_eur", "average_eur", "p50_eur")
    assert day.collect().rows() == [(2, 2, None, None, None)]
