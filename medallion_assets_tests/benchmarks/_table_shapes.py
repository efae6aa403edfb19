"""Generated projects in the shapes of real tables. Each lands its input step by step, and says how to check Gold."""

import contextlib
import datetime as dt
import json
import time
from collections.abc import Iterator
from pathlib import Path

from medallion_assets_tests.benchmarks._running import apart

Steps = Iterator[tuple[str, str]]  # before each run: its name, and a query that counts the wrong rows after it

TODAY = dt.datetime.now(dt.UTC).date()
OWNED = {"domain": "shop", "owner": "shop-data"}
UUID, RISING = "md5(i::varchar)::uuid::varchar", "i"
MODELS = {
    "daily": "select day, count(*) as orders, sum(amount) as revenue from source group by day",
    "rows": "select id, name, status, amount, day from source",
}


def in_duckdb(project: Path, sql: str) -> tuple | None:
    """The first row of the last statement."""
    return apart(_first_row, project, sql)


def _first_row(project: Path, sql: str) -> tuple | None:
    import duckdb

    with contextlib.chdir(project), duckdb.connect() as connection:
        connection.execute("set enable_progress_bar = false").fetchall()
        return connection.execute(sql).fetchone()


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def declare(project: Path, tables: list[str], key: str, model: str, by_day: bool = True, **source: str) -> None:
    """A source contract and a Gold table for each name. JSON is YAML."""
    columns = {"id": "long" if key == RISING else "string", "name": "string", "status": "string"}
    columns |= {"amount": "decimal(12,2)", "day": "date"}
    partition = {"partition": "day"} if by_day else {}
    rows = {"key": ["id"], "columns": columns}
    daily = {"key": ["day"], "columns": {"day": "date", "orders": "long", "revenue": "decimal(18,2)"}}
    gold = {}
    for table in tables:
        contract = {**OWNED, "format": "debezium", **rows, **partition, **source}
        write(project / f"contracts/sources/shop/{table}.yaml", json.dumps(contract))
        (project / "landing/shop" / table).mkdir(parents=True)
        reads = {"table": f"shop_clean.{table}", "by": "partition"} if by_day else f"shop_clean.{table}"
        shape = daily if model == "daily" else rows
        gold[table] = {"model": "models/model.sql", "inputs": {"source": reads}, **shape, **partition}
    write(project / "models/model.sql", MODELS[model])
    write(project / "contracts/data-products/mart.yaml", json.dumps({**OWNED, "version": "1.0.0", "tables": gold}))


def row(key: str, day: str, version: str) -> str:
    amount = f"(hash(i, {version}) % 50000 * 0.01)::decimal(12,2)::varchar"
    status = f"['placed', 'paid', 'shipped'][1 + {version} % 3]"
    return f"{{id: {key}, name: md5('name' || i), status: {status}, amount: {amount}, day: {day}}}"


def changes(file: str, numbers: str, key: str, day: str, op: str = "c") -> str:
    """A statement that lands one Debezium change for each `i` of `numbers`. Updates follow all inserts in the log."""
    version = int(op == "u")
    source = f"{{connector: 'postgresql', ts_ms: {int(time.time() * 1000)}, lsn: {version}::long * 1000000000 + i + 1}}"
    select = f"select null as before, {row(key, day, str(version))} as after, {source} as source, '{op}' as op"
    return f"copy ({select} from {numbers} numbers(i)) to '{file}' (format json);"


def spread(rows: int, days: int) -> str:
    """The day of row `i`: `rows` rows fill the `days` that end today, and any further row is today's."""
    return f"date '{TODAY}' - greatest(0, {days - 1} - i * {days} // {rows})::int"


def wrong_rows(model: str, tables: list[str], extract: str = "") -> str:
    """A query for the number of rows by which Gold differs from the model over each key's last change."""
    counts = []
    for table in tables:
        log = f"read_json('landing/shop/{table}/*', columns={{after: 'struct(id text, name text, status text,"
        log += " amount text, day text)', source: 'struct(lsn long)'})"
        latest = extract or f"(select unnest(arg_max(after, source.lsn)) from {log} group by after.id)"
        counts.append(f"""(
            with source as (select * replace (amount::decimal(12,2) as amount, day::date as day) from {latest}),
            want as (select columns(*)::text from ({MODELS[model]})),
            have as (select columns(* exclude updated_at)::text from gold.shop_mart.{table})
            select count(*) from ((from want except all from have) union all (from have except all from want)))""")
    return f"attach 'lake/gold.duckdb' as gold (read_only); select {' + '.join(counts)}"


def scattered(project: Path, rows: int, model: str = "daily", by_day: bool = True) -> Steps:
    declare(project, ["t"], UUID, model, by_day)
    in_duckdb(project, changes("landing/shop/t/1.jsonl", f"range({rows})", UUID, spread(rows, 30)))
    yield "first", wrong_rows(model, ["t"])
    chosen = f"(from range({rows}) order by hash(range) limit 1000)"
    in_duckdb(project, changes("landing/shop/t/2.jsonl", chosen, UUID, spread(rows, 30), "u"))
    yield "change", wrong_rows(model, ["t"])


def appended(project: Path, rows: int, days: int = 30, model: str = "daily") -> Steps:
    declare(project, ["t"], RISING, model)
    for step, numbers in {"first": f"range({rows})", "change": f"range({rows}, {rows + 10})"}.items():
        in_duckdb(project, changes(f"landing/shop/t/{step}.jsonl", numbers, RISING, spread(rows, days)))
        yield step, wrong_rows(model, ["t"])


def plain(project: Path, rows: int) -> Steps:
    """As `appended`, but the select names its table, and the contract says nothing of how to read it."""
    steps = appended(project, rows)
    first = next(steps)
    contract = json.loads((file := project / "contracts/data-products/mart.yaml").read_text())
    del contract["tables"]["t"]["inputs"]
    write(file, json.dumps(contract))
    write(project / "models/model.sql", MODELS["daily"].replace("from source", "from shop_clean.t"))
    yield first
    yield from steps


def old(project: Path, days: int) -> Steps:
    write(project / "medallion.yaml", f"first_day: {TODAY - dt.timedelta(days)}\n")
    yield from appended(project, 100_000, days)


def tables(project: Path, count: int) -> Steps:
    names, day = [f"t{n}" for n in range(count)], spread(1000, 3)
    declare(project, names, RISING, "daily")
    in_duckdb(project, "".join(changes(f"landing/shop/{name}/1.jsonl", "range(1000)", RISING, day) for name in names))
    yield "first", wrong_rows("daily", names)
    in_duckdb(project, changes("landing/shop/t0/2.jsonl", "range(999, 1000)", RISING, day, "u"))
    yield "change", wrong_rows("daily", names)
    yield "idle", wrong_rows("daily", names)


def files(project: Path, count: int) -> Steps:
    declare(project, ["t"], RISING, "daily")
    in_duckdb(project, changes("feed.jsonl", f"range({(count + 1) * 20})", RISING, spread(count * 20, 30)))
    lines = (project / "feed.jsonl").read_text().splitlines(keepends=True)
    for step, numbers in {"first": range(count), "change": [count]}.items():
        for n in numbers:
            write(project / f"landing/shop/t/{n:06}.jsonl", "".join(lines[n * 20 : n * 20 + 20]))
        yield step, wrong_rows("daily", ["t"])


def daily_full(project: Path, days: int) -> Steps:
    """Each day's extract has the same 100,000 keys, and another 1% of them changed."""
    declare(project, ["t"], RISING, "rows", by_day=False, format="extract", mode="full")
    for step, numbers in {"first": range(days), "change": [days]}.items():
        for n in numbers:
            file = f"landing/shop/t/batch_date={TODAY - dt.timedelta(days - n)}/t.csv"
            (project / file).parent.mkdir()
            values = row(RISING, spread(100_000, 30), f"(({n} + i % 100) // 100)")
            in_duckdb(project, f"copy (select unnest({values}) from range(100000) numbers(i)) to '{file}'")
        yield step, wrong_rows("rows", ["t"], f"read_csv('{file}', all_varchar=true, hive_partitioning=false)")
