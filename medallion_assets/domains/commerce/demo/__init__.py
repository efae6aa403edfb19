"""A generated shop, its CRM and exchange rates, for `medallion demo`."""

import datetime as dt
from collections.abc import Sequence
from itertools import pairwise

from medallion_assets.domains.commerce.demo.crm import Crm
from medallion_assets.domains.commerce.demo.rates import daily_file, history_file, publication_days
from medallion_assets.domains.commerce.demo.shop import Shop

ABOUT = "a generated shop with late, repeated and broken events, a generated CRM and generated exchange rates"
DAYS = 7  # of trade before today
CONTRACTS = (
    "sources/shop",
    "sources/crm",
    "enriched/commerce",
    "data-products/orders-analytics.yaml",
    "models/agg_monthly_active_customers.sql",
    "models/dim_date.sql",
    "models/fact_orders.sql",
)
HEADLINE = "select * exclude (updated_at) from commerce_mart.agg_daily_revenue order by order_date"
NEXT = (
    ("sql 'from commerce_mart.fact_order_lines limit 5'", "query Gold"),
    ("quarantine commerce_clean.orders", "see the broken records"),
    ("trace commerce_mart.fact_orders order_id=1001", "follow a row back to its bytes"),
)

_DAY = dt.timedelta(days=1)
_ORDERS_A_DAY, _ORDERS_A_ROUND = 30, 3


def files(moments: Sequence[dt.datetime], seed: int = 1) -> dict[str, bytes]:
    """Every file delivered by the last of these moments, by its path in the project.

    The first moment ends the days of history. Each later one adds files, and changes none.
    """
    today = dt.datetime.combine(moments[0], dt.time(), dt.UTC)
    midnights = [today - back * _DAY for back in range(DAYS, -1, -1)]
    shop = Shop(seed, midnights[0])
    crm = Crm(seed, shop)
    *older, latest = publication_days(today.date() - (DAYS + 14) * _DAY, today.date())
    made = history_file(seed, older) | daily_file(seed, latest)

    for start, end in pairwise([*midnights, moments[0]]):
        made |= crm.extract(start)
        shop.trade(start, end, max(_ORDERS_A_ROUND, round(_ORDERS_A_DAY * ((end - start) / _DAY))))
        made |= shop.connector.deliver(everything=start == today)

    for start, end in pairwise(moments):
        if end.date() > start.date():
            made |= crm.extract(end)
            for day in publication_days(start.date(), end.date()):
                made |= daily_file(seed, day)
        shop.trade(start, end, _ORDERS_A_ROUND)
        made |= shop.connector.deliver()
    return made
