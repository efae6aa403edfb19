"""A generated fleet, its payments and their settlement files, for `medallion demo mobility`."""

import datetime as dt
from collections.abc import Iterator, Sequence

from medallion_assets.domains.mobility.demo.cities import CITIES, DAY
from medallion_assets.domains.mobility.demo.fleet import Fleet
from medallion_assets.domains.mobility.demo.truth import Truth

ABOUT = "a generated fleet with late, repeated and broken events, GPS jumps, cancellations and settlement breaks"
DAYS = 5  # before today; pings are kept for seven
CONTRACTS = (
    "regions.yaml",
    "mappings/settlement_accounts.csv",
    "mappings/time_zones.csv",
    "sources/rides",
    "sources/fleet",
    "sources/processors",
    "enriched/mobility",
    "data-products/mobility-dimensions.yaml",
    "data-products/mobility-operations.yaml",
    "data-products/mobility-finance.yaml",
)
HEADLINE = (
    "select city_name, business_date, trips, distance_km, fares, currency, online_s, on_trip_s "
    "from mobility_mart.fact_city_day order by all"
)
NEXT = (
    ("sql 'select status, count(*) from mobility_mart.fact_payment_settlement group by all'", "count the breaks"),
    ("trace mobility_mart.fact_trip trip_id=trip-porto-000001", "follow a trip back to its bytes"),
    ("certify", "sign off each region's complete days"),
)


def deliveries(
    fleets: Sequence[Fleet], days: Sequence[dt.date], shift_s: int, until: float = float("inf")
) -> Iterator[dict[str, bytes]]:
    """The files of each day and city in turn. A day is settled two days later, and the last brings all late events."""
    for day in days:
        for fleet in fleets:
            fleet.work(day, shift_s, until)
            settled = fleet.payments.report(day - 2 * DAY) if day - 2 * DAY in days else {}
            yield fleet.producer.deliver(everything=day == days[-1]) | settled


def generate(moments: Sequence[dt.datetime], seed: int = 1) -> tuple[dict[str, bytes], Truth]:
    """Every file delivered by the last of these moments, by its path in the project, and what they should come to.

    The first moment ends the days of history. Each later one adds a trip and its files, and changes none.
    """
    days = [moments[0].date() - back * DAY for back in range(DAYS, -1, -1)]
    truth, made = Truth(), dict[str, bytes]()
    fleets = [Fleet(seed, city, truth, days[0], drivers=3) for city in CITIES]
    for delivery in deliveries(fleets, days, shift_s=1800, until=moments[0].timestamp()):
        made |= delivery
    for n, moment in enumerate(moments[1:]):
        fleet = fleets[n % len(fleets)]
        fleet.one_more_trip(int(moment.timestamp()))
        made |= fleet.producer.deliver(everything=True)
    return made, truth


def files(moments: Sequence[dt.datetime]) -> dict[str, bytes]:
    return generate(moments)[0]
