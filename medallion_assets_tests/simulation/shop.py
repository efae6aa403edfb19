"""The project that is crashed: one source, an enriched table with a reference file, and a product of two tables."""

from medallion_assets_tests.shop import day
from medallion_assets_tests.simulation.model import email_of
from medallion_assets_tests.support import change

SILVER, FACT, DAILY = "test_clean.t", "test_mart.fact", "test_mart.daily"
FORMATS = ("debezium", "events", "extract")
DAYS = 3
_AMOUNTS = {"id": "long", "day": "date", "amount": "long"}
_COLUMNS = _AMOUNTS | {
    "customer": {"type": "long", "subject": "customer"},
    "email": {"type": "string", "pii": "restricted"},
}


def open_shop(house, kind, factor=1):
    house.write(
        "splitters.py",
        f"import polars as pl\ndef split(rows):\n    return rows.with_columns(pl.col('amount') * {factor})",
    )
    # The model publishes a key's older row while its newest change is in quarantine.
    options = {"bronze": {"retain_rows": "30d"}} | ({} if kind == "events" else {"outdated_rows": "warn"})
    house.source(_COLUMNS, partition="day", format=kind, split="splitters:split", **options)
    house.write("rates/all.csv", "day,rate\n" + "".join(f"{day(n)},2\n" for n in range(1, DAYS + 1)))
    house.write("models/valued.sql", "select id, day, amount * rate as amount from t join rates using (day)")
    rates = {"files": "rates/*", "key": ["day"], "columns": {"day": "date", "rate": "long"}}
    house.write(
        "contracts/enriched/test/valued.yaml",
        {"owner": "tests", "model": "models/valued.sql", "sources": {"rates": rates}} | _table(SILVER, "id", _AMOUNTS),
    )
    daily = _table(SILVER, "day", {"day": "date", "amount": "long"})
    house.product(
        {
            "fact": _table("test_enriched.valued", "id", _AMOUNTS) | {"sql": "select id, day, amount from t"},
            "daily": daily | {"sql": "select day, sum(amount) as amount from t group by day"},
        }
    )


def deliver(house, kind, number, records):
    rows = [
        {
            "id": record.id,
            "day": str(day(record.day)),
            "amount": "oops" if record.fate == "broken" else record.amount,
            "customer": record.customer,
            "email": email_of(record.customer),
        }
        for record in records
    ]
    if kind == "extract":
        lines = [",".join(map(str, values)) for values in (_COLUMNS, *(row.values() for row in rows))]
        # One batch day for all, so that a schedule may run across midnight.
        return house.land(*lines, name=f"day=2026-03-05/{number:05}.csv")
    if kind == "debezium":
        rows = [
            change("d", record.position, before=row) if record.fate == "deleted" else change("u", record.position, row)
            for record, row in zip(records, rows, strict=True)
        ]
    return house.land(*rows, name=f"{number:05}.jsonl")


def _table(table, key, columns):
    return {"inputs": {"t": {"table": table, "by": "partition"}}, "key": [key], "partition": "day", "columns": columns}
