"""What a file's or a message's own schema says about a value is honoured."""

import base64
import datetime as dt
import io
from random import Random
from zoneinfo import ZoneInfo

import fastavro
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from medallion_assets.contract.days import local_clock
from medallion_assets_tests.layers.bronze.readers.reading import saved, source, typed
from medallion_assets_tests.layers.silver.splitting import Refused, assert_fates

LIKE_HEX = base64.b64decode("c0ffee01")
NOON = dt.datetime(2026, 3, 2, 12, tzinfo=dt.UTC)
MS = int(NOON.timestamp()) * 1000
TOKYO = {"type": "timestamptz", "timezone": "Asia/Tokyo"}
ROUNDED = Refused("shortened_number")


def logical(kind, name):
    return {"type": kind, "logicalType": name}


def only_value(folder, content, column):
    rows, refused = typed(saved(folder, content.getvalue(), "rows"), source({"id": "long", "v": column}))
    return rows[0][1] if rows else Refused(refused[0][1])


@pytest.mark.parametrize(
    ("kind", "value", "column", "expected"),
    [
        ("float", 16_777_217.0, "long", ROUNDED),
        ("float", 16_777_215.0, "long", 16_777_215),
        ("double", 16_777_217.0, "long", 16_777_217),
        ("double", float(2**60 + 1), "long", ROUNDED),
        ("bytes", LIKE_HEX, "binary", LIKE_HEX),
        ("bytes", LIKE_HEX, {"type": "binary", "encoding": "hex"}, LIKE_HEX),
        ("string", "c0ffee01", "binary", Refused("ambiguous_bytes")),
        (logical("int", "date"), -1, "string", "1969-12-31"),
        (logical("int", "date"), 2**31 - 1, "string", Refused("out_of_range")),
        (logical("int", "time-millis"), 3_600_050, "string", "01:00:00.050"),
        (logical("long", "timestamp-millis"), MS, "string", "2026-03-02T12:00:00Z"),
        (logical("long", "local-timestamp-nanos"), -1, "string", "1969-12-31T23:59:59.999999999"),
        (logical("long", "timestamp-millis"), MS, TOKYO, NOON),
        (logical("long", "timestamp-millis"), None, "string", None),
        (
            {"type": "string", "connect.name": "io.debezium.time.IsoTimestamp"},
            "2026-03-02T21:00:00Z",
            TOKYO,
            NOON,
        ),
    ],
)
def test_avro(tmp_path, kind, value, column, expected):
    fields = [{"name": "id", "type": "long"}, {"name": "v", "type": ["null", kind]}]
    fastavro.writer(content := io.BytesIO(), {"type": "record", "name": "r", "fields": fields}, [{"id": 1, "v": value}])
    assert only_value(tmp_path, content, column) == expected


@pytest.mark.parametrize(
    ("values", "column", "expected"),
    [
        (pa.array([123_456_789.0], pa.float32()), "long", ROUNDED),
        (pa.array([123_456_789.0]), "long", 123_456_789),
        (pa.array([float(2**60 + 1)]), "decimal(20,0)", ROUNDED),
        (pa.array([float(2**60 + 1)]), "string", ROUNDED),
        (pa.array([1.5]), "string", "1.5"),
        (pa.array([LIKE_HEX]), "binary", LIKE_HEX),
        (pa.array([[LIKE_HEX]]), "list<binary>", [LIKE_HEX]),
        (pa.array([NOON.date()]), "string", "2026-03-02"),
    ],
)
def test_parquet(tmp_path, values, column, expected):
    pq.write_table(pa.table({"id": [1], "v": values}), content := io.BytesIO())
    assert only_value(tmp_path, content, column) == expected


@pytest.mark.parametrize(
    ("field", "value", "column", "expected"),
    [
        ({"type": "bytes"}, "c0ffee01", "binary", LIKE_HEX),
        ({"type": "float"}, 1.6777216e7, "long", ROUNDED),
        ({"type": "int32", "name": "io.debezium.time.Date"}, 20514, "string", "2026-03-02"),
        ({"type": "int64", "name": "io.debezium.time.MicroTime"}, 60_000_000, "string", "00:01:00"),
        ({"type": "int64", "name": "io.debezium.time.Timestamp"}, MS, "string", "2026-03-02T12:00:00"),
    ],
)
def test_connect(house, field, value, column, expected):
    record = {"schema": {"type": "struct", "fields": [field | {"field": "v"}]}, "payload": {"id": 1, "v": value}}
    assert_fates(house, {"id": "long", "v": column}, [(record, expected)], "v", format="events")


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/New_York", "Australia/Sydney"])
def test_summer_time_after_2099_is_as_python_has_it(house, zone):
    dice, cases = Random(0), []
    for _ in range(400):
        year = dice.choice([2026, 2099, 2100, dice.randint(2101, 9998)])
        wall = dt.datetime(year, dice.choice([1, 3, 3, 4, 7, 10, 10, 11]), dice.randint(1, 28), 12)
        cases.append(({"id": 1, "v": wall.isoformat()}, wall.replace(tzinfo=ZoneInfo(zone)).astimezone(dt.UTC)))
    assert_fates(house, {"id": "long", "v": {"type": "timestamptz", "timezone": zone}}, cases, "v", format="events")


def test_a_local_day_after_2099_begins_by_summer_time():
    rows = pl.DataFrame({"at": [dt.datetime(2125, 7, 1, 22, 30, tzinfo=dt.UTC), NOON, None], "region": "de"})
    clocks = rows.select(local_clock(pl.col("at"), pl.col("region"), {"de": "Europe/Berlin"})).to_series()
    assert clocks.to_list() == [dt.datetime(2125, 7, 2, 0, 30), dt.datetime(2026, 3, 2, 13), None]


def test_an_inner_field_that_is_written_twice_is_refused(house):
    cases = [
        ('{"id": 1, "v": {"a": {"b": 1}, "c": {"b": 2}}}', 1),
        ('{"id": 1, "v": {"a": {"b": 1, "b": 2}}}', Refused("repeated_field")),
    ]
    assert_fates(house, {"id": "long", "b": {"type": "int", "path": "v.a.b"}}, cases, "b", format="events")


def test_a_version_with_a_count_must_say_its_zone_where_the_column_has_one():
    with pytest.raises(ValueError, match="`timezone: UTC` or `timezone: Asia/Tokyo`"):
        source({"id": "long", "v": TOKYO}, versions={"1": {"v": {"unit": "s"}}})
