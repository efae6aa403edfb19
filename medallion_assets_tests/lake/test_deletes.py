"""Position deletes: every way of reading a table gives the rows of a plain dictionary."""

import datetime as dt
import pickle
import random

import fastavro
import polars as pl
import pyarrow.parquet as pq
import pytest

from medallion_assets.contract.spec import TableSpec, engine_column
from medallion_assets.lake import parquet, removal
from medallion_assets.lake.deletes import deletes_of
from medallion_assets.lake.lake import Lake
from medallion_assets.lake.progress import Progress
from medallion_resources import duck
from medallion_resources.iceberg import Warehouse, readable

COLUMNS = {"id": "long", "day": "date", "note": "string"}
SPEC = TableSpec(
    "test.notes", "silver", tuple(engine_column(*each, "") for each in COLUMNS.items()), "", ("id",), "day"
)
DAYS = [dt.date(2026, 3, 1), dt.date(2026, 3, 2), None]


@pytest.fixture
def lake(tmp_path, monkeypatch):
    monkeypatch.setattr(removal, "MIN_MARKED_ROWS", 10)
    monkeypatch.setattr(parquet, "ROW_GROUP_ROWS", 16)
    return Lake(Warehouse(tmp_path / "a [lake]'s folder"))


def change(lake, gone=(), new=(), spec=SPEC):
    with lake.writing(spec) as table:
        keys = pl.DataFrame({"id": list(gone)}, schema={"id": pl.Int64})
        places = table.view.matching(keys, with_place=True).collect()
        left = removal.remove(table, table.view, places)
        written = table.write(pl.DataFrame(list(new), schema=spec.schema, orient="row"))
        view = table.view.without(table.view.at_paths(places["_path"])).plus([*left, *written])
        return table.commit(view, Progress())


def notes(ids, note="first"):
    return [(n, DAYS[n % 3], note if n % 2 else None) for n in ids]


def read(view):
    """The same by Polars, by DuckDB and by count."""
    rows = view.read().sort("id").rows()
    with duck.connect() as connection:
        assert connection.sql(view.sql()).order("id").fetchall() == rows
    assert view.rows == len(rows)
    return rows


def test_every_reader_has_the_rows_that_are_left(lake):
    chance = random.Random(1)
    table, model = change(lake, new=notes(range(300))), {row[0]: row for row in notes(range(300))}
    first, marks = table.view, []
    for step in range(6):
        gone = chance.sample(sorted(model), 20)
        new = [(n, DAYS[n % 3], f"step {step}") for n in gone[:12]]
        table = change(lake, gone, new)
        model = {n: row for n, row in model.items() if n not in gone} | {row[0]: row for row in new}
        expected, stored = sorted(model.values()), lake.load(SPEC.name)
        assert read(table.view) == expected
        assert table.rows == len(model)
        assert table.view.count_values("note") == sum(row[2] is not None for row in expected)
        assert pl.DataFrame(stored.scan().to_arrow()).sort("id").rows() == expected
        marks.append(len(table.view.with_deletes().files))
    assert marks[0] == 3
    assert first.paths.isdisjoint(table.view.paths), "a file that has gathered many deletes is written again"


def test_a_difference_between_states_has_only_the_rows_that_changed(lake):
    first = change(lake, new=notes(range(300))).view
    second = change(lake, [1, 2, 4]).view
    third = change(lake, [4, 7, 9], notes([7], "new")).view
    assert read(first.rows_beyond(third)) == notes([1, 2, 4, 7, 9])
    assert read(second.rows_beyond(third)) == notes([7, 9])
    assert read(third.rows_beyond(second)) == notes([7], "new")
    assert read(second.rows_beyond(first)) == read(third.rows_beyond(third)) == []


def test_polars_reads_the_deletes_by_itself(tmp_path, monkeypatch):
    monkeypatch.setenv("POLARS_ICEBERG_PLANNER", "pyiceberg")
    lake = Lake(Warehouse(tmp_path))
    change(lake, new=notes(range(3000)))
    change(lake, [1, 2, 3])
    assert len(change(lake, [4], notes([4], "new")).view.with_deletes().files) == 3
    assert pl.scan_iceberg(lake.load(SPEC.name)).sort("id").collect().rows() == notes([0, *range(4, 3000)])


def test_delete_files_and_their_manifests_are_as_the_specification_says(lake):
    change(lake, new=notes(range(300)))
    change(lake, [9])
    table = change(lake, [3])
    [file] = table.view.with_deletes().files
    stored = pq.ParquetFile(readable(deletes_of(file).file_path))
    fields = [(each.name, str(each.type), each.nullable, each.metadata) for each in stored.schema_arrow]
    assert fields == [
        ("file_path", "string", False, {b"PARQUET:field_id": b"2147483546"}),
        ("pos", "int64", False, {b"PARQUET:field_id": b"2147483545"}),
    ]
    assert stored.read().to_pydict() == {"file_path": [file.file_path] * 2, "pos": [1, 3]}
    assert deletes_of(file).partition == file.partition

    found = []
    for manifest in table.snapshot.manifests(table.io):
        with table.io.new_input(manifest.manifest_path).open() as stream:
            reader = fastavro.reader(stream)
            entries = {(entry["status"], entry["data_file"]["content"]) for entry in reader}
            found.append((manifest.content, reader.metadata["content"], entries))
    assert sorted(found) == [(0, "data", {(1, 0)}), (1, "deletes", {(1, 1), (2, 1)})]
    summary = table.snapshot.summary
    assert summary.operation.value == "overwrite"
    assert [summary[f"total-{each}"] for each in ("records", "delete-files", "position-deletes")] == ["300", "1", "2"]


def test_an_earlier_state_comes_back_with_its_own_deletes(lake):
    change(lake, new=notes(range(300)))
    earlier = change(lake, [1, 2])
    for later in ([4, 5], range(100)):
        change(lake, later)
        with lake.writing(SPEC) as table:
            table.commit(earlier.view, Progress())
        assert sorted(lake.load(SPEC.name).scan().to_arrow()["id"].to_pylist()) == [0, *range(3, 300)]


def test_a_file_keeps_its_deletes_on_the_way_to_a_worker(lake):
    change(lake, new=notes(range(300)))
    view = change(lake, [1, 2]).view
    assert read(view.of(pickle.loads(pickle.dumps(view.files)))) == notes([0, *range(3, 300)])


@pytest.mark.parametrize("name", ["file_index", "File_Row_Number", "data", "pos", "filename"])
def test_a_column_may_have_a_name_that_the_reader_uses(lake, name):
    spec = TableSpec("test.named", "silver", (engine_column("id", "long", ""), engine_column(name, "long", "")), "")
    change(lake, new=[(n, 7) for n in range(50)], spec=spec)
    assert read(change(lake, [0], spec=spec).view) == [(n, 7) for n in range(1, 50)]


def test_a_search_for_a_few_among_many_rows_finds_them_by_any_type(tmp_path):
    kinds = ("int", "string", "decimal(12,2)", "date", "timestamptz", "double")
    columns = {"id": "long", **{f"c{n}": kind for n, kind in enumerate(kinds)}}
    spec = TableSpec("test.typed", "silver", tuple(engine_column(*each, "") for each in columns.items()), "")
    number = pl.int_range(5000)
    rows = pl.select(pl.when(number != 6).then(number).cast(kind).alias(name) for name, kind in spec.schema.items())
    lake = Lake(Warehouse(tmp_path))
    change(lake, new=rows.rows(), spec=spec)
    view = change(lake, [7], spec=spec).view
    for name in columns:
        assert view.matching(rows[[5, 6, 7, 4999]].select(name)).collect().sort("id").equals(rows[[5, 4999]]), name
