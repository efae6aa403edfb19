"""Tables that have rows marked deleted, through the operations that read, move or remove their files."""

import datetime as dt
import shutil
from pathlib import Path

import pytest

from medallion_assets.lake import releases, removal
from medallion_assets.lake.change import Change, Write
from medallion_assets.operations.maintain import maintain
from medallion_assets.operations.recover import recover
from medallion_assets_tests.operations.erase.support import DAYS, ORDERS, assert_verified, files_with, forget, order
from medallion_assets_tests.support import Lakehouse, built_once, change, invoke, marking_deletes

SILVER, FACT = "test_clean.t", "test_mart.fact"
# Customer 42 had order 0, which is deleted. Order 1 has moved to the next day, and order 2 has another address.
LEFT = [(1, "2 Oak Road"), (2, "3 Elm Row"), *((n, "2 Oak Road") for n in range(3, 12))]


@pytest.fixture(autouse=True)
def small_files_get_deletes():
    with marking_deletes():
        yield


@built_once
def changed(house):
    house.source(ORDERS | {"address": "string"}, partition="day", keep_snapshots="0s")
    house.product({"fact": {"sql": f"select order_id, customer_id, address from {SILVER}", "key": ["order_id"]}})
    house.land(*(change("c", n + 1, order(n, 7 if n else 42)) for n in range(12)))
    house.run()
    house.land(
        change("d", 20, before={"order_id": 0}),
        change("u", 21, order(1, 7, day=DAYS[1])),
        change("u", 22, order(2, 7, address="3 Elm Row")),
    )
    house.run()


def delete_files(house, name):
    tasks = house.iceberg(name).scan().plan_files()
    return [Path(file.file_path.removeprefix("file://")) for task in tasks for file in task.delete_files]


def assert_rows(house):
    assert house.rows(SILVER, "order_id", "address") == house.rows(FACT, "order_id", "address") == LEFT
    assert house.gold(f"select order_id, address from {FACT} order by 1") == LEFT


def test_a_change_writes_only_its_own_rows(house):
    changed(house)
    summary = house.iceberg(SILVER).current_snapshot().summary
    assert (summary["added-records"], summary["added-position-deletes"], summary["deleted-records"]) == ("2", "3", None)
    assert_rows(house)
    assert_verified(house)


def test_maintenance_folds_deletes_in_and_removes_their_bytes(house):
    changed(house)
    assert delete_files(house, FACT)
    assert any(name.startswith("silver/test_clean/t/") for name in files_with(house, "Wren Lane"))
    assert not maintain(house.workspace(), grace=dt.timedelta()).problems
    assert delete_files(house, SILVER) == delete_files(house, FACT) == []
    assert house.iceberg(SILVER).current_snapshot().summary.operation.value == "replace"
    assert not any(name.startswith("silver/test_clean/t/") for name in files_with(house, "Wren Lane"))
    assert_rows(house)
    assert_verified(house)


def test_scheduled_maintenance_folds_deletes_in_once_they_are_many_or_a_week_old(house):
    house.source(ORDERS, partition="day")
    house.land(*(change("c", n + 1, order(n, 7, day=DAYS[n < 10])) for n in range(50)))
    house.run()
    house.land(change("d", 60, before={"order_id": 0}), change("d", 61, before={"order_id": 10}))
    house.run()
    for days, waiting in ((0, [f"day={DAYS[0]}"]), (7, [])):
        maintain(house.workspace(), now=dt.datetime.now(dt.UTC) + dt.timedelta(days), keep_recent_deletes=True)
        assert [path.parent.name for path in delete_files(house, SILVER)] == waiting
        assert len(house.rows(SILVER)) == 48


def test_an_erasure_removes_rows_that_are_only_marked_deleted(house):
    changed(house)
    assert delete_files(house, SILVER)
    forget(house, 42)
    assert files_with(house, "Wren Lane") == []
    assert_rows(house)


def test_an_erasure_finds_a_deleted_row_whose_source_no_longer_has_the_person(house):
    changed(house)
    workspace = house.workspace()
    with Change.open(workspace.lake, [workspace.project.tables[FACT]]) as writing:
        table = writing.tables[FACT]
        rows = table.view.read()
        rows[0, "customer_id"], rows[0, "address"] = 99, "9 Ash Close"
        view = table.view.of(table.write(rows.head(1).vstack(table.view.read())))
        left = removal.remove(table, view, view.scan(with_place=True).filter(customer_id=99).collect())
        writing.commit_in_place(Write(FACT, view.of(left), table.progress()), workspace.project.product_of[FACT])
    assert files_with(house, "Ash Close")
    forget(house, 99)
    assert files_with(house, "Ash Close") == []
    assert releases.latest(workspace.lake)["marts"].tables[FACT].snapshot_id == workspace.table(FACT).snapshot_id
    assert_rows(house)


def test_an_erasure_expires_the_snapshots_of_tables_that_lost_the_person_earlier(house):
    house.source(ORDERS | {"address": "string"})
    selects = {
        "copied": f"select order_id, address from {SILVER}",
        "renamed": f"select order_id as number, address as street from {SILVER}",
        "computed": f"select 'To ' || upper(address) as label from {SILVER}",
        "joined": f"select a.order_id, b.address as street from {SILVER} a join {SILVER} b on a.order_id > b.order_id",
        "below": "select street as line from test_mart.renamed",
        "growing": f"select order_id, address from {SILVER} where customer_id = 7",
    }
    house.product({name: {"sql": sql} for name, sql in selects.items()})
    house.land(*(change("c", n + 1, order(n, 7 if n else 42)) for n in range(12)))
    house.run()
    first = house.iceberg("test_mart.growing").current_snapshot()
    house.land(change("d", 20, before={"order_id": 0}), change("c", 21, order(12, 7)))
    house.run()
    forget(house, 42)
    assert files_with(house, "Wren Lane") == []
    assert first in house.iceberg("test_mart.growing").snapshots()
    assert_verified(house)


@pytest.mark.parametrize("customer", [42, 7])
def test_an_erasure_does_not_publish_the_columns_of_a_blocked_edit(house, customer):
    changed(house)
    edited = {"sql": f"select order_id, address as street from {SILVER}", "checks": {"never": {"sql": "select 1"}}}
    house.product({"fact": edited}, version="2.0.0")
    forget(house, customer)
    left = LEFT if customer == 42 else []
    assert house.rows(FACT, "order_id", "address") == left
    assert house.gold(f"select order_id, address from {FACT} order by 1") == left


def test_an_erasure_removes_a_column_that_a_model_has_dropped(house):
    house.source(ORDERS | {"email": {"type": "string", "pii": "token", "subject": "customer"}}, on_erase="unlink")
    house.product({"fact": {"sql": f"select order_id, email from {SILVER}"}})
    house.land(change("c", 1, order(1, 42, email="ann@example.com")))
    house.run()
    [(token,)] = house.rows(FACT, "email")
    house.product({"fact": {"sql": f"select order_id from {SILVER}"}}, version="2.0.0")
    forget(house, 42)
    assert files_with(house, token) == []
    assert house.gold(f"select order_id from {FACT}") == [(1,)]


def test_a_copy_has_its_own_deletes_before_and_after_it_is_adopted(house):
    changed(house)
    copy = Lakehouse(shutil.copytree(house.root, house.root.with_name("the copy")))
    shutil.rmtree(house.root / "lake")
    assert_verified(copy)
    assert recover(copy.workspace()).left == []
    assert [path.is_relative_to(copy.root) for path in delete_files(copy, SILVER)] == [True]
    assert_rows(copy)


def test_a_lost_delete_file_is_named_and_brings_no_row_back(house):
    changed(house)
    [lost] = delete_files(house, SILVER)
    lost.unlink()
    assert f"{lost.name} is gone" in invoke(house, "verify", status=1)
    assert lost.name in invoke(house, "recover", status=1)
