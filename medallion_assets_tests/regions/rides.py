"""Rides in three regions: events in Silver, one row for each ride, and totals by day."""

import datetime as dt

from medallion_assets.contract.days import parse_day
from medallion_assets.operations.certify import certify_complete_days

ZONES = {"bengaluru": "Asia/Kolkata", "new_york": "America/New_York", "porto": "Europe/Lisbon"}
REGIONAL = {"region": "region", "partition": "day"}
EVENTS = {
    "id": "long",
    "ride": "long",
    "region": "string",
    "at": "timestamptz",
    "day": {"type": "date", "local_day_of": "at"},
    "km": "long",
}
RIDES_SQL = 'select ride, region, min("at") as began, sum(km) as km from events group by all'
TOTALS = {
    "sql": "select region, day, count(*) as rides, sum(km) as km from rides group by all",
    "inputs": {"rides": {"table": "test_enriched.rides", "by": "partition"}},
    "key": ["region", "day"],
    **REGIONAL,
    "columns": {"region": "string", "day": "date", "rides": "long", "km": "long"},
}
WATERMARKS = {"watermarks": ["test_clean.t.at"], "certify_after": "1h", "due": "06:00"}


def open_rides(house, source=None, rides=None, **product):
    house.write("contracts/regions.yaml", {"regions": ZONES})
    house.source(EVENTS, format="events", **REGIONAL, **source or {})
    house.write("models/rides.sql", RIDES_SQL)
    contract = {
        "owner": "tests",
        "model": "models/rides.sql",
        "inputs": {"events": {"table": "test_clean.t", "by": "partition", "lookback": 1, "lookahead": 1}},
        "key": ["ride"],
        "per": ["ride"],
        **REGIONAL,
        "columns": {
            "ride": "long",
            "region": "string",
            "began": "timestamptz",
            "day": {"type": "date", "local_day_of": "began"},
            "km": "long",
        },
    }
    house.write("contracts/enriched/test/rides.yaml", contract | (rides or {}))
    house.product({"totals": TOTALS}, **product)
    return house


def event(number, ride, region, at, km=1):
    value = {"id": number, "ride": ride, "region": region, "at": at, "km": km}
    return {"topic": "rides", "partition": 0, "offset": number, "key": None, "value": value}


def totals(house):
    rows = house.gold("select day, region, rides, km from test_mart.totals")
    return {f"{day}|{region}": (rides, km) for day, region, rides, km in rows}


def certify(house, now="2026-12-01T00:00Z"):
    workspace = house.workspace()
    return set(certify_complete_days(workspace, workspace.project.products[0], dt.datetime.fromisoformat(now)))


def days(*texts):
    return set(map(parse_day, texts))


def files(house, table):
    return {task.file.file_path for task in house.iceberg(table).scan().plan_files()}
