"""A change of 1,000 orders among 5 million: `medallion run` on a dbt project, beside `dbt build` on dbt-duckdb.

dbt's time is that of `dbt build` alone, with its raw tables already changed in its DuckDB file. Medallion's has the
change's way through Bronze and Silver too. Both have built the project before, and both run its tests.
`medallion run` starts cold, as dbt does. The `warm` figures are from a file's landing to the new gold.duckdb under
`medallion dev`, which is not running while dbt is timed.
"""

import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import yaml

from medallion_assets_tests.benchmarks._running import MEDALLION, apart, median_of, records_at, timed
from medallion_assets_tests.orchestration.daemon import dev_server, eventually

DBT = [Path(sys.executable).with_name("dbt"), "build", "--quiet"]
PROJECT = Path(__file__).with_name("_dbt_project")
MARTS = ("orders", "customers", "daily_revenue", "monthly_products", "country_revenue")
CHANGES = 3
PAUSE_SECONDS = 5  # before an arrival, for the start of `dev` or the last run to end
_SOURCE = {"domain": "shop", "owner": "shop-data", "format": "debezium", "key": ["id"]}
_ORDERS = {"id": "long", "customer_id": "long", "product_id": "int", "quantity": "int", "status": "string"}
_ORDERS |= {"discount_cents": "int", "ordered_at": "timestamp"}
_FILES = {
    "contracts/sources/shop/orders.yaml": _SOURCE | {"columns": _ORDERS},
    "contracts/sources/shop/customers.yaml": _SOURCE
    | {"columns": {"id": "long", "name": "string", "country": "string"}},
    "contracts/data-products/shop.yaml": {"domain": "shop", "owner": "shop-data", "version": "1.0.0", "dbt": "dbt"},
    "dbt/profiles.yml": {"shop": {"target": "prod", "outputs": {"prod": {"type": "duckdb", "path": "../dbt.duckdb"}}}},
}
# A year of orders, 25 to a customer. `version` tells an order's states apart.
_ORDER = """
create macro an_order(id, version, total) as {
    'id': id,
    'customer_id': (hash(id) % (total // 25))::bigint,
    'product_id': (hash(id, 1) % 8)::int,
    'quantity': (1 + hash(id, version) % 5)::int,
    'status': ['placed', 'shipped', 'completed', 'returned'][(1 + hash(id, version, 2) % 4)::int],
    'discount_cents': (hash(id, 3) % 100)::int,
    'ordered_at': timestamp '2026-01-01' + to_seconds(id * 365 * 86400 // total)
}"""


def measure(scale: float) -> dict[str, float]:
    os.environ["DO_NOT_TRACK"] = "1"
    orders, runs = records_at(scale), []
    with tempfile.TemporaryDirectory() as name:
        project = Path(name)
        set_up(project)
        for step in range(CHANGES + 1):
            apart(change, project, orders, step)
            deliver(project)
            taken = {"medallion": timed([MEDALLION, "run"], project), "dbt": timed(DBT, project / "dbt")}
            runs.append({f"{who}_{unit}": value for who, each in taken.items() for unit, value in each.items()})
            require_same_marts(project)
        with dev_server(project):
            warm = [time_arrival(project, orders, CHANGES + 1 + number) for number in range(CHANGES)]
        timed(DBT, project / "dbt")
        require_same_marts(project)
    figures = {"orders": orders, **{f"first_{name}": value for name, value in runs[0].items()}, **median_of(runs[1:])}
    figures |= median_of(warm)
    figures["dbt_over_medallion"] = figures["dbt_wall_s"] / figures["medallion_wall_s"]
    figures["dbt_over_warm"] = figures["dbt_wall_s"] / figures["warm_wall_s"]
    return figures


def time_arrival(project: Path, total: int, step: int) -> dict[str, float]:
    apart(change, project, total, step)
    time.sleep(PAUSE_SECONDS)
    database, landed = project / "lake/gold.duckdb", time.time()
    deliver(project)
    # The change time is that of its renaming into place.
    eventually(lambda: database.stat().st_ctime > landed, explain=(project / "dev.log").read_text)
    return {"warm_wall_s": database.stat().st_ctime - landed}


def deliver(project: Path) -> None:
    for file in project.glob("outbox/*/*"):
        file.rename(project / "landing/shop" / file.parent.name / file.name)


def require_same_marts(project: Path) -> None:
    if differing := apart(differing_marts, project):
        sys.exit(f"medallion and dbt disagree on {', '.join(differing)}")


def set_up(project: Path) -> None:
    shutil.copytree(PROJECT, project / "dbt")
    for path, content in _FILES.items():
        (project / path).parent.mkdir(parents=True, exist_ok=True)
        (project / path).write_text(yaml.safe_dump(content, sort_keys=False))
    for table in ("orders", "customers"):
        (project / "landing/shop" / table).mkdir(parents=True)
        (project / "outbox" / table).mkdir(parents=True)


def change(project: Path, total: int, step: int) -> None:
    """Step 0 has all rows. Each later one has 500 new orders, and 480 updates and 20 deletes among the last week's."""
    import duckdb

    with duckdb.connect(project / "dbt.duckdb") as database:

        def land(table: str, changes: str) -> None:
            events = f"""select op, if(op = 'd', r, null) as before, if(op = 'd', null, r) as after,
                {{'lsn': {(step + 1) * 10**9} + r.id}} as source from ({changes})"""
            database.execute(f"copy ({events}) to '{project}/outbox/{table}/{step}.jsonl' (format json)")
            rows = f"select unnest(r) from ({changes}) where op <> 'd'"
            database.execute(f"create table if not exists shop_clean.{table} as {rows} limit 0")
            database.execute(f"delete from shop_clean.{table} where id in (select r.id from ({changes}))")
            database.execute(f"insert into shop_clean.{table} {rows}")

        if step == 0:
            database.execute(f"create schema shop_clean; {_ORDER}")
            customer = "{'id': range, 'name': 'Customer ' || range, 'country': ['DE', 'FR', 'PT', 'US'][1 + range % 4]}"
            land("customers", f"select 'c' as op, {customer} as r from range({total // 25})")
            land("orders", f"select 'c' as op, an_order(range, 0, {total}) as r from range({total})")
            return
        recent = f"select id from shop_clean.orders where id >= {total - max(total // 52, 1000)}"
        database.execute(
            f"""create temp table changed as
            select if(row_number() over (order by id) % 25 = 0, 'd', 'u') as op, id
            from ({recent} order by hash(id, {step}) limit 500)
            union all select 'c', range from range({total + 500 * (step - 1)}, {total + 500 * step})"""
        )
        land("orders", f"select op, an_order(id, {step}, {total}) as r from changed")


def differing_marts(project: Path) -> list[str]:
    import duckdb

    with duckdb.connect() as connection:
        connection.execute(f"attach '{project}/dbt.duckdb' as dbt (read_only)")
        connection.execute(f"attach '{project}/lake/gold.duckdb' as gold (read_only)")
        differing = []
        for mart in MARTS:
            columns = connection.sql(f"from dbt.main.{mart}").columns
            digest = f"select count(*), sum(hash({', '.join(f'{name}::varchar' for name in columns)})) from "
            theirs, ours = (
                connection.sql(f"{digest}{where}.{mart}").fetchall() for where in ("dbt.main", "gold.shop_mart")
            )
            if theirs != ours:
                differing.append(mart)
        return differing
