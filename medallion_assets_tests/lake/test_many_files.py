"""Writing many small files costs little for each, and gives up neither their statistics nor their durability."""

import datetime as dt
import os
import random
import uuid
from decimal import Decimal
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq
import pytest
from pyiceberg.conversions import from_bytes
from pyiceberg.io import pyarrow as pyiceberg_arrow

from medallion_assets.contract.iceberg_schema import table_properties
from medallion_assets.lake import parquet, refs, snapshots
from medallion_assets.lake.progress import Progress
from medallion_assets_tests.support import change

FIRST_DAY = dt.date(2026, 1, 1)
MOMENT = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
VALUES = {
    "boolean": [True, False],
    "int": [-(2**31), -1, 7, 2**31 - 1],
    "long": [-(2**63), 0, 2**63 - 1],
    "float": [-1.5, 0.0, float("inf"), float("nan")],
    "double": [float("-inf"), -0.0, 0.1, float("nan")],
    "date": [dt.date(1, 1, 1), dt.date(1969, 12, 31), FIRST_DAY],
    "time": [dt.time(), dt.time(23, 59, 59, 999_999)],
    "timestamp": [MOMENT.replace(year=1900, tzinfo=None), MOMENT.replace(microsecond=1, tzinfo=None)],
    "timestamptz": [MOMENT.replace(year=1900), MOMENT.replace(year=9999)],
    "string": ["", "a" * 64, "a" * 65, "é" * 40, "é" * 70, "\U0010ffff" * 70],
    "uuid": [str(uuid.UUID(int=number)) for number in (1, 2**127, 2**128 - 1)],
    "binary": [b"", b"\x00", b"\x80" * 70, b"\xff" * 70],
    "decimal(9,2)": [Decimal(text) for text in ("-1.29", "-1.28", "0.00", "1.27", "1.28")],
    "decimal(18,2)": [Decimal("-9999999999999999.99"), Decimal("2.55")],
    "decimal(38,0)": [Decimal(1 - 10**38), Decimal(-1), Decimal(5), Decimal(10**38 - 1)],
    "list<long>": [[], [1, None]],
}


def test_statistics_are_those_that_pyiceberg_finds(house, monkeypatch):
    monkeypatch.setattr(parquet, "ROW_GROUP_ROWS", 2)
    kinds = {f"c{number}": kind for number, kind in enumerate(VALUES)}
    house.source({"id": "long"})
    copied = {"sql": "select * from t", "inputs": {"t": "test_clean.t"}, "partition": "day"}
    house.product({"all": copied | {"columns": {"day": "date", **kinds}}})
    workspace, chance = house.workspace(), random.Random(1)
    spec = workspace.project.tables["test_mart.all"]
    columns = {name: chance.choices([None, *VALUES[kind]], k=120) for name, kind in kinds.items()}
    columns |= {
        "day": [FIRST_DAY + dt.timedelta(chance.randrange(40)) for _ in range(120)],
        "updated_at": [MOMENT] * 120,
    }
    with workspace.lake.writing(spec) as table:
        plan = pyiceberg_arrow.compute_statistics_plan(table.schema, table_properties(spec))
        ids = pyiceberg_arrow.parquet_path_to_id_mapping(table.schema)
        files = table.write(pl.DataFrame(columns, schema=spec.schema))
        assert table.view.of(files).read(["day"]).to_series().sort().to_list() == sorted(columns["day"])
        for file in files:
            footer = pq.read_metadata(file.file_path.removeprefix("file://"))
            found = pyiceberg_arrow.data_file_statistics_from_parquet_metadata(footer, plan, ids).to_serialized_dict()
            for name, expected in found.items():
                if not name.endswith("_bounds"):
                    assert getattr(file, name) == expected, name
                    continue
                assert getattr(file, name).keys() <= expected.keys()
                for field_id, bound in expected.items():
                    kind = table.schema.find_type(field_id)
                    if field_id in getattr(file, name):
                        assert from_bytes(kind, getattr(file, name)[field_id]) == from_bytes(kind, bound), kind
                    else:
                        assert str(kind) in ("float", "double"), "only a row group of NaNs has values and no bounds"


@pytest.fixture
def days(house):
    house.source({"id": "long", "day": "date", "n": "long"}, partition="day")
    rows = ({"id": number, "day": str(FIRST_DAY + dt.timedelta(number)), "n": 0} for number in range(24))
    house.land(*(change("c", row["id"] + 1, row) for row in rows))
    return house


def test_every_file_and_its_folders_are_synced_before_the_commit_that_names_it(days, monkeypatch):
    days.run()
    synced, apply = set(), refs.apply
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    lake, spec = days.workspace().lake, days.workspace().project.tables["test_clean.t"]
    with lake.writing(spec) as table:
        files = table.write(table.view.read().with_columns(pl.col("day") + dt.timedelta(100)))
        paths = [Path(file.file_path.removeprefix("file://")) for file in files]
        folder = Path(table.stored.location().removeprefix("file://"))
        earlier = set(folder.glob("metadata/*"))

        def checked(*arguments):
            manifests = set(folder.glob("metadata/*")) - earlier
            assert len(manifests) >= 2
            needed = {each for path in (*paths, *manifests) for each in (path, *path.parents)}
            assert {each.stat().st_ino for each in needed if each.is_relative_to(folder)} <= synced
            return apply(*arguments)

        monkeypatch.setattr(refs, "apply", checked)
        assert table.commit(table.view.plus(files), Progress()).rows == 48


def test_a_change_to_one_day_rewrites_only_the_manifest_of_its_neighbours(days, monkeypatch):
    monkeypatch.setattr(snapshots, "_SMALL_MANIFEST_FILES", 4)

    def manifests():
        table = days.iceberg("test_clean.t")
        return {manifest.manifest_path for manifest in table.current_snapshot().manifests(table.io)}

    days.run()
    before = manifests()
    days.land(change("u", 100, {"id": 9, "day": "2026-01-10", "n": 1}))
    days.run()
    assert (len(before), len(before - manifests())) == (6, 1)
    assert days.rows("test_clean.t", "id", "n") == [(number, int(number == 9)) for number in range(24)]
