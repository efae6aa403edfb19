"""A row whose newest change is in quarantine is kept and marked, and no product is released from it."""

import datetime as dt
import json

import pytest

from medallion_assets.operations.maintain import maintain
from medallion_assets_tests.layers.silver.test_sync import KEYS, UNAVAILABLE
from medallion_assets_tests.support import built_once, change, invoke

COLUMNS = {"id": "long", "amount": {"type": "long", "min": 0}, "note": "string"}
SILVER, GOLD = "test_clean.t", "test_mart.total"


def put(op, lsn, key, amount, note="n", **options):
    return change(op, lsn, {"id": key, "amount": amount, "note": note}, **options)


def add_total(house, table=SILVER):
    sql = "select 1::bigint as id, sum(amount)::bigint as amount from t"
    columns = {"id": "long", "amount": "long"}
    house.product({"total": {"sql": sql, "inputs": {"t": table}, "key": ["id"], "columns": columns}})


def total(house):
    return house.gold("select amount from test_mart.total")[0][0]


def outdated(house):
    return {key: reason for key, reason in house.rows(SILVER, "id", "_outdated") if reason}


@pytest.fixture
@built_once
def blocked(house):
    house.source(COLUMNS)
    add_total(house)
    house.land(put("c", 10, 1, 100))
    house.run()
    house.land(put("u", 20, 1, -100), put("c", 30, 2, 5))
    ran = house.run(may_block=True)
    assert (ran.waits(GOLD), ran[SILVER].blocked, total(house)) == (["outdated_rows"], False, 100)
    assert house.rows(SILVER, "id", "amount", "_outdated") == [(1, 100, "below_min"), (2, 5, None)]
    return house


@pytest.mark.parametrize(
    ("later", "amount"),
    [(put("u", 40, 1, 0), 5), (change("d", 40, before={"id": 1}), 5), (put("u", 20, 1, 7), 12)],
    ids=["update", "delete", "sent again"],
)
def test_a_later_change_settles_it(blocked, later, amount):
    blocked.land(later, put("u", 20, 1, -100))
    assert "rows_up_to_date" not in blocked.run().failing(SILVER)
    assert total(blocked) == amount


def test_a_replay_settles_it_and_every_command_shows_it_until_then(blocked):
    assert "test_mart.total waits, outdated_rows: it reads test_clean.t" in invoke(blocked, "status")
    assert 'medallion_table_waiting{layer="gold",reason="outdated_rows",table="test_mart.total"} 1' in invoke(
        blocked, "metrics"
    )
    assert "cannot settle" in invoke(blocked, "confirm", GOLD, "--by", "tests", status=2)
    invoke(blocked, "verify", SILVER)
    blocked.source(COLUMNS | {"amount": "long"})
    replay = json.loads(invoke(blocked, "replay", "start", SILVER, "--format", "json"))
    invoke(blocked, "replay", "approve", replay["id"], "--by", "tests")
    assert total(blocked) == -95
    assert "waits" not in invoke(blocked, "status")


def test_warn_lets_the_product_go_on(blocked):
    blocked.source(COLUMNS, outdated_rows="warn")
    assert "rows_up_to_date" in blocked.run().failing(SILVER)
    assert total(blocked) == 105


@pytest.mark.parametrize("table", ["test_enriched.e", "test_clean.t_history"])
def test_a_product_that_reads_it_by_way_of_another_table_waits_too(house, table):
    house.source(COLUMNS)
    house.write("models/e.sql", "select id, amount from t")
    enriched = {"owner": "tests", "model": "models/e.sql", "inputs": {"t": SILVER}, "key": ["id"]}
    house.write("contracts/enriched/test/e.yaml", enriched | {"columns": {"id": "long", "amount": "long"}})
    add_total(house, table)
    house.land(put("c", 10, 1, 100), put("u", 20, 1, -1))
    assert house.run(may_block=True).waits(GOLD) == ["outdated_rows"]
    house.land(put("u", 30, 1, 100))
    house.run()


def test_a_broken_change_that_is_old_or_has_no_row_blocks_nothing(house):
    house.source(COLUMNS)
    add_total(house)
    house.land(put("u", 20, 1, 1), put("c", 21, 2, 1), change("d", 22, before={"id": 2}))
    house.run()
    house.land(put("c", 10, 1, -1), put("c", 23, 2, -1), put("c", 24, 3, -1), put("u", 25, "x", 1), "{")
    house.run()
    assert outdated(house) == {}


def test_a_broken_change_of_the_key_or_with_no_readable_position_outdates_its_row(house):
    house.source(COLUMNS)
    house.land(put("c", 1, 1, 1), put("c", 2, 2, 1))
    house.land(put("u", 3, 7, -1, before={"id": 1}), put("u", "x", 2, 2, ts_ms=1))
    house.run()
    assert outdated(house) == {1: "below_min", 2: "bad_position"}
    invoke(house, "verify")


@pytest.mark.parametrize("kind", ["string", "decimal(20,2)", "date", "timestamptz", "uuid", "binary"])
def test_a_quarantined_key_of_any_type_finds_its_row(house, kind):
    house.source({"flag": "boolean", "id": kind, "v": {"type": "int", "min": 0}}, key=["flag", "id"])
    rows = [{"flag": True, "id": key, "v": n} for n, key in enumerate(KEYS[kind])]
    house.land(*(change("c", 1, row) for row in rows), *(change("u", 2, row | {"v": -1}) for row in rows[1:]))
    house.run()
    assert house.rows(SILVER, "v", "_outdated") == [(0, None), *((n, "below_min") for n in range(1, 6))]


def test_an_extracts_newest_version_in_quarantine_outdates_its_row(house):
    house.source(COLUMNS, format="extract")
    house.land("id,amount,note", "1,1,a", "2,1,a", name="batch_date=2026-01-02/a.csv")
    house.land("id,amount,note", "1,-1,a", name="batch_date=2026-01-03/a.csv")
    house.land("id,amount,note", "2,-1,a", name="late/batch_date=2026-01-01/a.csv")
    house.run()
    assert outdated(house) == {1: "below_min"}
    house.land("id,amount,note", "1,2,a", name="batch_date=2026-01-04/a.csv")
    house.run()
    assert outdated(house) == {}


def test_a_left_out_value_comes_from_the_quarantined_change_before_it(house):
    house.source(COLUMNS | {"note": {"type": "string", "values": ["draft", "final"]}})
    for key, amount, note in [(1, -1, "final"), (2, -1, UNAVAILABLE), (3, 1, "unfit")]:
        house.land(put("c", 10, key, 1, "draft"), put("u", 20, key, amount, note), put("u", 30, key, 5, UNAVAILABLE))
    house.run()
    assert house.rows(SILVER, "id", "note", "_outdated") == [
        (1, "final", None), (2, "draft", None), (3, None, "value_not_allowed"),
    ]  # fmt: skip
    invoke(house, "verify")
    traced = json.loads(invoke(house, "trace", SILVER, "id=1", "--format", "json"))
    assert traced["rows"][0]["filled_from"]["note"]["record"]["line"] == 2


def test_a_required_value_that_is_in_quarantine_leaves_the_last_whole_row(house):
    house.source(COLUMNS | {"note": {"type": "string", "values": ["draft"], "required": True}})
    house.land(put("c", 10, 1, 1, "draft"), put("u", 20, 1, 2, "unfit"), put("u", 30, 1, 3, UNAVAILABLE))
    house.run()
    assert house.rows(SILVER, "amount", "note", "_outdated") == [(1, "draft", "value_not_allowed")]


def test_what_the_quarantine_showed_outlives_its_retention(house):
    house.source(COLUMNS, bronze={"retain_rows": "1d"})
    house.land(put("c", 10, 1, 1, "draft"), put("u", 20, 1, -1, "final"), put("u", 30, 1, 2, UNAVAILABLE))
    house.land(put("c", 11, 2, 1), put("u", 21, 2, -1))
    house.run()
    maintain(house.workspace(), now=dt.datetime.now(dt.UTC) + dt.timedelta(days=3))
    assert house.reasons() == []
    house.land(put("u", 40, 1, 3, UNAVAILABLE), put("c", 11, 2, 1))
    house.run()
    assert house.rows(SILVER, *COLUMNS, "_outdated") == [(1, 3, "final", None), (2, 1, "n", "below_min")]
    invoke(house, "verify")


def test_an_extracts_outdated_row_outlives_the_retention_of_its_quarantine(house):
    house.source(COLUMNS, format="extract", bronze={"retain_rows": "1d"})
    house.land("id,amount,note", "1,1,a", "2,1,a", name="batch_date=2026-01-02/a.csv")
    house.land("id,amount,note", "1,-1,a", name="batch_date=2026-01-03/a.csv")
    house.run()
    maintain(house.workspace(), now=dt.datetime.now(dt.UTC) + dt.timedelta(days=3))
    house.land("id,amount,note", "2,5,b", name="batch_date=2026-01-04/a.csv")
    house.run()
    assert house.rows(SILVER, *COLUMNS, "_outdated") == [(1, 1, "a", "below_min"), (2, 5, "b", None)]


@pytest.mark.parametrize("left_out", [{UNAVAILABLE: UNAVAILABLE}, UNAVAILABLE, [UNAVAILABLE]])
def test_a_path_into_a_value_that_was_left_out_keeps_its_own(house, left_out):
    path, whole = (
        ("traits[1]", ["big", "teal"]) if isinstance(left_out, list) else ("traits.colour", {"colour": "teal"})
    )
    house.source({"id": "long", "colour": {"type": "string", "path": path, "default": "none"}})
    house.land(change("c", 1, {"id": 1, "traits": whole}), change("u", 2, {"id": 1, "traits": left_out}))
    house.run()
    assert house.rows(SILVER, "colour") == [("teal",)]
