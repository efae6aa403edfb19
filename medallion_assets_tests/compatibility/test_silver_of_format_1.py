"""Silver tables that format 1's rules have made go on under the present ones.

`write` made the archive, run with the first release's code. Its data is generated.
"""

import json
import tarfile

import pytest

from medallion_assets_tests.compatibility.write_lake import LAKES
from medallion_assets_tests.support import Lakehouse, change, invoke

ARCHIVE = LAKES / "format-1-silver.tar.xz"
COLUMNS = {"id": "long", "amount": {"type": "long", "min": 0}}


def put(op, lsn, key, amount, **source):
    return change(op, lsn, {"id": key, "amount": amount}, **source)


def write(house):
    house.source(COLUMNS, "changes")
    house.land(put("c", 10, 1, 1), put("u", 20, 1, -1), put("u", 40, 2, 2), put("c", 30, 2, -2), table="changes")
    house.source(COLUMNS, "routed")
    house.land(put("c", 10, 1, 1, table="old"), put("c", 20, 2, 2, table="new"), table="routed")
    house.source(COLUMNS | {"day": "date"}, "events", format="events", partition="day")
    house.land({"id": 1, "amount": 1, "day": "2026-03-01"}, {"id": 1, "amount": 2, "day": "2026-04-01"}, table="events")
    house.source(COLUMNS, "full", format="extract", mode="full")
    for day, lines in {1: [f"{key},1" for key in range(9)], 2: ["1,2", "2,-2", "3,2"]}.items():
        house.land("id,amount", *lines, table="full", name=f"batch_date=2026-03-0{day}/all.csv")
    house.run()


@pytest.fixture
def house(tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    house = Lakehouse(tmp_path)
    invoke(house, "recover")
    return house


def replay(house, table):
    started = json.loads(invoke(house, "replay", "start", table, "--format", "json"))
    invoke(house, "replay", "approve", started["id"], "--by", "tests")


def rows_as_of(house, day):
    return len(json.loads(invoke(house, "sql", "--as-of", day, "--format", "json", "from test_clean.full")))


def test_the_first_run_marks_the_outdated_rows_and_doubts_nothing_that_was_taken_in(house):
    assert rows_as_of(house, "2026-03-01") == 9
    house.run()
    assert json.loads((house.root / "lake/format.json").read_text()) == {"format": 2}
    assert house.rows("test_clean.changes", "id", "_outdated") == [(1, "below_min"), (2, None)]
    assert house.rows("test_clean.full", "id", "_outdated") == [(1, None), (2, "below_min"), (3, None)]
    assert (rows_as_of(house, "2026-03-01"), rows_as_of(house, "2026-03-02")) == (9, 3)
    for table in ("changes", "routed", "full"):
        invoke(house, "verify", f"test_clean.{table}")
    before = house.snapshots()
    house.run()
    assert house.snapshots() == before
    house.land("id,amount", "1,3", table="full", name="batch_date=2026-03-03/all.csv")
    assert house.run(may_block=True).waits("test_clean.full") == ["mass_deletion"]


def test_a_routed_truncate_waits_for_a_replay_and_events_under_one_key_stay_until_one(house):
    house.land(change("t", 30, table="old"), table="routed")
    house.land({"id": 2, "amount": 1, "day": "2026-03-01"}, {"id": 1, "amount": 2, "day": "2026-04-01"}, table="events")
    assert house.run(may_block=True).waits("test_clean.routed") == ["partial_truncate"]
    assert house.rows("test_clean.events", "id", "amount") == [(1, 1), (1, 2), (2, 1)]
    assert "test_clean.events" in invoke(house, "verify", "test_clean.events", status=1)
    replay(house, "test_clean.routed")
    replay(house, "test_clean.events")
    house.run()
    assert house.rows("test_clean.routed", "id") == [(2,)]
    assert house.rows("test_clean.events", "id", "amount") == [(1, 1), (2, 1)]


def test_a_model_sees_both_events_under_one_key_though_one_is_in_a_small_file(house):
    house.land(*({"id": n, "amount": 1, "day": "2026-04-01"} for n in range(2, 100)), table="events")
    sql = "select id, e.amount, r.amount as routed from test_clean.events e join test_clean.routed r using (id)"
    house.product({"joined": {"sql": sql}})
    house.run()
    house.land(put("u", 30, 1, 9, table="old"), table="routed")
    house.run()
    assert house.rows("test_mart.joined", "id", "amount", "routed") == [(1, 1, 9), (1, 2, 9), (2, 1, 2)]
