"""Each covered shape reruns only what a change reaches, and any other is built whole with a reason."""

from unittest import mock

import pytest

from medallion_assets.layers.derived import inputs, slices
from medallion_assets.layers.derived.runner import Runner
from medallion_assets.operations.plans import how_built
from medallion_assets_tests.support import Lakehouse, change, invoke

ORDERS = {"id": "long", "day": "date", "buyer": "long", "amount": "long", "note": "string"}
DATES = ["2026-02-27", "2026-02-28", "2026-03-01", "2026-03-02", "2026-03-03", "2026-03-04"]
T, USERS = "test_clean.t", "test_clean.users"
# Order n is on date n // 2 and of buyer n % 4. Order 6 changes; these are the orders and users that are read again.
SHAPES = {
    "filter": (f"select id, {T}.day, amount as n from {T} where amount > 0", {6, 7}, None),
    "cte": (
        f"with a as (select * from memory.{T}), b as (from a) select id, day, amount as n from (from b)",
        {6, 7},
        None,
    ),
    "unions": (f"select id, day, amount as n from {T} union all select -id - 1, day, 1 from {T}", {6, 7}, None),
    "daily": (f"select min(id) as id, day, sum(amount) as n from {T} group by day", {6, 7}, None),
    "ranked": (f"select id, day, rank() over (partition by day order by amount) as n from {T}", {6, 7}, None),
    "monthly": (
        f"select min(id) as id, date_trunc('month', day)::date as day, sum(amount) as n from {T} group by 2",
        set(range(4, 12)),
        None,
    ),
    "rolling": (
        f"select id, day, sum(amount) over (order by day range interval 1 day preceding) as n from {T}",
        set(range(4, 10)),
        None,
    ),
    "on_the_day": (
        f"select id, day, n from {T} join (select day, sum(amount) as n from {T} group by day) using (day)",
        {6, 7},
        None,
    ),
    "on_a_key": (f"select t.id, day, score as n from {T} left join {USERS} u on u.id = t.buyer", {6, 7}, {2, 3}),
    "looked_up": (f"select id, day, (select score from {USERS} u where u.id = buyer) as n from {T}", {6, 7}, {2, 3}),
    "by_buyer": (f"select buyer as id, min(day) as day, sum(amount) as n from {T} group by buyer", {2, 6, 10}, None),
    "running": (
        f"select id, day, buyer, sum(amount) over (partition by buyer order by day) as n from {T}",
        {2, 6, 10},
        None,
    ),
}


def order(lsn, number, amount):
    row = {"id": number, "day": DATES[number // 2], "buyer": number % 4, "amount": amount, "note": "unused"}
    return change("u", lsn, row)


def table(sql, **options):
    columns = {"id": "long", "day": "date", "n": "long"} | ({"buyer": "long"} if "day, buyer," in sql else {})
    return {"sql": sql, "key": ["id"], "partition": "day", "columns": columns} | options


def shop(house, tables):
    house.source(ORDERS, partition="day")
    house.source({"id": "long", "score": "long"}, "users")
    house.product(tables)
    house.land(*(order(n + 1, n, n + 1) for n in range(12)))
    house.land(*(change("c", n + 1, {"id": n, "score": n}) for n in range(4)), table="users")
    return house


def given_in_a_run(house):
    with mock.patch.object(Runner, "parts", autospec=True, side_effect=Runner.parts) as runs:
        house.run()
    calls = [call.args for call in runs.call_args_list if call.args[0].scratch]  # not the trials without rows
    return {runner.code.path.stem: given for runner, given in calls}


@pytest.fixture(scope="module")
def reruns(tmp_path_factory):
    tables = {name: table(sql) for name, (sql, _, _) in SHAPES.items()}
    house = shop(Lakehouse(tmp_path_factory.mktemp("shapes")), tables)
    house.run()
    house.land(order(20, 6, 100))
    after_an_order = given_in_a_run(house)
    house.land(change("u", 9, {"id": 0, "score": 9}), table="users")
    return house, after_an_order, given_in_a_run(house)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_changed_order_reruns_only_the_rows_that_it_reaches(reruns, shape):
    _, orders, users = SHAPES[shape]
    given = reruns[1][shape]
    assert set(given["t"]["id"]) == orders
    assert users is None or set(given["users"]["id"]) == users
    assert "note" not in given["t"].columns


def test_a_changed_user_reruns_only_the_days_that_join_it(reruns):
    house, _, given = reruns
    assert given.keys() == {"on_a_key", "looked_up"}
    assert all(set(each["t"]["id"]) == {0, 1, 4, 5, 8, 9} for each in given.values())
    assert invoke(house, "verify").endswith("No row differs.\n")
    traced = invoke(house, "trace", "test_mart.on_a_key", "id=6")
    assert "test_clean.users id=2" in traced
    assert "id=3" not in traced


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        (f"select id, day,\n sum(amount) over (order by day) as n\nfrom {T}", "the window `SUM(amount) OVER (ORDER"),
        (f"with recursive\nr as (from {T} union from r) select id, day, 1 as n from r", "the recursive r"),
        (f"select id, day, amount as n from {T}\nlimit 1", "`LIMIT 1`"),
        (f"select id, day,\n amount - (select min(amount) from {T}) as n from {T}", "a subquery"),
        (f"select id, day, count(*) as n from {T}\ngroup by rollup (id, day)", "`GROUP BY ROLLUP"),
        (f"select a.id, a.day, count(*) as n from {T} a\njoin {T} b on a.day > b.day group by all", "the join with b"),
    ],
)
def test_a_table_that_is_built_whole_names_the_construct_and_its_line(house, sql, cause):
    (built,) = how_built(shop(house, {"it": table(sql)}).workspace())
    assert built.how.startswith(f"whole, because of {cause}")
    assert built.how.endswith("(models/it.sql, line 2)")


def test_a_name_in_a_comment_or_a_string_is_no_input(house):
    sql = f"-- once {USERS}\nselect id, day, length('{USERS}') as n from TEST_CLEAN.T"
    assert shop(house, {"it": table(sql)}).workspace().project.models["test_mart.it"].short_names == {"t": T}


@pytest.mark.parametrize("partition", ["day", None])
def test_a_whole_result_beyond_memory_is_written_in_parts_and_keeps_its_stamps(house, monkeypatch, partition):
    monkeypatch.setattr(inputs, "GROUP_ROWS", 1)
    monkeypatch.setattr(slices, "_PART_OF_MEMORY", 3e-8)
    monkeypatch.setattr("medallion_assets.layers.derived.runner._BATCH_ROWS", 3)
    sql = f"select id, day, sum(amount) over (order by id) as n from {T}"
    shop(house, {"it": table(sql, partition=partition)}).run()
    stamps = house.rows("test_mart.it", "id", "updated_at")
    house.land(order(20, 10, 111))
    with mock.patch.object(slices._Result, "scan", autospec=True, side_effect=slices._Result.scan) as scans:
        house.run()
    assert scans.call_args.args[0].is_spilled
    assert house.rows("test_mart.it", "n")[-3:] == [(55,), (166,), (178,)]
    assert [now == then for now, then in zip(house.rows("test_mart.it", "id", "updated_at"), stamps, strict=True)] == [
        n < 10 for n in range(12)
    ]
    assert not list((house.root / "lake/scratch").glob("models*"))
