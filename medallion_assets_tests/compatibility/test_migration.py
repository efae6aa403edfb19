"""A lake of format 1 comes to today's format table by table, and is whole at every point."""

import contextlib
import itertools
import json
from unittest import mock

import pytest
from pyiceberg.expressions import EqualTo
from pyiceberg.io.pyarrow import (
    compute_statistics_plan,
    data_file_statistics_from_parquet_metadata,
    parquet_path_to_id_mapping,
)

from medallion_assets.lake import migration, parquet, progress
from medallion_assets.operations.trace import trace
from medallion_assets_tests.compatibility.write_lake import answer, opened
from medallion_assets_tests.operations.erase.support import assert_verified
from medallion_assets_tests.support import Killed, invoke, killed_at_commit


@contextlib.contextmanager
def as_format_1_wrote():
    def by_pyiceberg(schema, properties):
        plan, ids = compute_statistics_plan(schema, properties), parquet_path_to_id_mapping(schema)
        return mock.Mock(
            of=lambda footer: data_file_statistics_from_parquet_metadata(footer, plan, ids).to_serialized_dict()
        )

    with (
        mock.patch.object(progress, "FORMAT_VERSION", 1),
        mock.patch.object(parquet, "FileStatistics", by_pyiceberg),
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


def stored_rows(house):
    """By field id, as plain pyiceberg reads them."""
    found = {}
    for name in house.snapshots().keys() - {"medallion.ledger"}:
        table = house.iceberg(name)
        rows = table.scan().to_arrow()
        ids = [table.schema().find_field(column).field_id for column in rows.column_names]
        by_id = (dict(zip(ids, row.values(), strict=True)) for row in rows.to_pylist())
        found[name] = sorted(
            repr([(n, value) for n, value in sorted(row.items()) if value is not None]) for row in by_id
        )
    return found


def traces(house):
    asked = {"test_mart.daily": "day=2026-03-01", "test_clean.customers": "id=1", "test_quarantine.orders": "_batch=1"}
    texts = [invoke(house, "trace", *each, "--format", "json") for each in asked.items()]
    assert all('"file": "' in text for text in texts)
    *applied, refused = [json.loads(text, object_hook=lambda found: found | {"snapshot_id": None}) for text in texts]
    return applied, [row["record"] for row in refused["rows"]]


def reserved_columns(house):
    names = {(table, column) for table in house.snapshots() for column in house.iceberg(table).schema().column_names}
    return {(table, column) for table, column in names if column in ("_file", "_partition")}


@pytest.mark.slow
def test_a_migration_that_is_killed_at_any_commit_keeps_every_row_and_trace(tmp_path):
    house = opened(1, tmp_path)
    rows, traced, left = stored_rows(house), traces(house), [len(reserved_columns(house))]
    origins = "select _landing_file, _kafka_partition, _offset from raw_app.orders"
    answered = answer(house, "--all-layers", origins)
    assert all(row["_landing_file"] for row in answered)
    for lands in itertools.cycle((False, True)):
        try:
            with killed_at_commit(1, lands=lands):
                house.run()
            break
        except Killed:
            assert len(left) < 50, "the migration does not get on"
        if lands:
            left.append(len(reserved_columns(house)))
            assert (stored_rows(house), traces(house)) == (rows, traced)
            assert answer(house, "--all-layers", origins) == answered
        if lands and left[-2:] == [6, 4]:
            invoke(house, "status")
            assert invoke(house, "verify").endswith("No row differs.\n")
    assert set(left) == {12, 10, 8, 6, 4, 2, 0}
    assert (stored_rows(house), traces(house)) == (rows, traced)
    assert invoke(house, "verify").endswith("No row differs.\n")
    for name in house.snapshots().keys() - {"medallion.ledger"}:
        snapshots = [house.iceberg(name).snapshot_by_id(entry.snapshot_id) for entry in house.iceberg(name).history()]
        assert all(snapshot.parent_snapshot_id for snapshot in snapshots[1:]), f"the log of {name} has a gap"
