"""Rows that name no person go with the rows that they refer to, and with nobody else's."""

import datetime as dt
import hashlib
from unittest import mock

import dagster as dg
import pytest

from medallion_assets.layers.bronze.feeds.landing import file_marks, file_names
from medallion_assets.operations.erase import finish_erasures, has_work, request_erasure
from medallion_assets.operations.erase.requests import waiting
from medallion_assets.operations.maintain import maintain
from medallion_assets.orchestration.maintenance import erasure_definitions
from medallion_assets_tests.operations.erase.support import assert_verified, files_with, forget
from medallion_assets_tests.orchestration.shop import with_resources
from medallion_assets_tests.support import Killed, Lakehouse, built_once, change, invoke, killed_at_commit

pytestmark = pytest.mark.slow

HERS, HIS = "Wren Lane", "Oak Road"
ADDRESS = "ann@example.com"
GUESS = hashlib.sha256(ADDRESS.encode()).hexdigest()[:16]
TRACES = (HERS, ADDRESS, "ann_example.com", GUESS)


def open_depot(house, on_erase="delete"):
    """The children's names sort before their parents'. Order 1 is the erased customer's, and order 2 another's."""
    orders = {"id": "long", "customer_id": {"type": "long", "subject": "customer"}, "amount": "long"}
    house.source(orders, "orders", on_erase=on_erase)
    for table, parent in (("deliveries", "orders"), ("boxes", "deliveries")):
        parent_id = {"type": "long", "references": f"test_clean.{parent}.id"}
        house.source({"id": "long", "parent": parent_id, "address": {"type": "string", "pii": "restricted"}}, table)
    house.land(order("c", 10, 1, 42), order("c", 11, 2, 7), table="orders")
    send(house, 2, HIS)
    return house


@built_once
def erased_at_depot(house, on_erase):
    open_depot(house, on_erase).run()
    forget(house)


@built_once
def erased_before_order_3_and_asked_again(house):
    open_depot(house)
    send(house, 3, HERS)
    house.run()
    forget(house)
    request_erasure(house.workspace(), "customer", ["7"], "Privacy desk")


def order(op, lsn, number, customer, amount=5):
    return change(op, lsn, {"id": number, "customer_id": customer, "amount": amount})


def send(house, number, address, tables=("deliveries", "boxes")):
    """A delivery of that order and a box of that delivery, which both have the order's number."""
    for table in tables:
        house.land(change("c", 100 + number, {"id": number, "parent": number, "address": address}), table=table)


def run(house):
    house.run()
    return finish_erasures(house.workspace(), only_late_rows=True)


def assert_left(house, *numbers):
    assert house.rows("test_clean.deliveries", "id") == house.rows("test_clean.boxes", "id") == [(n,) for n in numbers]
    assert not has_work(house.workspace().lake)


def meet_every_case(house):
    """Ends with only the other customer's orders 2 and 1 delivered."""
    open_depot(house)
    cut_short = '{"op": "c", "after": {"id": 4, "customer_id": 42, "amo'
    house.land(order("c", 12, 3, 42, "N/A"), cut_short, table="orders", name=f"{ADDRESS}.jsonl")
    for number in (3, 4, 5):
        send(house, number, HERS)
    house.land(change("c", 90, {"id": 9, "parent": 3, "address": HERS}), table="boxes", name=f"{ADDRESS}.jsonl")
    house.run()
    forget(house)
    assert_left(house, 2, 5)

    # Order 5 comes after its children, order 6 with them, and order 1 passes on as its new children come.
    house.land(order("c", 13, 5, 42), order("c", 14, 6, 42), order("u", 15, 1, 7), table="orders")
    send(house, 6, HERS)
    send(house, 1, HIS)
    (receipt,) = run(house)
    assert receipt.erased == {"raw_app.deliveries": 1, "raw_app.boxes": 1}
    assert_left(house, 1, 2)


def test_children_go_at_any_depth_whenever_they_arrive(house):
    meet_every_case(house)
    assert files_with(house, *TRACES) == []
    assert_verified(house)


@pytest.mark.parametrize("on_erase", ["delete", "unlink"])
def test_children_of_a_late_row_are_kept_out_with_no_further_erasure(house, on_erase):
    erased_at_depot(house, on_erase)
    house.land(order("c", 12, 3, 42), table="orders")
    send(house, 3, HERS, ["deliveries"])
    assert run(house) == []
    send(house, 3, HERS, ["boxes"])
    assert run(house) == []
    assert_left(house, 2)
    assert files_with(house, HERS) == []


def test_a_repeated_change_does_not_decide_whose_an_order_is(house):
    to_her, from_her = [order("c", 20, 3, 7), order("u", 21, 3, 42)], [order("c", 22, 4, 42), order("u", 23, 4, 7)]
    open_depot(house).land(*to_her, *from_her, order("c", 24, 4, 42, "N/A"), table="orders")
    send(house, 4, HIS)
    house.run()
    forget(house)
    house.land(to_her[0], from_her[0], table="orders")
    send(house, 3, HERS)
    run(house)
    assert_left(house, 2, 4)
    assert files_with(house, HERS) == []


def test_an_order_that_passes_on_and_is_deleted_keeps_its_children_until_one_passes_back(house):
    erased_at_depot(house, "delete")
    passed_on = [order("c", 20, 3, 42), order("u", 21, 3, 7), change("d", 22, before={"id": 3})]
    house.land(*passed_on, order("u", 23, 1, 7), table="orders")
    send(house, 3, HIS)
    send(house, 1, HERS)
    assert run(house) == []
    assert_left(house, 1, 2, 3)

    house.land(order("u", 24, 1, 42), table="orders")
    run(house)
    assert_left(house, 2, 3)
    assert house.rows("test_clean.orders", "id") == [(2,)]


def test_her_children_stay_out_when_they_come_again_after_the_order_has_passed_on(house):
    open_depot(house)
    send(house, 1, HERS)
    house.run()
    forget(house)
    house.land(order("u", 30, 1, 7), table="orders")
    send(house, 1, HERS)
    run(house)
    assert_left(house, 2)
    assert files_with(house, HERS) == []

    send(house, 1, HIS)
    run(house)
    assert_left(house, 1, 2)


def test_a_table_that_is_declared_after_the_erasure_follows_it(house):
    house.source({"id": "long", "customer_id": {"type": "long", "subject": "customer"}, "amount": "long"}, "orders")
    house.land(order("c", 10, 1, 42), order("c", 11, 2, 7), order("c", 12, 3, 42), table="orders")
    house.run()
    forget(house)
    house.land(order("u", 13, 3, 7), order("c", 14, 4, 42), table="orders")
    run(house)

    open_depot(house)
    for number, address in ((1, HERS), (3, HIS), (4, HERS)):
        send(house, number, address)
    run(house)
    assert_left(house, 2, 3)
    assert files_with(house, HERS) == []


def test_a_run_ends_a_killed_erasure_of_late_rows_and_leaves_a_request_for_later(house):
    erased_before_order_3_and_asked_again(house)
    house.land(order("c", 12, 3, 42), table="orders")
    house.run()
    with killed_at_commit(4, lands=True), pytest.raises(Killed):
        finish_erasures(house.workspace(), only_late_rows=True)
    assert "erased now" in invoke(house, "run")
    assert house.rows("test_clean.boxes", "id") == [(2,)]
    assert files_with(house, HERS) == []
    assert [request.ids for request in waiting(house.workspace().lake)] == [["7"]]


def test_a_sensor_erases_late_rows_and_leaves_a_request_for_later(house):
    erased_before_order_3_and_asked_again(house)
    definitions = with_resources(house, erasure_definitions)
    job, sensor = definitions.resolve_job_def("medallion_erase"), definitions.resolve_sensor_def("late_rows")
    assert isinstance(sensor(), dg.SkipReason)

    house.land(order("c", 12, 3, 42), table="orders")
    house.run()
    assert sensor().run_key == sensor().run_key
    assert job.execute_in_process(tags=sensor().tags).success
    assert files_with(house, HERS) == []
    assert house.rows("test_clean.boxes", "id") == [(2,)]
    assert isinstance(sensor(), dg.SkipReason)


def test_rows_may_refer_to_each_other_by_a_date(house):
    house.source({"day": "date", "host": {"type": "long", "subject": "customer"}}, "parties")
    house.source({"id": "long", "day": {"type": "date", "references": "test_clean.parties.day"}}, "bills")
    house.land(*(change("c", n, {"id": n, "day": f"2026-03-0{n}"}) for n in (1, 2)), table="bills")
    house.run()
    forget(house)
    house.land(change("c", 1, {"day": "2026-03-01", "host": 42}), table="parties")
    run(house)
    assert house.rows("test_clean.bills", "id") == [(2,)]


@pytest.mark.parametrize(
    ("kind", "spelled"),
    [("timestamptz", "2026-03-0{}T10:00:00.5Z"), pytest.param("decimal(10,2)", "{}.5", marks=pytest.mark.slow)],
)
def test_a_key_is_known_again_whatever_its_type(house, kind, spelled):
    house.source({"id": kind, "customer_id": {"type": "long", "subject": "customer"}}, "orders")
    house.source({"id": "long", "parent": {"type": kind, "references": "test_clean.orders.id"}}, "bills")
    keys = {n: spelled.format(n) for n in (1, 2, 3)}
    house.land(*(change("c", n, {"id": keys[n], "customer_id": 42}) for n in (1, 2)), table="orders")
    house.run()
    forget(house)
    house.land(change("u", 9, {"id": keys[2], "customer_id": 7}), table="orders")
    house.land(*(change("c", n, {"id": n, "parent": keys[n]}) for n in keys), table="bills")
    run(house)
    assert house.rows("test_clean.bills", "id") == [(2,), (3,)]


def test_an_unlinked_child_loses_its_address_and_keeps_its_parent(house):
    house.source({"id": "long", "customer_id": {"type": "long", "subject": "customer"}}, "orders", on_erase="unlink")
    columns = {"id": "long", "parent": {"type": "long", "references": "test_clean.orders.id"}}
    house.source(columns | {"address": {"type": "string", "pii": "restricted"}}, "deliveries", on_erase="unlink")
    house.land(order("c", 1, 1, 42), order("c", 2, 2, 7), table="orders")
    send(house, 1, HERS, ["deliveries"])
    send(house, 2, HIS, ["deliveries"])
    house.run()
    forget(house)
    assert house.rows("test_clean.deliveries", "parent", "address") == [(1, None), (2, HIS)]
    assert files_with(house, HERS) == []


def test_a_stored_file_name_depends_on_the_key(tmp_path):
    names = set()
    for folder in ("one", "other"):
        house = Lakehouse(tmp_path / folder)
        house.source({"id": {"type": "long", "subject": "customer"}}, format="events")
        house.land({"id": 1}, name=f"{ADDRESS}.jsonl")
        house.run()
        house.run()
        ((name,),) = house.rows("raw_app.t", "_landing_file")
        names.add(name)
        assert files_with(house, *TRACES) == []
    assert len(names) == 2


@pytest.mark.parametrize(("stored_as", "marks_in_progress"), [("an unkeyed hash", 9), ("it is", 9), ("it is", 0)])
def test_older_file_names_are_keyed_and_no_file_is_read_again(house, monkeypatch, stored_as, marks_in_progress):
    monkeypatch.setattr(file_marks, "_MAX_IN_PROGRESS", marks_in_progress)

    def declare(**marks):
        house.source({"id": {"type": "long", **marks}}, format="extract", mode="full")

    declare(**({} if stored_as == "it is" else {"subject": "customer"}))
    house.write(f"landing/app/t/{ADDRESS}.csv", "id\n1\n2\nx\n")
    with mock.patch.object(file_names, "keyed", lambda name, _: name.replace(ADDRESS, f"email-{GUESS}")):
        house.run()
    declare(subject="customer")
    house.run()
    assert files_with(house, ADDRESS, GUESS)

    with killed_at_commit(1, lands=True), pytest.raises(Killed):
        maintain(house.workspace())
    assert maintain(house.workspace(), grace=dt.timedelta()).problems == []
    house.run()
    assert files_with(house, *TRACES) == []
    assert len(house.rows("raw_app.t")) == 3
    assert house.rows("test_clean.t", "id") == [(1,), (2,)]
    assert_verified(house)
    assert "fixed" not in invoke(house, "recover").lower()
