import json
import os
import random
import stat

import duckdb
import pytest

from medallion_assets.lake import gold_tables, gold_update, releases
from medallion_assets.layers.gold.database import lacks_release
from medallion_assets.operations.maintain import maintain
from medallion_assets_tests.operations.erase.support import forget, shop
from medallion_assets_tests.shop import money, open_shop, order, revenue
from medallion_assets_tests.support import change, invoke


@pytest.mark.parametrize("is_checkpointed", [True, False])
def test_an_edit_is_not_served_and_the_next_run_undoes_it(house, is_checkpointed):
    open_shop(house).land(order(1, 1, 1, 10))
    house.run()
    file = house.root / "lake/gold.duckdb"
    assert not file.stat().st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH)
    written = file.stat().st_ino, file.stat().st_mtime_ns
    house.run()
    assert (file.stat().st_ino, file.stat().st_mtime_ns) == written

    file.chmod(0o644)  # root needs not even this
    with duckdb.connect(file) as connection:
        if not is_checkpointed:
            connection.execute("pragma disable_checkpoint_on_shutdown").fetchall()
        connection.execute("delete from test_mart.daily").fetchall()
    assert house.gold("from test_mart.daily") == []
    assert json.loads(invoke(house, "sql", "--format", "json", "select count(*) n from test_mart.daily")) == [{"n": 1}]
    house.run()
    assert revenue(house) == money({1: 10})


@pytest.mark.parametrize("is_copied", [True, False])
def test_a_release_within_a_second_of_the_file_is_looked_for_in_it(house, monkeypatch, is_copied):
    open_shop(house).land(order(1, 1, 1, 10))
    house.run()
    if not is_copied:  # as after a crash
        monkeypatch.setattr("medallion_assets.layers.gold.database.refresh_gold_database", lambda workspace: None)
    house.land(order(2, 2, 1, 5))
    house.run()
    lake = house.workspace().lake
    just_before = releases.latest(lake)["marts"].released_at.timestamp() - 0.5
    os.utime(house.root / "lake/gold.duckdb", (just_before, just_before))
    assert lacks_release(lake, "test_mart.daily") != is_copied


COLUMNS = {"id": "long", "note": "string", "rate": "double", "at": "time", "token": "uuid", "tags": "list<string>"}
SELECTS = {
    "keyed": {"sql": "select * from test_clean.t", "key": ["id"], "columns": COLUMNS},
    "bag": {"sql": "select id % 3 as third, rate, tags, {'at': \"at\"} as nested from test_clean.t"},
}


@pytest.fixture
def written_whole(monkeypatch):
    """The names of the tables that are, once small tables are patched too."""
    monkeypatch.setattr(gold_update, "SMALL_TABLE_ROWS", 0)
    names, write = [], gold_tables.write_whole

    def noting(connection, view):
        names.append(view.spec.short_name)
        write(connection, view)

    monkeypatch.setattr(gold_tables, "write_whole", noting)
    return names


def noted(lsn, number, note):
    row = {"id": number, "note": note, "rate": [None, 0.1, "NaN"][lsn % 3], "at": "10:00:00"}
    row |= {"token": f"{lsn:08}-0000-0000-0000-000000000000", "tags": [None, [], ["a", None]][lsn // 3 % 3]}
    return change("u", lsn, row)


def open_notes(house, tables):
    house.source(COLUMNS)
    house.product(tables)
    house.land(*(noted(number, number, "replaced-soon" if number == 1 else "x") for number in range(1, 61)))
    house.run()


def assert_equals_iceberg(house, table):
    with duckdb.connect() as connection:
        connection.execute(f"attach '{house.root}/lake/gold.duckdb' as gold (read_only)").fetchall()
        connection.register("iceberg", house.iceberg(f"test_mart.{table}").scan().to_arrow())
        copy, stored = (
            connection.sql(f"select columns(*)::text from {name} order by all").fetchall()
            for name in (f"gold.test_mart.{table}", "iceberg")
        )
    assert copy == stored


def file_has(house, text):
    return text.encode() in (house.root / "lake/gold.duckdb").read_bytes()


@pytest.mark.parametrize("rounds", [2, pytest.param(16, marks=pytest.mark.slow)])
def test_only_changed_rows_are_written_and_dead_ones_do_not_pile_up(house, written_whole, rounds):
    open_notes(house, SELECTS)
    first_size, chance = (house.root / "lake/gold.duckdb").stat().st_size, random.Random(1)
    written_whole.clear()
    for turn in range(1, rounds + 1):
        one, other, gone = chance.sample(range(1, 70), 3)
        lsn = turn * 100
        house.land(noted(lsn, one, "later"), noted(lsn + 1, other, None), change("d", lsn + 2, before={"id": gone}))
        house.run()
        for table in SELECTS:
            assert_equals_iceberg(house, table)
        assert turn > 2 or not written_whole
        assert (house.root / "lake/gold.duckdb").stat().st_size <= 3 * first_size
    assert rounds == 2 or 0 < written_whole.count("keyed") < rounds / 4


@pytest.mark.slow
@pytest.mark.parametrize("cause", ["maintenance", "new model", "removed table", "damage", "lost note"])
def test_a_new_file_is_written_that_has_no_replaced_value(house, written_whole, cause):
    tables = {"keyed": SELECTS["keyed"], "ids": {"sql": "select id from test_clean.t"}}
    open_notes(house, tables | {"one": {"sql": "select min(id) as id from test_clean.t"}})
    house.land(noted(101, 1, "last"))
    house.run()
    assert file_has(house, "replaced-soon")
    assert written_whole.count("ids") == 1

    file = house.root / "lake/gold.duckdb"
    if cause == "new model":
        house.write("models/one.sql", "select max(id) as id from test_clean.t")
    elif cause == "removed table":
        house.product(tables, version="2.0.0")
    elif cause == "damage":
        file.chmod(0o644)
        file.write_bytes(file.read_bytes().replace(b"replaced-soon", b"replaced-sooN"))
    elif cause == "lost note":
        (house.root / "lake/state/gold.duckdb.json").unlink()
    if cause == "maintenance":
        maintain(house.workspace())
    else:
        house.land(noted(102, 2, "another"))
        house.run()
    assert not file_has(house, "replaced-soo")
    assert_equals_iceberg(house, "keyed")


def test_erasure_removes_a_value_that_had_already_left_gold(house, written_whole):
    shop(house)
    house.source({"id": "long", "note": "string"}, table="notes")
    house.product({"notes": {"sql": "select * from test_clean.notes", "key": ["id"]}}, name="notes")
    house.land(*(change("c", n, {"id": n, "note": "Ann Quill" if n == 1 else "x"}) for n in range(1, 9)), table="notes")
    house.run()
    house.land(change("d", 10, before={"id": 1}), table="notes")
    house.run()
    assert file_has(house, "Ann Quill")
    forget(house)
    assert not file_has(house, "Ann Quill")


@pytest.mark.parametrize("command", ["run", "maintain"])
def test_the_file_goes_with_the_last_product(house, command):
    open_shop(house).land(order(1, 1, 1, 5))
    house.run()
    contract = house.root / "contracts/data-products/marts.yaml"
    text = contract.read_text()
    contract.unlink()
    invoke(house, command)
    assert not (house.root / "lake/gold.duckdb").exists()

    contract.write_text(text)
    house.run()
    assert revenue(house) == {1: 5}
