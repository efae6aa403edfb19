from medallion_assets.operations.replay.bounds import Bounds
from medallion_assets.operations.replay.promote import approve_replay
from medallion_assets.operations.replay.start import start_replay
from medallion_assets_tests.shop import (
    ORDERS,
    day,
    money,
)
from medallion_resources import duck

WRONG = money({n: 100 * n for n in range(1, 6)})


def ship_splitter(house, factor, columns=ORDERS):
    house.write(
        "splitters.py",
        f"import polars as pl\ndef split(rows):\n    return rows.with_columns(pl.col('amount') * {factor})",
    )
    house.source(columns, partition="day", split="splitters:split")


def start(house, table="t", *, first=None, last=None, bounds=None, **options):
    bounds = Bounds(first=first and day(first), last=last and day(last), **bounds or {})
    return start_replay(house.workspace(), table, bounds, **options)


def approve(house, dossier):
    return approve_replay(house.workspace(), dossier.replay.id, "finance")


def ask(house, add_views, state, sql):
    with duck.connect() as connection:
        add_views(connection, house.workspace(), **state)
        return connection.sql(sql).fetchall()
