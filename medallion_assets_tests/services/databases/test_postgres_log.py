"""Following PostgreSQL's log: where it starts and ends, schema changes, and what it does to the server."""

import contextlib
import datetime as dt
import json
import shutil
import signal
import subprocess
import threading
import time
from dataclasses import replace
from unittest import mock

import psycopg2
import pytest
from psycopg2.extras import LogicalReplicationConnection

from medallion_assets.layers.bronze.feeds.database import marks
from medallion_assets.layers.bronze.feeds.database.rounds import read_database
from medallion_assets.layers.steps import Backlog
from medallion_assets_tests.services.servers import PASSWORD
from medallion_assets_tests.support import MEDALLION, Killed, invoke, killed_at_commit
from medallion_resources.databases.postgres.database import Postgres
from medallion_resources.databases.postgres.snapshot import PostgresSnapshot

pytestmark = pytest.mark.services

ORDERS = "create table orders (id int primary key, note text); insert into orders values (1, 'a'), (2, 'b');"
LINES = "create table lines (id int primary key, amount int); insert into lines values (1, 1), (2, 1);"
COUNTS = "select (select count(*) from shop_clean.orders) as orders, (select count(*) from shop_clean.lines) as lines"


@pytest.fixture
def followed(house, shop):
    shop.sql(ORDERS + LINES)
    house.connect()
    house.run()
    return house


def slot(shop, column="confirmed_flush_lsn - '0/0'"):
    return shop.sql(f"select {column} from pg_replication_slots where database = current_database()")[0][0]


def pending(house):
    backlog = Backlog(house.workspace())
    return [table for table in ("orders", "lines") if backlog.pending(f"raw_shop.{table}").count]


@contextlib.contextmanager
def open_transaction(shop, statements):
    with contextlib.closing(shop.connect()) as connection, connection.cursor() as cursor:
        cursor.execute(f"begin; {statements}")
        yield lambda: cursor.execute("commit")


def test_history_has_each_change_in_order(followed, shop):
    shop.sql("update orders set note = 'c' where id = 1; update orders set id = 3 where id = 1")
    shop.sql("begin; insert into orders values (9, 'undone'); rollback")
    shop.sql("truncate orders, lines; insert into orders values (2, 'd'), (4, 'e'); delete from orders where id = 4")
    followed.run()

    assert followed.changes("orders", "id", "note")[2:] == [
        ("u", 1, "c"), ("d", 1, None), ("c", 3, "c"), ("t", None, None), ("c", 2, "d"), ("c", 4, "e"), ("d", 4, None)
    ]  # fmt: skip
    followed.assert_equal("orders", "id", "note")
    assert followed.rows("shop_clean.lines") == []


def test_an_open_transaction_holds_up_no_run_and_comes_whole_later(followed, shop):
    with open_transaction(shop, "insert into orders values (3, 'late')") as commit:
        shop.sql("set synchronous_commit = off; insert into orders values (4, 'early')")
        followed.run()
        assert followed.rows("shop_clean.orders", "id") == [(1,), (2,), (4,)]
        commit()
    followed.run()
    assert followed.changes("orders", "id")[2:] == [("c", 4), ("c", 3)]


@pytest.mark.parametrize("is_first_run", [True, False])
def test_a_commit_just_after_the_snapshot_is_left_for_the_next_run(house, shop, is_first_run):
    shop.sql(ORDERS)
    house.connect()
    if not is_first_run:
        house.run()
    flushed_end = "medallion_resources.databases.postgres.slot.Slot.flushed_end"

    def commit_first(slot):
        shop.sql("insert into orders values (3, 'c')")
        return int(shop.sql("select pg_current_wal_flush_lsn() - '0/0'")[0][0])

    with mock.patch(flushed_end, commit_first):
        house.run()
    assert house.changes("orders", "id")[2:] == []
    house.run()
    assert house.changes("orders", "id")[2:] == [("c", 3)]


def test_a_table_is_added_later_with_what_was_being_written_to_it(followed, shop):
    shop.sql("create table notes (id int primary key); insert into notes values (1); delete from orders where id = 1")
    followed.edit("orders", description="Mine")
    invoke(followed, "connect", "shop")
    with open_transaction(shop, "insert into notes values (2)") as commit:
        published = "select count(*) from pg_publication_tables where tablename = 'notes'"

        def commit_once_published():
            while shop.sql(published) == [(0,)]:
                time.sleep(0.02)
            time.sleep(0.5)
            commit()

        (thread := threading.Thread(target=commit_once_published)).start()
        followed.run()
        thread.join()
    shop.sql("insert into notes values (3)")
    followed.run()

    assert followed.changes("notes", "id") == [("r", 1), ("r", 2), ("c", 3)]
    assert followed.changes("orders", "id") == [("r", 1), ("r", 2), ("d", 1)]
    assert followed.contract("orders")["description"] == "Mine"
    assert shop.sql("select count(*) from pg_replication_slots where database = current_database()") == [(1,)]


def test_gold_shows_no_half_transaction_after_a_crash_between_two_commits(followed, shop):
    followed.product({"counts": {"sql": COUNTS, "key": ["orders"], "columns": {"orders": "long", "lines": "long"}}})
    followed.run()
    before = slot(shop)
    shop.sql("insert into orders values (3, 'c'); insert into lines values (3, 1)")
    with pytest.raises(Killed), killed_at_commit(1, lands=True):
        followed.run()
    assert slot(shop) == before

    outcome = followed.run_only("shop_clean.orders", "shop_clean.lines", "test_mart.counts")
    assert [finding.reason for finding in outcome.tables[0].findings] == ["partial_transaction"]
    assert followed.gold("select orders, lines from test_mart.counts") == [(2, 2)]

    followed.run()
    assert followed.gold("select orders, lines from test_mart.counts") == [(3, 3)]
    assert followed.changes("orders", "id")[2:] == followed.changes("lines", "id")[2:] == [("c", 3)]


def test_a_product_does_not_wait_for_tables_that_lag_together(followed, shop):
    for number in range(3):
        shop.sql(f"update orders set note = '{number}'; update lines set amount = {number}")
        with mock.patch.object(marks, "_KEPT_CUTS", 1):
            followed.run_only("raw_shop.orders")
    followed.product({"counts": {"sql": COUNTS, "key": ["orders"], "columns": {"orders": "long", "lines": "long"}}})

    assert not followed.run_only("test_mart.counts").blocked
    assert len(marks.read_state(followed.workspace().lake, "shop").cuts) == 2


def test_a_crash_before_the_slot_moves_stores_nothing_twice(followed, shop):
    shop.sql("insert into orders values (3, 'c')")
    with pytest.raises(Killed), mock.patch.object(Postgres, "acknowledge", side_effect=Killed):
        followed.run()
    followed.run()
    assert len(followed.rows("raw_shop.orders")) == 3


def test_a_run_that_waits_to_create_the_slot_can_be_interrupted(house, shop):
    shop.sql(ORDERS)
    house.connect()
    with open_transaction(shop, "insert into orders values (3, 'c')") as commit:
        with subprocess.Popen([MEDALLION, "run"], cwd=house.root) as run:
            while not shop.sql("select 1 from pg_replication_slots where database = current_database()"):
                assert run.poll() is None
                time.sleep(0.1)
            run.send_signal(signal.SIGINT)
            try:
                assert run.wait(30) == 130
            finally:
                run.kill()
        (later := threading.Timer(1, commit)).start()
        house.run()
        later.join()
    house.assert_equal("orders", "id", "note")


def test_a_run_waits_for_another_session_to_let_go_of_the_slot(followed, shop):
    shop.sql("insert into orders values (3, 'c')")
    name = slot(shop, "slot_name")
    login = shop.connect().get_dsn_parameters() | {"password": PASSWORD}
    other = psycopg2.connect(connection_factory=LogicalReplicationConnection, **login)
    other.cursor().start_replication(name, options={"proto_version": "1", "publication_names": name})

    def say(text):
        if "let go" in text:
            other.close()

    workspace = followed.workspace()
    read_database(replace(workspace, lake=replace(workspace.lake, say=say)), "shop")
    assert other.closed
    assert len(followed.rows("raw_shop.orders")) == 3


def test_the_slot_moves_while_the_tables_are_quiet_and_nothing_is_committed(followed, shop):
    shop.sql("create table noise as select generate_series(1, 20000)")
    ((written,),) = shop.sql("select pg_current_wal_lsn() - '0/0'")
    assert pending(followed) == []
    tables = {table["table"]: table for table in json.loads(invoke(followed, "status", "--format", "json"))}
    assert tables["raw_shop.orders"]["held_log_bytes"] > 10**6
    assert "The slot of shop holds back" in invoke(followed, "status")
    assert 'medallion_database_held_log_bytes{database="shop"}' in followed.cli("metrics").stdout
    commits = followed.snapshots()

    followed.run()

    assert slot(shop) >= written
    assert followed.snapshots() == commits


def test_a_change_makes_the_tables_due_until_a_run(followed, shop):
    shop.sql("update orders set note = 'c'")
    assert pending(followed) == ["orders", "lines"]
    followed.run()
    assert pending(followed) == []


def test_a_quiet_table_with_days_shows_that_time_goes_on(house, shop):
    shop.sql("create table t (id int primary key, day date); insert into t values (1, '2026-03-01')")
    house.connect()
    house.edit("t", partition="day")
    house.run()
    state = house.root / "lake/databases/shop.json"
    noted = json.loads(state.read_text())
    noted["tables"]["raw_shop.t"]["mark"]["shown_at"] = str(dt.datetime.now(dt.UTC) - dt.timedelta(hours=1))
    state.write_text(json.dumps(noted))

    assert house.run()["shop_clean.t"].counts["control"] == 1


@pytest.mark.parametrize("loss", ["slot", "publication", "another reader", "invalidated"])
def test_a_lost_log_makes_the_tables_wait_until_one_reset(followed, shop, loss):
    name = slot(shop, "slot_name")
    shop.sql("update orders set note = 'c' where id = 1; delete from lines where id = 2")
    if loss == "invalidated":
        shop.as_superuser("alter system set max_slot_wal_keep_size = 0")
        shop.as_superuser("select pg_reload_conf()")
        while slot(shop, "wal_status") != "lost":
            shop.as_superuser("select pg_logical_emit_message(true, 'a', 'b'), pg_switch_wal(); checkpoint")
        shop.as_superuser("alter system reset max_slot_wal_keep_size")
        shop.as_superuser("select pg_reload_conf()")
    elif loss == "another reader":
        shop.sql(f"select pg_replication_slot_advance('{name}', pg_current_wal_lsn())")
    else:
        shop.sql(f"select pg_drop_replication_slot('{name}')" if loss == "slot" else f"drop publication {name}")

    for _ in range(2):
        ran = followed.run(may_block=True)
        assert ran.waits("raw_shop.orders") == ran.waits("raw_shop.lines") == ["log_lost"]
    assert "medallion reset shop_clean.orders" in invoke(followed, "status")
    invoke(followed, "reset", "shop_clean.orders")
    followed.run()
    shop.sql("insert into lines values (3, 3)")
    followed.run()

    assert followed.changes("orders", "id", "note")[2:] == [("u", 1, "c")]
    assert followed.changes("lines", "id")[2:] == [("d", 2), ("c", 3)]


def test_an_added_column_is_not_stored_until_the_contract_has_it(followed, shop):
    shop.sql("alter table orders add secret text default 'hush-hush'; insert into orders values (3, 'c')")
    followed.run()
    assert not followed.holds("hush-hush")

    followed.edit("orders", columns={"secret": "string"})
    followed.run()
    followed.assert_equal("orders", "id", "note", "secret")


def test_a_renamed_column_keeps_filling_its_column(followed, shop):
    shop.sql("update orders set note = 'c' where id = 1")
    shop.sql("alter table orders rename note to remark; update orders set remark = 'd' where id = 1")
    assert "note is now called remark" in followed.run()["raw_shop.orders"].notes[0]

    followed.edit("orders", without=["note"], columns={"remark": {"type": "string", "renamed_from": "note"}})
    shop.sql("update orders set remark = 'e' where id = 1")
    followed.run()
    assert followed.changes("orders", "id", "remark")[2:] == [("u", 1, "c"), ("u", 1, "d"), ("u", 1, "e")]


def test_a_dropped_column_stops_only_its_table_and_holds_back_no_log(followed, shop):
    shop.sql("alter table orders drop note; insert into orders values (3); insert into lines values (3, 3)")
    shop.sql("delete from orders where id = 3")
    ((written,),) = shop.sql("select pg_current_wal_lsn() - '0/0'")

    assert followed.run(may_block=True).waits("raw_shop.orders") == ["missing_column"]
    assert followed.rows("shop_clean.orders", "id", "note") == [(1, "a"), (2, "b")]
    followed.assert_equal("lines", "id", "amount")
    assert slot(shop) >= written
    assert pending(followed) == []

    followed.edit("orders", without=["note"])
    followed.run()
    assert followed.changes("orders", "id")[2:] == [("c", 3), ("d", 3)]


def test_rows_that_change_with_no_word_in_the_log_are_compared(house, shop):
    shop.sql("""
        create type mood as enum ('ok');
        create table t (id int primary key, mood mood default 'ok', amount int default 1) partition by range (id);
        create table low partition of t for values from (0) to (10);
        create table high (amount int, mood mood, id int not null);
        alter table t attach partition high for values from (10) to (20);
        insert into t values (1), (2), (11), (12)
    """)
    house.connect()
    house.run()
    for statements in (
        "update t set id = 13 where id = 1; update high set amount = 5 where id = 11",
        "alter type mood rename value 'ok' to 'fine'",
        "alter table t alter amount type int using amount * 100",
        "alter table t drop amount; alter table t add amount int default 7",
        "alter table t detach partition high",
        "alter table t attach partition high for values from (10) to (20)",
        "truncate low",
        "create table u (like t including all); insert into u values (5); drop table t; alter table u rename to t",
    ):
        shop.sql(statements)
        house.run()
        house.assert_equal("t", "id", "mood", "amount")
    assert [path.stem for path in (house.root / "contracts/sources/shop").iterdir()] == ["t"]


def test_a_rewrite_after_the_snapshot_began_does_not_empty_the_table(house, shop):
    shop.sql(ORDERS)
    house.connect()
    rows, rewrites = PostgresSnapshot.rows, ["alter table orders add more float default random()"]

    def rewritten_first(snapshot, selection):
        if rewrites:
            shop.sql(rewrites.pop())
        return rows(snapshot, selection)

    with mock.patch.object(PostgresSnapshot, "rows", rewritten_first):
        house.run()
    house.assert_equal("orders", "id", "note")


def test_a_table_with_no_usable_identity_is_not_published_and_stays_writable(house, shop):
    shop.sql("""
        create table plain (id int); create table unique_only (id int not null unique);
        create table deferred (id int primary key deferrable); create unlogged table unlogged (id int primary key);
        create table no_identity (id int primary key); alter table no_identity replica identity nothing;
        create table parted (id int primary key) partition by list (id); create table part partition of parted default;
        alter table part replica identity nothing;
        create table parent (id int primary key); create table child () inherits (parent);
        create table whole (id int primary key); alter table whole replica identity full;
        create table loses_key (id int primary key);
        create table made (id int primary key, twice int generated always as (id * 2) stored);
        alter table made replica identity full
    """)
    house.connect()
    house.run()
    shop.sql("alter table loses_key drop constraint loses_key_pkey")
    assert "are compared, as it has no primary key" in house.run()["raw_shop.loses_key"].notes[0]

    published = shop.sql("select tablename from pg_publication_tables where tablename <> 'made' order by 1")
    assert published == [("parent",), ("whole",)]
    tables = [
        "plain",
        "unique_only",
        "deferred",
        "unlogged",
        "no_identity",
        "parted",
        "child",
        "whole",
        "loses_key",
        "made",
    ]
    for table in tables:
        shop.sql(f"insert into {table} values (1); update {table} set id = 2")
    house.run()
    assert {table: house.rows(f"shop_clean.{table}", "id") for table in tables} == {table: [(2,)] for table in tables}


def test_a_database_that_no_contract_reads_any_more_is_named_until_it_is_disconnected(followed):
    shutil.rmtree(followed.root / "contracts/sources/shop")
    followed.source({"id": "int"})
    assert "medallion disconnect shop" in invoke(followed, "status")
    invoke(followed, "disconnect", "shop", "--yes")
    assert "disconnect" not in invoke(followed, "status")


def test_disconnect_removes_all_and_a_run_makes_nothing_again(followed, shop):
    made = "select slot_name from pg_replication_slots where database = current_database() union all "
    made += "select pubname from pg_publication"
    assert "--yes" in invoke(followed, "disconnect", "shop", status=2)
    assert len(shop.sql(made)) == 2

    invoke(followed, "disconnect", "shop", "--yes")
    shop.sql("delete from orders where id = 1")
    followed.run()
    assert shop.sql(made) == []
    assert len(followed.rows("shop_clean.orders")) == 2

    followed.connect()
    followed.run()
    followed.assert_equal("orders", "id", "note")
