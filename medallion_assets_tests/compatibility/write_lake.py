"""Writes lakes/format-N.tar.xz for the present format: `python -m medallion_assets_tests.compatibility.write_lake`.

A released format's archive is never written again. It holds the project, the input that comes next, and what queries
answered before and after that input, so this script may change freely for the next format.
"""

import json
import os
import shutil
import tarfile
from pathlib import Path

from medallion_assets_tests.shop import certify
from medallion_assets_tests.support import Lakehouse, change, invoke
from medallion_resources.lake_format import FORMAT_VERSION

LAKES = Path(__file__).with_name("lakes")
PLACE = Path("/tmp/medallion-lake")  # Iceberg's paths are absolute, so this is in the archive
KEPT = {"keep_snapshots": "36500d"}  # what the archive answers must not depend on its age
TOKEN = {"type": "string", "pii": "token"}
CUSTOMER = {"type": "long", "subject": "customer"}
SPLIT = "import polars as pl\n\ndef split(rows):\n    return rows.with_columns(pl.col('amount') * {})\n"
# A token is made from a value's text, which a new Polars could spell otherwise.
SECRETS = {
    "double": 1e21,
    "float": 1.1e-7,
    "decimal(9,3)": "12.500",
    "boolean": True,
    "date": "2026-03-01",
    "time": "07:08:09",
    "timestamp": "2026-03-01T07:08:09.5",
    "timestamptz": "2026-03-01T07:08:09+01:00",
    "uuid": "6BA7B810-9DAD-11D1-80B4-00C04FD430C8",
    "binary": "AAH/",
}
AFTER = [
    "select id, day, customer, email, amount, remark, _batch, _ordinal, _splitter from test_clean.orders",
    "select id, _op, _epoch, _position from test_clean.orders_history",
    "select id, city, day, device, _batch from test_clean.clicks",
    "select id, name, email from test_clean.customers",
    "select _batch, _ordinal, reason from test_quarantine.clicks",
    "select _batch, _ordinal, _encoding from raw_app.orders",
    "select id, euros, _operator, _provisional from test_enriched.valued",
    "select day, orders, euros from test_mart.daily",
    "select city, day, clicks from test_mart.visits",
]


def opened(version, folder):
    with tarfile.open(LAKES / f"format-{version}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    house = Lakehouse(folder / "project")
    invoke(house, "recover")
    return house


def answer(house, *query):
    return sorted(json.loads(invoke(house, "sql", "--format", "json", *query)), key=json.dumps)


def order(op, lsn, number, day, customer, amount, **others):
    row = {"id": number, "day": f"2026-03-0{day}", "customer": customer, "amount": amount, "note": "gift"} | others
    row["email"] = f"customer{customer}@example.com"
    event = change(op, lsn, before=row) if op == "d" else change(op, lsn, row)
    return {"topic": "app.orders", "partition": 0, "offset": lsn, "key": {"id": number}, "value": event}


def click(number, day, device=7, city="lisbon"):
    row = {"id": number, "city": city, "at": f"2026-03-0{day}T23:30:00Z", "device": device, "tags": ["a", "b"]}
    return row | {f"secret_{n}": value for n, value in enumerate(SECRETS.values())}


def land_customers(house, day, *numbers):
    lines = [f"{number},Name{number} Surname{number},customer{number}@example.com" for number in numbers]
    house.land("id,name,email", *lines, table="customers", name=f"day=2026-03-0{day}/all.csv")


def publish_rates(house, *rates):
    house.write("rates/all.csv", "day,rate\n" + "".join(f"2026-03-0{n},{rate}\n" for n, rate in enumerate(rates, 1)))


def describe_orders(house, **last_column):
    columns = {"id": "long", "day": "date", "customer": CUSTOMER, "email": TOKEN, "amount": "decimal(12,2)"}
    house.source(columns | last_column, "orders", partition="day", split="splitters:split", **KEPT)


def describe(house):
    def model(table, key, columns):
        inputs = {"t": {"table": table, "by": "partition"}}
        return {"inputs": inputs, "key": key, "partition": "day", "columns": {"day": "date"} | columns} | KEPT

    house.write(".medallion.key", "not a secret: the key of a generated lake\n")
    house.write("contracts/regions.yaml", {"regions": {"lisbon": "Europe/Lisbon", "tokyo": "Asia/Tokyo"}})
    house.write("splitters.py", SPLIT.format(100))
    describe_orders(house, note="string")
    clicks = {"id": "long", "city": "string", "at": "timestamptz", "day": {"type": "date", "local_day_of": "at"}}
    clicks |= {"device": {"type": "long", "pii": "token"}, "tags": "list<string>"}
    clicks |= {f"secret_{n}": {"type": kind, "pii": "token"} for n, kind in enumerate(SECRETS)}
    house.source(clicks, "clicks", format="events", partition="day", region="city", bronze={"event_time": "at"})
    customers = {"id": CUSTOMER, "name": {"type": "string", "pii": "restricted"}, "email": TOKEN}
    house.source(customers, "customers", format="extract", mode="full")

    house.write("models/valued.sql", "select id, day, amount * rate as euros from t asof left join rates using (day)")
    rates = {"files": "rates/*", "key": ["day"], "complete_through": "day", "columns": {"day": "date", "rate": "int"}}
    valued = model("test_clean.orders", ["id"], {"id": "long", "euros": "decimal(18,2)"})
    valued |= {"owner": "tests", "model": "models/valued.sql", "sources": {"rates": rates}}
    house.write("contracts/enriched/test/valued.yaml", valued)
    daily = model("test_enriched.valued", ["day"], {"orders": "long", "euros": "decimal(18,2)"})
    house.product({"daily": daily | {"sql": "select day, count(*) orders, sum(euros) euros from t group by day"}})
    visits = model("test_clean.clicks", ["city", "day"], {"city": "string", "clicks": "long"}) | {"region": "city"}
    house.product({"visits": visits | {"sql": "select city, day, count(*) clicks from t group by all"}}, "traffic")


def live(house):
    publish_rates(house, 2, 3)
    land_customers(house, 1, 1, 2, 3, 4)
    first = [order("r", 10, 1, 1, 1, "1.10"), order("c", 11, 2, 2, 2, "2.20"), order("c", 12, 3, 2, 3, "3.30")]
    house.land(*first, order("c", 13, 4, 2, 1, "4.40"), order("d", 15, 4, 2, 1, "4.40"), "{broken", table="orders")
    # So many files that Bronze's progress goes in a file of its own.
    for number in range(1, 13):
        house.land(click(number, 1, city=("lisbon", "tokyo")[number % 2]), table="clicks")
    house.land(click(2, 1), click(4, 1, device=8), click(20, 1, city="atlantis"), table="clicks")
    house.run()
    certify(house, 1)

    house.write("splitters.py", SPLIT.format(1))
    replay = json.loads(invoke(house, "replay", "start", "test_clean.orders", "--format", "json"))
    invoke(house, "replay", "approve", replay["id"], "--by", "tests")
    invoke(house, "erase", "customer", 3, "--by", "tests", "--yes")

    # It leaves rows of two splitters and two reference snapshots, a provisional row and a held day.
    describe_orders(house, remark={"type": "string", "renamed_from": "note", "aliases": ["note"]})
    publish_rates(house, 2, 5, 7)
    land_customers(house, 2, 1, 2)
    unchanged = order("u", 21, 5, 3, 2, "5.55", note="__debezium_unavailable_value")
    late, early = order("c", 22, 6, 1, 1, "6.60"), order("c", 23, 7, 4, 1, "7.70")
    house.land(order("c", 20, 5, 3, 2, "5.50"), unchanged, late, early, table="orders")
    house.run()
    invoke(house, "reset", "test_clean.orders", "--by", "tests")


def go_on(house):
    """Each record comes out right only if something that the lake has stored is understood."""
    publish_rates(house, 2, 5, 7, 11, 13)
    land_customers(house, 3, 1, 3, 5)
    after_the_reset, erased = order("u", 1, 2, 2, 2, "2.25"), order("c", 2, 8, 5, 3, "8.80")
    house.land(after_the_reset, erased, order("c", 3, 9, 5, 1, "9.90"), table="orders")
    house.land(click(2, 1), click(6, 1, device=8), click(30, 2), table="clicks")


def record(house, queries):
    return [{"query": query, "rows": answer(house, *query)} for query in queries]


def ownerless(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def main():
    archive = LAKES / f"format-{FORMAT_VERSION}.tar.xz"
    if archive.exists():
        raise SystemExit(f"{archive} is there. Delete it only if that format was never released.")
    for name in [name for name in os.environ if name.startswith("MEDALLION_")]:
        del os.environ[name]
    PLACE.mkdir()
    try:
        house, kept = Lakehouse(PLACE / "project"), PLACE / "kept"
        describe(house)
        live(house)
        # By name, so that a later release may add columns.
        columns = {name: '", "'.join(house.iceberg(name).schema().as_arrow().names) for name in house.snapshots()}
        queries = [["--all-layers", f'select "{names}" from {table}'] for table, names in sorted(columns.items())]
        queries += [[*state, "select day, euros from test_mart.daily"] for state in ([], ["--release", "marts-3"])]
        before = record(house, queries)
        shutil.copytree(house.root, kept / "project", ignore=shutil.ignore_patterns("locks", "scratch", "__pycache__"))

        go_on(house)
        for folder in ("landing", "rates"):
            shutil.copytree(house.root / folder, kept / "next" / folder)
        house.run()
        after = record(house, [["--all-layers", query] for query in AFTER])
        (kept / "answers.json").write_text(json.dumps({"before": before, "after": after}, indent=1))

        LAKES.mkdir(exist_ok=True)
        with tarfile.open(archive, "w:xz") as tar:
            for path in sorted(kept.iterdir()):
                tar.add(path, path.name, filter=ownerless)
    finally:
        shutil.rmtree(PLACE)


if __name__ == "__main__":
    main()
