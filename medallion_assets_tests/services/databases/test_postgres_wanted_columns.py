"""A column that no contract reads does not leave the server."""

from contextlib import closing
from unittest import mock

import polars as pl
import pytest

from medallion_assets.operations.head_start import databases_started
from medallion_assets_tests.services.databases.connected import Connected
from medallion_assets_tests.services.databases.postgres_server import Shop
from medallion_assets_tests.support import invoke
from medallion_resources.databases.postgres import head_start, slot
from medallion_resources.databases.postgres.connection import Connection

pytestmark = pytest.mark.services

PEOPLE = 'create table people (secret text, id int primary key, "né" text, hidden text, note text);'
LONG = "(select string_agg(md5(n::text), '') from generate_series(1, 3000) n)"


@pytest.fixture
def fetched():
    """All the text and bytes that the server sends."""
    sent, frames = bytearray(), Connection.frames

    def noting(*arguments, **options):
        for frame in frames(*arguments, **options):
            for column in frame.select(pl.col(pl.String, pl.Binary).cast(pl.Binary)):
                sent.extend(b"".join(column.drop_nulls()))
            yield frame

    with mock.patch.object(Connection, "frames", noting):
        yield sent


@pytest.fixture
def followed(house, shop):
    shop.sql(f"{PEOPLE} insert into people values ('SECRET', 1, 'a', 'SECRET', 'b')")
    shop.sql("create table whole (id int primary key, note text)")
    house.connect()
    house.edit("people", without=["secret", "hidden"])
    house.run()
    return house


@pytest.fixture
def any_log_is_long():
    with mock.patch.object(slot, "_QUIET_BYTES", 0), mock.patch.object(head_start, "_WAIT_SECONDS", 60):
        yield


@pytest.mark.parametrize("identity", ["default", "full"])
def test_no_kind_of_change_brings_it_along(fetched, followed, shop, identity):
    shop.sql(f"alter table people replica identity {identity}")
    followed.run()
    shop.sql(f"""
        insert into people values ('SECRET', 2, 'Ntu', null, ''), (null, 3, null, 'SECRET' || {LONG}, {LONG});
        insert into whole values (1, 'all of it');
        update people set "né" = 'é', secret = 'SECRET 2' where id = 3;
        update people set id = 4 where id = 2;
        delete from people where id = 1""")
    followed.run()

    assert b"all of it" in fetched
    assert b"SECRET" not in fetched
    followed.assert_equal("people", "id", *list(followed.contract("people")["columns"])[1:], select='id, "né", note')
    followed.assert_equal("whole", "id", "note")
    assert [op for op, _ in followed.changes("people", "id")] == ["r", "c", "c", "u", "d", "c", "d"]
    invoke(followed, "verify")


def test_nor_while_columns_come_and_go_within_one_stretch_of_the_log(fetched, followed, shop):
    shop.sql("""
        insert into people values ('SECRET', 2, 'a', 'SECRET', 'first');
        alter table people drop secret;
        insert into people values (3, 'a', 'SECRET', 'second');
        alter table people rename hidden to other;
        alter table people add later text;
        insert into people values (4, 'a', 'SECRET', 'third', 'SECRET');
        alter table people drop other, drop later;
        insert into people values (5, 'a', 'fourth')""")
    followed.run()

    assert b"SECRET" not in fetched
    assert followed.changes("people", "note")[1:] == [("c", note) for note in ("first", "second", "third", "fourth")]


def test_nor_of_a_table_that_is_read_for_the_first_time(fetched, followed, shop):
    shop.sql("create table cards (id int primary key, number text)")
    followed.connect("--tables", "cards")
    followed.edit("cards", without=["number"])
    insert = "insert into cards values (1, 'SECRET')"
    with mock.patch.object(slot.Slot, "wait_for_writers", side_effect=lambda _: shop.sql(insert)):
        followed.run()

    assert b"SECRET" not in fetched
    followed.assert_equal("cards", "id")


def test_nor_in_a_head_start_after_a_column_was_added(fetched, followed, shop, any_log_is_long):
    shop.sql("alter table whole add card text; insert into whole values (1, 'plain', 'SECRET')")
    with databases_started(followed.root):
        followed.run()

    assert b"SECRET" not in fetched
    assert fetched.count(b"\x00\x00\x00\x05plain") == 1
    assert followed.changes("whole", "id", "note") == [("c", 1, "plain")]


def test_nor_in_a_head_start_after_the_contract_has_lost_it(fetched, followed, shop, any_log_is_long):
    followed.edit("whole", without=["note"])
    shop.sql("insert into whole values (1, 'SECRET')")
    with databases_started(followed.root):
        followed.run()

    assert b"SECRET" not in fetched
    followed.assert_equal("whole", "id")


@pytest.mark.parametrize("ending", ["drop table people", "alter table people replica identity nothing"])
def test_nor_once_its_table_is_no_longer_published(fetched, followed, shop, any_log_is_long, ending):
    shop.sql(f"insert into people values ('SECRET', 2); insert into whole values (1, 'plain'); {ending}")
    with databases_started(followed.root):
        followed.run(may_block=True)

    assert b"SECRET" not in fetched
    followed.assert_equal("whole", "id", "note")


def test_names_beyond_ascii_are_found_in_a_database_with_no_encoding(tmp_path, server):
    owner = server.new_database().name
    server.sql(f"drop database {owner}")
    server.sql(f"create database {owner} owner {owner} encoding 'SQL_ASCII' locale 'C' template template0")
    house = Connected(tmp_path, shop := Shop(server, owner))
    with closing(shop.connect()) as connection:
        connection.set_client_encoding("UTF8")
        connection.cursor().execute('create table t (id int primary key, "né" text, secret text)')
    house.connect()
    house.edit("t", without=["secret"])
    house.run()
    shop.sql("insert into t values (1, 'a', 'b')")
    house.run()

    assert house.rows("shop_clean.t", *house.contract("t")["columns"]) == [(1, "a")]


def test_a_column_that_the_contract_gains_is_read_in_spite_of_a_head_start(followed, shop, any_log_is_long):
    shop.sql("insert into people values ('wanted', 2); update people set secret = 'too' where id = 2")
    with databases_started(followed.root):
        followed.edit("people", columns={"secret": "string"})
        followed.run()

    assert followed.changes("people", "id", "secret")[1:3] == [("c", 2, "wanted"), ("u", 2, "too")]
    followed.assert_equal("people", "id", "secret")


def test_a_generated_column_is_made_from_one_that_is_left_out(house, shop):
    shop.sql("create table t (id int primary key, a int, b text, twice int generated always as (2 * a) stored)")
    house.connect()
    house.edit("t", without=["a", "b"])
    house.run()
    shop.sql("insert into t values (1, 4, 'x')")
    house.run()

    assert house.changes("t", "twice") == [("c", 8)]
