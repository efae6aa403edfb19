"""What is made of dbt's compiled SQL gives the rows that dbt would. It needs no dbt."""

import datetime as dt
from collections import Counter

import pytest

from medallion_resources import duck
from medallion_resources.dbt_compiler.microbatch import Batches, microbatch_select
from medallion_resources.dbt_compiler.text_columns import as_stored, with_own_types

BEGIN, NEVER = dt.datetime(2026, 3, 2, tzinfo=dt.UTC), dt.datetime(9999, 1, 1, tzinfo=dt.UTC)
TABLES = """
create schema m;
create table m.events as select range as id, range % 3 as who, timestamp '2026-03-01' + to_hours(7 * range) as t
    from range(24) where t::date <> '2026-03-04' union all select 99, 1, null;
create table m.people as select range as who, range::varchar as name from range(4);
create table m.days as select range as t from range(date '2026-03-01', date '2026-03-09', interval 1 day);
"""
AS_ONE_BATCH = [
    "select * from {events}",
    "with e as (select e.* from {events} e) select t, name from e left join m.people using (who) where id > 6",
    "select t::date as t, count(*) from {events} group by 1",
    "select distinct date_trunc('hour', t) as t, who from {events}",
    "select * from {events} qualify row_number() over (partition by who, t::date order by t) = 1",
    "select * from m.days",
]
BY_BATCH = [
    "select t, row_number() over (partition by who order by t) as nth from {events}",
    "select * from {events} qualify row_number() over (partition by who order by t) = 1",
    "with e as (from {events}) select who, min(t) as t, count(*) from e group by who",
    "select max(t) as t, count(*) from {events}",
    "select a.t, b.id from {events} a join {events} b using (who)",
    "select * from {events} where id = (select max(id) from {events})",
    "select t, id from {events} order by id desc limit 2",
    "select distinct on (who) who, t from {events} order by who, t",
    "select t - interval 5 hour as t from {events}",
    "select * replace (t - interval 5 hour as t) from {events}",
    "select date_trunc('month', t) as t from {events}",
    "select d.t, count(id) from m.days d left join {events} e on d.t = e.t::date where d.t > '2026-03-02' group by 1",
    "select t::date as t, count(*) from {events} group by rollup (t::date) -- the end",
]


@pytest.fixture(scope="module")
def connection():
    with duck.connect() as opened:
        opened.execute(TABLES).fetchall()
        yield opened


def compiled(select, start, end):
    return select.format(events=f"""(select * from "m"."events" where t >= '{start}' and t < '{end}')""")


def batch_by_batch(connection, select):
    """As dbt-duckdb: the first batch makes the table, and each other replaces the rows of its own time."""
    for day in range(8):
        start, end = BEGIN + dt.timedelta(days=day), BEGIN + dt.timedelta(days=day + 1)
        rows, within = compiled(select, start, end), f"t >= '{start}' and t < '{end}'"
        later = f"delete from made where {within}; insert into made from ({rows}\n) where {within}"
        connection.execute(later if day else f"create or replace table made as {rows}").fetchall()
    return Counter(connection.sql("from made").fetchall())


@pytest.mark.parametrize("select", AS_ONE_BATCH + BY_BATCH)
def test_a_microbatch_model_gives_the_rows_of_its_batches(connection, select):
    given = compiled(select, BEGIN, NEVER)
    made = microbatch_select(given, Batches(BEGIN, NEVER, "day", "t"))
    assert Counter(connection.sql(made).fetchall()) == batch_by_batch(connection, select)
    assert (made == given) == (select in AS_ONE_BATCH)


@pytest.mark.parametrize(
    "select",
    [
        'select max(wait), max(size), to_json(list(doc order by id)), max(waits[1]) from "m"."waits"',
        "select waits.wait * 2 from m.waits -- it's m.waits\n left join m.people on id = who",
        'select "m"."waits".wait * 2, \'from "m"."waits"\' from "m"."waits" where true',
        'select data."a b", "w".wait * 2 from "m"."waits" /* one */ data join "m"."waits" "w" using (id)',
        'with waits as (select * from "m"."waits") select sum(epoch(w.wait)) from waits, "m"."waits" as w',
    ],
)
def test_a_column_that_is_stored_as_text_is_read_with_its_own_type(connection, select):
    rows = """select id, to_hours(id) as wait, [wait] as waits, json_object('n', id) as doc, 1 as "a b",
        if(id = 2, 'small', 'large')::enum('small', 'large') as size from (values (2), (100)) given(id) -- the end"""
    columns = {name: kind for name, kind, *_ in connection.sql(f"describe {rows}").fetchall()}
    connection.execute(f"create or replace table m.waits as {rows}").fetchall()
    wanted = sorted(connection.sql(select).fetchall())
    connection.execute(f"create or replace table m.waits as {as_stored(rows, columns)}").fetchall()
    assert set(map(str, connection.table("m.waits").types)) == {"INTEGER", "VARCHAR", "VARCHAR[]"}
    assert sorted(connection.sql(with_own_types(select, {"m.waits": columns})).fetchall()) == wanted
