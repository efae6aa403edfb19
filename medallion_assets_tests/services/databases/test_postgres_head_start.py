"""The snapshot that a run takes as it starts, so that the server decodes the log meanwhile."""

import threading
import time
from contextlib import closing
from unittest import mock

import pytest

from medallion_assets.operations.head_start import databases_started
from medallion_assets_tests.support import invoke
from medallion_resources.databases.base import DatabaseError
from medallion_resources.databases.postgres import head_start, slot
from medallion_resources.databases.postgres.connection import Connection, InUseError

pytestmark = pytest.mark.services


@pytest.fixture
def behind(house, shop):
    """It has a change to read, and any log counts as long."""
    shop.sql("create table orders (id int primary key); create table lines (id int primary key)")
    house.connect("--tables", "orders")
    house.run()
    shop.sql("insert into orders values (1); insert into lines values (1)")
    with mock.patch.object(slot, "_QUIET_BYTES", 0), mock.patch.object(head_start, "_WAIT_SECONDS", 60):
        yield house


def sessions(shop):
    """Of ours, once those that were closed have ended."""
    query = "select from pg_stat_activity where application_name = 'medallion' and datname = current_database()"
    deadline = time.monotonic() + 10
    while (found := shop.sql(query)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return len(found)


def test_a_run_ends_where_it_started_and_the_next_goes_on_from_there(behind, shop):
    ((first,),) = shop.sql("select pg_current_wal_lsn()")
    with databases_started(behind.root):
        ((second,),) = shop.sql("insert into orders values (2); select pg_current_wal_insert_lsn()")
        behind.run()
    is_between = f"confirmed_flush_lsn between '{first}' and '{second}'"
    assert shop.sql(f"select {is_between} from pg_replication_slots where database = current_database()") == [(True,)]
    assert behind.changes("orders", "id") == [("c", 1)]
    assert sessions(shop) == 0

    behind.run()
    assert behind.changes("orders", "id") == [("c", 1), ("c", 2)]


@pytest.mark.parametrize("meanwhile", ["insert into orders values (2)", "select pg_switch_wal()"])
def test_it_is_given_up_if_another_run_has_read_further(behind, shop, meanwhile):
    with databases_started(behind.root):
        shop.as_superuser(meanwhile)
        with mock.patch.object(head_start, "take", return_value=None):
            behind.run()
        behind.run()
    behind.run()

    assert behind.changes("orders", "id") == [("c", *row) for row in shop.sql("select id from orders order by id")]
    assert sessions(shop) == 0


def test_a_table_that_is_added_misses_nothing_from_before_it_was_published(behind, shop):
    behind.connect("--tables", "lines")
    with databases_started(behind.root):
        shop.sql("insert into lines values (2)")
        behind.run()

    behind.assert_equal("lines", "id")


def test_a_table_that_is_altered_meanwhile_is_read_as_it_is_now(behind, shop):
    with databases_started(behind.root):
        shop.sql("alter table orders alter id type int using id + 10")
        behind.run()

    behind.assert_equal("orders", "id")


def test_no_snapshot_is_left_open_by_a_run_that_fails_or_is_busy_elsewhere(behind, shop):
    with databases_started(behind.root):
        pass
    assert sessions(shop) == 0

    with mock.patch.object(head_start, "_KEPT_SECONDS", 0), databases_started(behind.root):
        assert sessions(shop) == 0
        behind.run()
    behind.assert_equal("orders", "id")


def test_the_command_fails_if_the_slot_could_not_be_moved(behind):
    with mock.patch.object(slot.Slot, "advance", side_effect=DatabaseError("The server has gone.")):
        assert "The server has gone." in invoke(behind, "run", status=1)

    behind.run()
    assert behind.changes("orders", "id") == [("c", 1)]


def test_a_slot_that_another_run_moves_further_meanwhile_is_left_there(behind, shop):
    ours = "from pg_replication_slots where database = current_database()"
    ((name, lsn),) = shop.sql(f"select slot_name, (confirmed_flush_lsn - '0/0')::bigint + 1 {ours}")
    with closing(Connection(shop.url)) as connection:
        ask, overtaken = connection.ask, []

        def after_another(query):
            if "slot_advance" in query and not overtaken:
                overtaken.append(behind.run())
                raise InUseError("Another session has the slot.")
            return ask(query)

        with mock.patch.object(connection, "ask", after_another):
            slot.Slot(connection, name, lambda _: None).advance(lsn)
    assert overtaken


def test_one_that_comes_too_late_leaves_the_slot_to_the_round(behind, shop):
    has_run, has_backlog = threading.Event(), slot.Slot.has_backlog
    slow = mock.patch.object(slot.Slot, "has_backlog", lambda self: has_run.wait(60) and has_backlog(self))
    with slow, mock.patch.object(head_start, "_WAIT_SECONDS", 0), databases_started(behind.root):
        behind.run()
        shop.sql("insert into orders values (2)")
        with mock.patch.object(slot.Slot, "messages") as decoded:
            has_run.set()
            for start in head_start._head_starts.values():
                start.join()
    decoded.assert_not_called()
    assert sessions(shop) == 0
