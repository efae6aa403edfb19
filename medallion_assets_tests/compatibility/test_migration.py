"""A lake of format 1 comes to today's format table by table, and is whole at every point."""

import contextlib
from unittest import mock

from pyiceberg.expressions import EqualTo

from medallion_assets.lake import migration, parquet, progress
from medallion_assets.operations.trace import trace
from medallion_assets_tests.operations.erase.support import assert_verified


@contextlib.contextmanager
def as_format_1_wrote():
    with (
        mock.patch.object(progress, "FORMAT_VERSION", 1),
        mock.patch.object(parquet, "without_bounds", lambda file, _: file),
    ):
        yield


def test_wrong_bounds_are_passed_over_at_once_and_repaired_by_a_run(house, monkeypatch):
    monkeypatch.setattr(parquet, "ROW_GROUP_ROWS", 2)
    house.source({"note": "string", "n": "long"}, format="events")
    copied = {"sql": "select note from t", "inputs": {"t": "test_clean.t"}, "key": ["note"]}
    house.product({"notes": copied | {"columns": {"note": "string"}}})
    house.land(*({"note": note, "n": 1} for note in ("apple", "b" * 5000, "melon", "pear")))
    with as_format_1_wrote():
        house.run()
    monkeypatch.setattr(migration, "ROW_GROUP_ROWS", 2)

    def found():
        tables = map(house.iceberg, ("test_clean.t", "test_mart.notes"))
        return [table.scan(EqualTo("note", "apple")).to_arrow().num_rows for table in tables]

    assert found() == [0, 0]
    assert trace(house.workspace(), "test_mart.notes", ["note=apple"]).rows
    files = set(house.root.rglob("*.parquet")) - set(house.root.glob("lake/ledger/**/*.parquet"))
    house.run()
    assert found() == [1, 1]
    assert files == set(house.root.rglob("*.parquet")) - set(house.root.glob("lake/ledger/**/*.parquet"))
    assert_verified(house)
    migrated = house.snapshots()
    house.run()
    assert house.snapshots() == migrated
