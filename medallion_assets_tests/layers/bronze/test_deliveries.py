import datetime as dt
import os

import polars as pl
import pytest

from medallion_assets.layers.bronze.batches import BatchWriter
from medallion_assets.layers.bronze.deliveries import live_batches
from medallion_assets.layers.bronze.sync import sync_bronze
from medallion_assets_tests.operations.test_as_of import as_of
from medallion_assets_tests.support import invoke

COLUMNS = {"id": "long", "v": "string"}
REFUSED, CUT = "<html>Service unavailable</html>\n", "id,v\n2,b\n3"


def rows(*keys, value="a"):
    return "id,v\n" + "".join(f"{key},{value}\n" for key in keys)


def deliver(house, files):
    for name, content in files.items():
        path = house.root / "landing/app/t" / name
        path.unlink() if content is None else house.write(path, content)


def keys_after(house, files, *, on=1):
    """The keys of the live batches, after a sync on that day of January."""
    deliver(house, files)
    workspace, start = house.workspace(), BatchWriter.__init__

    def on_that_day(self, *arguments):
        start(self, *arguments)
        self.ingested_at = dt.datetime.combine(dt.date(2026, 1, on), self.ingested_at.timetz())

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BatchWriter, "__init__", on_that_day)
        sync_bronze(workspace, workspace.project.sources[0])
    records = pl.DataFrame(house.iceberg("raw_app.t").scan().to_arrow())
    live = records.filter(pl.col("_batch").is_in(live_batches(records.lazy())))
    return {int(key) for key in live["payload"].cast(pl.String).str.json_path_match("$.id").drop_nulls()}


def test_an_incomplete_delivery_updates_rows_and_deletes_only_once_it_is_mended(house):
    house.source(COLUMNS, format="extract", mode="full")
    deliver(house, {"day=2026-01-01/a.csv": rows(1, 2, 3)})
    house.run()
    deliver(house, {"day=2026-01-02/a.csv": rows(1, 4, value="b"), "day=2026-01-02/b.csv": REFUSED})
    assert "b.csv is not read, so the extract of 2026-01-02 deletes no key" in house.run()["raw_app.t"].notes[0]
    assert house.rows("test_clean.t", "id", "v") == as_of(house, 2) == [(1, "b"), (2, "a"), (3, "a"), (4, "b")]
    invoke(house, "verify")
    before = house.snapshots()
    house.run()
    assert house.snapshots() == before
    deliver(house, {"day=2026-01-02/b.csv": rows(2, value="b")})
    house.run()
    assert house.rows("test_clean.t", "id", "v") == as_of(house, 2) == [(1, "b"), (2, "b"), (4, "b")]


@pytest.mark.parametrize("bad", [REFUSED, CUT, "", "\ufeff\r\n"])
def test_removing_the_file_that_was_awaited_completes_the_day(house, bad):
    house.source(COLUMNS, format="extract", mode="full")
    days = {"day=2026-01-01/a.csv": rows(9), "day=2026-01-02/a.csv": rows(1, 2), "day=2026-01-03/b.csv": rows(1)}
    assert keys_after(house, days | {"day=2026-01-03/a.csv": bad}) == {1, 2}
    assert keys_after(house, {"day=2026-01-03/a.csv": None}) == {1}


def test_a_bad_file_brings_no_key_back_and_does_not_hold_up_a_later_day(house):
    house.source(COLUMNS, format="extract", mode="full")
    assert keys_after(house, {"day=2026-01-01/a.csv": rows(1, 2), "day=2026-01-02/a.csv": rows(1)}) == {1}
    assert keys_after(house, {"day=2026-01-02/b.csv": REFUSED, "day=2026-01-02/c.csv": rows(3)}) == {1, 3}
    assert keys_after(house, {"day=2026-01-03/a.csv": rows(3)}) == {3}


def test_a_folder_that_waits_for_its_marker_keeps_its_keys(house):
    house.source(COLUMNS, format="extract", mode="full", marker="_DONE")
    first, second = "day=2026-01-01", "day=2026-01-02"
    files = {f"{first}/a.csv": rows(1, 2, 3), f"{second}/eu/a.csv": rows(1), f"{second}/us/a.csv": rows(2)}
    assert keys_after(house, files | {f"{first}/_DONE": "", f"{second}/eu/_DONE": ""}) == {1, 2, 3}
    assert keys_after(house, {f"{second}/us/b.csv": "", f"{second}/us/_DONE": ""}) == {1, 2}


def test_a_file_with_no_day_that_is_mended_later_still_belongs_to_its_delivery(house):
    house.source(COLUMNS, format="extract", mode="full")
    os.utime(house.write("landing/app/t/old.csv", ""), (0, 0))
    assert keys_after(house, {"a.csv": rows(1, 2), "b.csv": rows(3, 4)}) == {1, 2, 3, 4}
    assert keys_after(house, {"a.csv": rows(1), "b.csv": REFUSED}, on=2) == {1, 2, 3, 4}
    assert keys_after(house, {"b.csv": rows(2, 3)}, on=3) == {1, 2, 3}
    assert keys_after(house, {"c.csv": rows(5)}, on=4) == {5}


def test_a_row_with_the_wrong_number_of_cells_keeps_its_key(house):
    house.source(COLUMNS, format="extract", mode="full")
    broken = b'ID,v\n1,b\n2,Smith, Ann\n"3"\n4,"a"b,c\n9,\xc3\xa9\xc3\xa9,\xff\n'
    deliver(house, {"day=2026-01-01/a.csv": rows(1, 2, 3, 4, 5), "day=2026-01-02/a.csv": broken})
    house.run()
    assert house.rows("test_clean.t", "id", "v") == [(1, "b"), (2, "a"), (3, "a"), (4, "a")]
    assert house.reasons() == [*[("wrong_field_count", None)] * 3, ("not_utf8", None)]
