"""The shipped mobility contracts in a test's project, and Gold set against the generator's truth."""

import dataclasses
import datetime as dt
import math
from collections import Counter, defaultdict

import duckdb

from medallion_assets.domains.mobility import demo
from medallion_assets_tests.support import Lakehouse, copy_contracts


def new_house(root):
    copy_contracts(root, demo.CONTRACTS)
    return Lakehouse(root)


def data_files(house):
    """As pyiceberg lists them, by table, region and day, of every table past Bronze that has regions."""
    catalog, found = house.catalog(), defaultdict(set)
    for layer in ("clean", "enriched", "mart"):
        for name in catalog.list_tables(f"mobility_{layer}"):
            table = catalog.load_table(name)
            sources = [table.schema().find_column_name(field.source_id) for field in table.spec().fields]
            for task in table.scan().plan_files() if "region" in sources else ():
                region, day = (task.file.partition[sources.index(each)] for each in ("region", "business_date"))
                found[name[-1], region, dt.date(1970, 1, 1) + dt.timedelta(day)].add(task.file.file_path)
    return dict(found)


def rewritten(before, after):
    return {place for place in before.keys() | after.keys() if before.get(place) != after.get(place)}


def deliver(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


def gold(root, table):
    with duckdb.connect(root / "lake/gold.duckdb", read_only=True) as connection:
        return connection.sql(f"from mobility_mart.{table}").to_arrow_table().to_pylist()


def differences(root, truth):
    """Empty if Gold is right. Distances may be two metres off for each trip, as positions are rounded."""
    found = []

    def compare(table, key, expected, rows=None):
        rows = gold(root, table) if rows is None else rows
        actual = {key(row): row for row in rows}
        assert len(actual) == len(rows)
        found.extend((table, each, "on one side only") for each in actual.keys() ^ expected.keys())
        for each in actual.keys() & expected.keys():
            for name, true in expected[each].items():
                value = actual[each][name]
                tolerance = 0.002 * expected[each].get("trips", 1)
                is_near = name == "distance_km" and value and true and math.isclose(value, true, abs_tol=tolerance)
                if value != true and not is_near:
                    found.append((table, each, name, value, true))

    trips = {name: dataclasses.asdict(trip) for name, trip in truth.trips.items()}
    compare("fact_trip", lambda row: row["trip_id"], trips)

    shifts, cities = {}, defaultdict(Counter)
    for (shift, city, day), online in truth.online_s.items():
        busy = truth.on_trip_s[shift, city, day]
        shifts[shift, day] = {"online_s": online, "on_trip_s": busy, "idle_s": online - busy}
        cities[city, day].update(shifts[shift, day])
    compare("fact_driver_shift", lambda row: (row["shift_id"], row["business_date"]), shifts)

    for trip in truth.trips.values():
        done = trip.status == "completed"
        cities[trip.city_id, trip.business_date].update(
            trips=1,
            completed_trips=done,
            cancelled_trips=not done,
            distance_km=trip.distance_km or 0,
            fares=trip.fare if done else 0,
            cancellation_fees=0 if done else trip.fare or 0,
        )
    compare("fact_city_day", lambda row: (row["city_id"], row["business_date"]), cities)

    movements = [row for row in gold(root, "fact_payment_settlement") if row["status"] != "not_a_payment"]
    expected = {name: dataclasses.asdict(movement) for name, movement in truth.movements.items()}
    compare("fact_payment_settlement", lambda row: row["reference"], expected, movements)
    return found
