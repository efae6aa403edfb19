import datetime as dt
import gzip
import io
import json
from decimal import Decimal

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from medallion_assets.contract.source import SourceContract
from medallion_assets.contract.source_tables import Source
from medallion_assets.contract.yaml_file import parse_yaml
from medallion_assets.operations.infer.draft import draft_contract
from medallion_assets_tests.layers.bronze.readers.reading import saved, typed
from medallion_assets_tests.support import change, reference_file
from medallion_resources.errors import MedallionError


def as_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def drafted(path, charset=None):
    """The draft's contract and types, and the sample's rows under it. None of them may be quarantined."""
    contract = parse_yaml(draft_contract(path, charset).encode(), SourceContract, "draft")
    rows, quarantined = typed(path, Source("app", "t", contract, path))
    assert quarantined == []
    return contract, {name: column.type for name, column in contract.columns.items()}, rows


def test_a_spreadsheets_csv_gets_types_that_keep_its_text(tmp_path):
    content = (
        "Bestellungen;;;;;;\n\nOrder ID;PLZ;Land;Amount;Größe;Datum;Paid\n"
        "1;01067;NA;1.234,50;n/a;04.03.2026;yes\n2;80331;NO;7,00;12;25.12.2026;no\n"
    )
    contract, types, rows = drafted(saved(tmp_path, gzip.compress(content.encode("cp1252")), "orders.csv.gz"), "cp1252")
    assert (contract.format, contract.key) == ("extract", ["order_id"])
    assert list(types) == ["order_id", "plz", "land", "amount", "größe", "datum", "paid"]
    assert rows[0] == (1, "01067", "NA", Decimal("1234.50"), None, dt.date(2026, 3, 4), True)


@pytest.mark.parametrize(
    ("content", "key"),
    [
        (",vendor,at\n7001,1,2026-03-02 10:00\n7342,1,2026-03-02 10:07\n", ["column_1"]),
        (",trip_no,fare\n0,17,8\n1,18,8\n", ["trip_no"]),
        (",vendor,fare\n0,1,8\n1,2,9\n", ["column_1", "vendor", "fare"]),
        ("at,customer_id,fare,\n2026-03-02 10:00,1,8,\n2026-03-02 10:07,2,9,\n", ["at", "customer_id", "fare"]),
        ("name,id,n\nAnn,1,5\nBob,2,6\n", ["id"]),
    ],
)
def test_a_column_is_not_the_key_just_because_it_is_unique_in_the_sample(tmp_path, content, key):
    assert drafted(saved(tmp_path, content))[0].key == key


def test_a_draft_has_the_columns_of_its_folders_and_is_not_misled_by_a_totals_row(tmp_path):
    folder = tmp_path / "batch_date=2026-03-04" / "city=S%C3%A3o Paulo" / "day=2026-03-01"
    folder.mkdir(parents=True)
    draft = draft_contract(saved(folder, "id,n\n1,5\n2,6\nTotal,11\n"))
    columns = parse_yaml(draft.encode(), SourceContract, "draft").columns
    assert {name: each.type for name, each in columns.items()} == {
        "id": "long",
        "n": "long",
        "city": "string",
        "day": "date",
    }


def test_what_the_sample_cannot_settle_is_marked(tmp_path):
    path = saved(tmp_path, 'day,n\n03/04/2026,"1,234"\n')
    drafted(path)
    assert "CHECK date_order" in draft_contract(path)
    assert "CHECK decimal_mark" in draft_contract(path)


@pytest.mark.parametrize("wrap", ["bare", "wrapper", "kcat"])
def test_events_are_flattened_and_typed_in_any_framing(tmp_path, wrap):
    events = [
        {"eventId": f"e{n}", "ts": 1_790_000_000_000 + n, "who": {"id": 7, "geo": {"lat": 38.71234}}, "v": "1.2.10"}
        | {"lines": [{"sku": "007", "price": 1.5, "due": "2026-03-04"}], "either": [1, "a"][n], "seen": None}
        for n in range(2)
    ]
    wrapped = {
        "bare": events,
        "wrapper": [{"topic": "t", "key": None, "value": each} for each in events],
        "kcat": [{"topic": "t", "offset": 1, "key": "k", "payload": json.dumps(each)} for each in events],
    }
    contract, types, rows = drafted(saved(tmp_path, as_lines(*wrapped[wrap], wrapped[wrap][0]), "clicks.jsonl"))
    assert (contract.format, contract.key, contract.partition) == ("events", ["eventId"], "ts")
    assert types == {
        "eventId": "string", "ts": "timestamptz", "who_id": "long", "who_geo_lat": "double", "v": "string",
        "lines": "list<struct<sku: string, price: decimal(18,2), due: date>>", "either": "string", "seen": "string",
    }  # fmt: skip
    assert rows[0][1:4] == (dt.datetime.fromtimestamp(1_790_000_000, dt.UTC), 7, 38.71234)


def test_an_event_with_a_wrappers_field_names_is_drafted_as_it_is(tmp_path):
    event = {"id": 1, "topic": "news", "key": "k", "value": 3, "schema": None, "payload": "text"}
    _, types, rows = drafted(saved(tmp_path, as_lines(event), "posts.jsonl"))
    assert (list(types), rows) == (list(event), [tuple(event.values())])


def test_debeziums_schema_and_message_key_are_used_across_a_schema_change(tmp_path):
    money = {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "3"}}
    old = [
        {"field": "a", "type": "int32", "optional": False},
        {"field": "b", "type": "int32", "name": "io.debezium.time.Date", "optional": False},
        {"field": "c", "type": "bytes", "optional": False, **money},
    ]
    new = [old[0] | {"type": "int64"}, *old[1:], {"field": "d", "type": "string", "optional": False}]
    messages = [
        {
            "topic": "db.t",
            "key": {"b": 1, "a": 1},
            "value": {
                "schema": {"type": "struct", "fields": [{"field": "after", "type": "struct", "fields": fields}]},
                "payload": change("c", n, {"a": 1, "b": 1, "c": "BNI=", **more}),
            },
        }
        for n, (fields, more) in enumerate([(old, {}), (new, {"d": "2026-03-04"})], 1)
    ]
    tombstone = {"topic": "db.t", "key": {"a": 1, "b": 1}, "value": None}
    contract, types, rows = drafted(saved(tmp_path, as_lines(*messages, tombstone), "t.jsonl"))
    assert (contract.format, contract.key) == ("debezium", ["b", "a"])
    assert types == {"a": "long", "b": "date", "c": "decimal(38,3)", "d": "string"}
    assert (contract.columns["c"].required, contract.columns["d"].required) == (True, False)
    assert rows[0] == (1, dt.date(1970, 1, 2), Decimal("1.234"), None)


def test_debezium_with_no_schema_is_typed_by_names_and_values(tmp_path):
    row = {"name": "a", "id": 1, "order_date": 20_516, "created_at": 1_790_000_000_000_000, "price": "BNI="}
    content = as_lines({"ts_ms": 1}, {"ts_ms": 2}, change("c", 1, row))
    contract, _, rows = drafted(saved(tmp_path, content, "t.json"))
    assert (contract.format, contract.key) == ("debezium", ["id"])
    assert rows == [("a", 1, dt.date(2026, 3, 4), dt.datetime.fromtimestamp(1_790_000_000, dt.UTC), Decimal("12.34"))]


@pytest.mark.parametrize("kind", ["avro", "parquet"])
def test_a_files_own_schema_is_used(tmp_path, kind):
    row = {"id": 1, "fee": Decimal("1.5"), "at": dt.datetime(2026, 3, 4, tzinfo=dt.UTC), "tags": ["a"], "zip": "1"}
    content = io.BytesIO()
    if kind == "avro":
        fee = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 4}
        at = {"type": "long", "logicalType": "timestamp-millis"}
        kinds = ["int", ["null", fee], at, {"type": "array", "items": "string"}, "string"]
        fields = [{"name": name, "type": each} for name, each in zip(row, kinds, strict=True)]
        fastavro.writer(content, {"type": "record", "name": "r", "fields": fields}, [row])
    else:
        kinds = [pa.int32(), pa.decimal128(9, 4), pa.timestamp("ms", "UTC"), pa.list_(pa.string()), pa.string()]
        pq.write_table(pa.Table.from_pylist([row], pa.schema(zip(row, kinds, strict=True))), content)
    _, types, rows = drafted(saved(tmp_path, content.getvalue(), "sample"))
    assert list(types.values()) == ["int", "decimal(9,4)", "timestamptz", "list<string>", "string"]
    assert rows == [tuple(row.values())]


def test_any_field_name_gives_a_column_that_reads_it(tmp_path):
    names = ["id", "_id", "ID", "a b", "a_b", "a.b", "null", "no", "x: #y", "new\nline\x1b", "$", "2026", "'\""]
    contract, _, rows = drafted(saved(tmp_path, as_lines({name: n for n, name in enumerate(names)}), "t.jsonl"))
    assert (contract.key, rows) == (["id"], [tuple(range(len(names)))])


def test_real_debezium_output_loads_under_its_draft():
    samples = list(reference_file("acceptance/cases/postgres-shop/batches/1/shop").glob("*/*.jsonl"))
    keys = {path.parent.name: drafted(path)[0].key for path in samples}
    assert keys["order_items"] == ["order_id", "line_no"]


@pytest.mark.parametrize(
    ("content", "message"), [("", "is empty"), ("1,2\n3,4\n", "no header"), ("{oops\n", "no record"), ("%PDF-", "PDF")]
)
def test_a_sample_that_shows_nothing_is_refused_by_name(tmp_path, content, message):
    with pytest.raises(MedallionError, match=rf"sample\.txt .*{message}"):
        draft_contract(saved(tmp_path, content, "sample.txt"))


def test_the_command_needs_no_project_and_its_draft_runs(house):
    house.write("landing/app/t/rows.csv", "Id,Name\n1,Zoë\n")
    house.write("contracts/sources/app/t.yaml", house.cli("contracts", "infer", "landing/app/t/rows.csv").stdout)
    house.run()
    assert house.rows("my_domain_clean.t", "id", "name") == [(1, "Zoë")]


def test_a_parents_id_that_is_unique_in_the_sample_is_not_the_key(tmp_path):
    contract, _, _ = drafted(saved(tmp_path, b"order_id,sku,qty\n1,a,1\n2,a,2\n3,b,1\n", "order_lines.csv"))
    assert contract.key == ["order_id", "sku", "qty"]
