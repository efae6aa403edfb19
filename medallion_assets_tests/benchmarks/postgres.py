"""A generated PostgreSQL table to Silver beside dlt, and then its logged changes beside the same as Debezium's files.

The server runs on this machine. Its work is in each wall time, and its CPU time is given apart.
"""

import contextlib
import os
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import psutil

from medallion_assets_tests.benchmarks._running import MEDALLION, RUNS, apart, bring_into_cache, median_of, timed

ROWS, CHANGES = 2_000_000, 1_000_000
COLUMNS = "order_id, customer_id, status, amount, currency, order_date, updated_at"
# Of the changes, 40% are inserts and 2% deletes. The rest update the newest fifth of the orders.
GENERATE = """
create table orders (
    order_id bigint primary key, customer_id bigint not null, status text not null, amount numeric(12,2) not null,
    currency text, order_date date not null, updated_at timestamptz
);
select setseed(0.7);
create table events as
select n, op, case op when 'u' then {rows} - floor(random() * {rows} / 5)::bigint when 'd' then n - {rows} else n end
        as order_id,
    (random() * 50000)::bigint as customer_id, (array['placed', 'paid', 'shipped'])[1 + n % 3] as status,
    (random() * 500)::numeric(12,2) as amount, text 'USD' as currency,
    date '2026-11-01' + (n * 20 / {rows})::int as order_date,
    timestamptz '2026-11-01Z' + n * interval '1.000001 s' as updated_at
from generate_series(1::bigint, {rows} + {changes}) n,
    lateral (select case when n <= {rows} then 'r' when n % 50 < 20 then 'c' when n % 50 = 20 then 'd' else 'u' end)
    as operation(op);
insert into orders select {columns} from events where op = 'r' order by n;
analyze orders
"""
# Ten changes to a transaction.
CHANGE = f"""
do $$ declare e events; begin
    for e in select * from events where op <> 'r' order by n loop
        case e.op
        when 'c' then insert into orders select {COLUMNS} from (select e.*) x;
        when 'd' then delete from orders where order_id = e.order_id;
        else update orders set ({COLUMNS}) = (select {COLUMNS} from (select e.*) x) where order_id = e.order_id;
        end case;
        if e.n % 10 = 0 then commit; end if;
    end loop;
end $$
"""
# As the connector writes them with no schemas, and with the default replica identity.
AS_DEBEZIUM = """
copy (
    select replace(json_build_object(
        'before', case op when 'd' then json_build_object('order_id', order_id) end,
        'after', case when op <> 'd' then json_build_object(
            'order_id', order_id, 'customer_id', customer_id, 'status', status, 'amount', amount::text,
            'currency', currency, 'order_date', order_date - date '1970-01-01',
            'updated_at', to_char(updated_at at time zone 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')
        ) end,
        'source', json_build_object(
            'version', '3.6.3.Final', 'connector', 'postgresql', 'name', 'shop', 'ts_ms', 1793491200000 + n,
            'snapshot', (op = 'r')::text, 'db', 'shop', 'schema', 'public', 'table', 'orders', 'txId', n / 10, 'lsn', n
        ),
        'op', op, 'ts_ms', 1793491200500 + n
    )::text, ' ', '') from events where {where} order by n
) to stdout
"""
DLT = """
import sys, dlt
from dlt.sources.sql_database import sql_database
url = sys.argv[1].replace("postgresql", "postgresql+psycopg2")
source = sql_database(url, table_names=["orders"], backend="pyarrow")
duck = dlt.destinations.duckdb("peer.duckdb")
pipeline = dlt.pipeline("peer", destination=duck, dataset_name="shop", pipelines_dir=".")
pipeline.run(source, write_disposition="merge")
"""
TOTALS = "select count(*), sum(amount), sum(order_id), sum(customer_id) from {}"


def measure(scale: float) -> dict[str, float]:
    os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
    if not find_spec("dlt"):
        print("  The dlt peer is left out, as it is not installed.")
    rows, changes = round(ROWS * scale), round(CHANGES * scale)
    figures = median_of([_once(rows, changes, files_first=run % 2 == 1) for run in range(RUNS)])
    figures["changes_per_s"] = changes / figures["changes_wall_s"]
    figures["debezium_changes_per_s"] = changes / figures["debezium_changes_wall_s"]
    if "dlt_wall_s" in figures:
        figures["first_wall_over_dlt"] = figures["first_wall_s"] / figures["dlt_wall_s"]
    return {"rows": rows, "changes": changes, **figures}


def _once(rows: int, changes: int, *, files_first: bool) -> dict[str, float]:
    from medallion_assets_tests.services.databases.postgres_server import running
    from medallion_assets_tests.services.servers import PASSWORD

    os.environ["SHOP_PASSWORD"] = PASSWORD
    with running(max_wal_size="10GB") as server, tempfile.TemporaryDirectory() as folder:
        direct, files, peer = (Path(folder, name) for name in ("direct", "files", "peer"))
        shop, taken = server.new_database(), {}
        shop.sql(GENERATE.format(rows=rows, changes=changes, columns=COLUMNS))
        shop.sql("vacuum")

        def run(name: str, command: list, project: Path) -> None:
            shop.as_superuser("checkpoint")
            before = _server_cpu_s(server.process.pid)
            figures = timed(command, project) | {"server_cpu_s": _server_cpu_s(server.process.pid) - before}
            taken.update({f"{name}_{unit}": value for unit, value in figures.items()})
            if apart(_totals, project) != shop.sql(TOTALS.format("orders")):
                sys.exit(f"After {name}, the rows differ from the database's")

        def land(name: str, where: str) -> None:
            with (landing / name).open("wb") as file, contextlib.closing(shop.connect()) as connection:
                connection.cursor().copy_expert(AS_DEBEZIUM.format(where=where), file)

        for path in (direct, peer, landing := files / "landing/shop/orders", files / "contracts/sources/shop"):
            path.mkdir(parents=True)
        timed([MEDALLION, "connect", "shop", shop.url, "--tables", "orders"], direct)
        contract = (direct / "contracts/sources/shop/orders.yaml").read_text()
        contract = contract.replace("format: database\ntable: public.orders", "format: debezium")
        (files / "contracts/sources/shop/orders.yaml").write_text(contract)

        run("first", [MEDALLION, "run"], direct)
        if find_spec("dlt"):
            run("dlt", [sys.executable, "-c", DLT, shop.url], peer)
        land("1.jsonl", "op = 'r'")
        timed([MEDALLION, "run"], files)
        land("2.jsonl", "op <> 'r'")
        shop.sql(CHANGE)
        # The changes took long to make. Whichever came first would pay for loading the libraries from the disk again.
        timed([MEDALLION, "demo"], Path(folder))
        turns = [("changes", direct), ("debezium_changes", files)]
        for name, project in reversed(turns) if files_first else turns:
            for file in filter(Path.is_file, project.rglob("*")):
                bring_into_cache(file)
            run(name, [MEDALLION, "run"], project)
        return taken


def _server_cpu_s(pid: int) -> float:
    """Of the sessions that have ended."""
    time.sleep(0.2)
    times = psutil.Process(pid).cpu_times()
    return times.children_user + times.children_system


def _totals(project: Path) -> list[tuple]:
    import duckdb
    from pyiceberg.catalog.sql import SqlCatalog

    if (project / "peer.duckdb").exists():
        return duckdb.connect(project / "peer.duckdb").sql(TOTALS.format("shop.orders")).fetchall()
    orders = SqlCatalog("medallion", uri=f"sqlite:///{project}/lake/catalog.db").load_table("shop_clean.orders")
    return duckdb.from_arrow(orders.scan().to_arrow()).query("orders", TOTALS.format("orders")).fetchall()
