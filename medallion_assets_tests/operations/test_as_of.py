import datetime as dt

import pytest

from medallion_assets.layers.bronze.batches import BatchWriter
from medallion_assets.layers.bronze.sync import sync_bronze
from medallion_assets.operations.as_of import add_views_as_of
from medallion_assets.operations.maintain import maintain
from medallion_assets.operations.quarantine import quarantined
from medallion_assets_tests.support import change
from medallion_resources import duck
from medallion_resources.errors import UsageError

COLUMNS = {"id": "long", "v": {"type": "string", "values": ["a", "b", "c"]}}


def as_of(house, day, table="test_clean.t"):
    query = f"select id, v from {table} order by all"
    with duck.connect() as connection:
        add_views_as_of(connection, house.workspace(), dt.date(2026, 1, day) if isinstance(day, int) else day, query)
        return connection.sql(query).fetchall()


def land(house, day, *records):
    """And take them into Bronze, as if on that day."""
    house.land(*records)
    workspace, start = house.workspace(), BatchWriter.__init__

    def on_that_day(self, *arguments):
        start(self, *arguments)
        self.ingested_at = dt.datetime(2026, 1, day, 23, 59, tzinfo=dt.UTC)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BatchWriter, "__init__", on_that_day)
        sync_bronze(workspace, workspace.project.sources[0])


@pytest.mark.parametrize(("mode", "kept"), [("changes", [(3, "a")]), ("full", [])])
def test_an_extract_is_as_its_batches_up_to_that_day_left_it(house, mode, kept):
    house.source(COLUMNS, format="extract", mode=mode)
    land(house, 2, *({"id": key, "v": "a"} for key in (1, 2, 3)))
    land(house, 3, {"id": 1, "v": "b"}, {"id": 2, "v": "refused"})
    land(house, 4, {"id": 1, "v": "c"})
    house.run()
    assert as_of(house, 1) == []
    assert as_of(house, 2) == [(1, "a"), (2, "a"), (3, "a")]
    assert as_of(house, 3) == [(1, "b"), (2, "a"), *kept]
    assert as_of(house, 4) == house.rows("test_clean.t", "id", "v")
    assert len(as_of(house, 3, "test_clean.t_history")) == 4


def test_changes_are_folded_up_to_that_day_and_gold_is_its_release(house):
    house.source(COLUMNS)
    dimension = {"sql": "select id, v from t", "inputs": {"t": "test_clean.t"}, "key": ["id"]}
    house.product({"dim_t": dimension | {"columns": {"id": "long", "v": "string"}}})
    land(house, 2, change("c", 1, {"id": 1, "v": "a"}), change("c", 2, {"id": 2, "v": "a"}))
    land(house, 3, change("d", 3, before={"id": 2}), change("u", 4, {"id": 1, "v": "__debezium_unavailable_value"}))
    land(house, 4, change("t", 5), change("c", 6, {"id": 3, "v": "c"}))
    house.run()
    assert [as_of(house, day) for day in (1, 2, 3, 4)] == [[], [(1, "a"), (2, "a")], [(1, "a")], [(3, "c")]]
    assert as_of(house, dt.date.max, "test_mart.dim_t") == [(3, "c")]
    with pytest.raises(UsageError, match="had no release"):
        as_of(house, dt.date(2000, 1, 1), "test_mart.dim_t")


@pytest.mark.parametrize("options", [{"format": "events"}, {"format": "extract", "mode": "full"}, {}])
def test_bronzes_retention_changes_no_answer_about_silver(house, options):
    house.source(COLUMNS, bronze={"retain_rows": "7d"}, **options)
    for day, keys in {2: (1, 2), 3: (1, 2, 3), 4: (2, 3, 4)}.items():
        rows = [{"id": key, "v": "a"} for key in keys]
        land(house, day, *(rows if options else (change("c", row["id"], row) for row in rows)))
    house.run()
    tables = [spec.name for spec in house.workspace().project.tables.values() if spec.layer == "silver"]
    before = [as_of(house, day, table) for day in (1, 2, 3, 4) for table in tables]
    maintain(house.workspace())
    assert len(house.rows("raw_app.t")) <= 3
    assert [as_of(house, day, table) for day in (1, 2, 3, 4) for table in tables] == before
    assert as_of(house, 2) == [(1, "a"), (2, "a")]


def test_events_are_those_that_had_arrived_and_quarantine_shows_raw_records(house):
    house.source(COLUMNS, format="events")
    land(house, 2, {"id": 1, "v": "a"}, b"\xff")
    land(house, 3, {"id": 2, "v": "a"}, '{"id": 1, "v": "b"}', "{")
    house.run()
    assert [as_of(house, day) for day in (2, 3)] == [[(1, "a")], [(1, "a"), (2, "a")]]
    workspace = house.workspace()
    found = quarantined(workspace, workspace.project.sources[0], None, limit=2)
    assert found.counts["records"].to_list() == [1, 1, 1]
    assert found.records.select("reason", "_line", "payload").rows() == [
        ("conflicting_duplicate", 2, b'{"id": 1, "v": "b"}'),
        ("invalid_json", 3, b"{"),
    ]
