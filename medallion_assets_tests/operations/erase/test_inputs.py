"""Kept files, Kafka messages and reference snapshots."""

import contextlib
import csv
import gzip
import io
import json

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq

from medallion_assets_tests.kafka_support import Cluster, Registry, avro_file, connect, record
from medallion_assets_tests.operations.erase.support import (
    ANN,
    BOB,
    CUSTOMERS,
    ORDERS,
    assert_verified,
    files_with,
    forget,
    order,
    shop,
)
from medallion_assets_tests.support import change

CY = {"id": 9, "email": "cy@example.com", "name": "Cy Zoë\nWickham"}
PEOPLE = [ANN, CY, BOB]
PERSON = record(id="long", email="string", name="string")


def as_csv(rows):
    writer = csv.DictWriter(text := io.StringIO(), list(ANN), delimiter=";")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def as_parquet(rows):
    table = pa.Table.from_pylist(rows)
    pq.write_table(table.set_column(2, "name", table["name"].dictionary_encode()), content := io.BytesIO())
    return content.getvalue()


def read_back(path):
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    if ".parquet" in path.name:
        return pq.read_table(io.BytesIO(content)).to_pylist()
    if ".avro" in path.name:
        return list(fastavro.reader(io.BytesIO(content)))
    text = content.decode("utf-8-sig")
    if ".csv" in path.name:
        return [row | {"id": int(row["id"])} for row in csv.DictReader(io.StringIO(text), delimiter=";")]
    return json.loads(text) if path.suffix == ".json" else [json.loads(line) for line in text.splitlines() if line]


def test_kept_files_lose_the_person_and_keep_everyone_else_in_their_own_format(house):
    house.source(CUSTOMERS, format="extract")
    files = {
        "a.csv": (as_csv(PEOPLE) + "42;Ann Quillfeather;one;too many\r\n").encode(),
        "b.csv.gz": gzip.compress(as_csv(PEOPLE).encode("utf-16")),
        "c.avro": avro_file(PERSON, PEOPLE, codec="snappy"),
        "d.parquet.gz": gzip.compress(as_parquet(PEOPLE)),
        "e.json": json.dumps(PEOPLE),
        "f.jsonl": "".join(json.dumps(row) + "\n" for row in PEOPLE),
    }

    def deliver(day):
        for name, content in files.items():
            house.write(f"landing/app/t/day=2026-03-0{day}/{name}", content)
        house.run()

    def kept():
        return [read_back(path) for path in house.root.glob("lake/bronze/raw_app/t/files/*/*/*")]

    deliver(1)
    assert forget(house).kept_files == 6
    deliver(2)
    assert kept() == [[CY, BOB]] * 12
    assert files_with(house) == []

    forget(house, 9)
    assert kept() == [[BOB]] * 12
    assert files_with(house, "Wickham") == []
    assert house.rows("test_clean.t", "id") == [(7,)]
    assert_verified(house)


def test_avro_messages_lose_the_person_in_value_key_and_headers(house, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with contextlib.closing(Cluster()) as cluster, contextlib.closing(Registry()) as registry:
        cluster.create()
        connect(house, cluster, registry)
        house.source(CUSTOMERS, "customers")
        house.source(ORDERS, topic="t", on_erase="unlink")
        day = {"type": "int", "logicalType": "date"}
        row = record("Value", order_id="long", customer_id="long", address="string", amount="string", day=day)
        source = record("Source", lsn="long", query="string")
        value = registry.serializer(record(before=["null", row], after=["null", "Value"], source=source, op="string"))
        key = registry.serializer(record("Key", order_id="long"))

        def deliver():
            house.land(change("c", 1, ANN), table="customers")
            for op, lsn, number, customer in (("c", 1, 1, 42), ("c", 2, 2, 7), ("c", 3, 3, 42), ("d", 4, 3, 42)):
                row = order(number, customer, day=20_000)
                images = {"before": row} if op == "d" else {"after": row}
                event = change(op, lsn, **images, query=row["address"])
                cluster.send(value(event), key=key({"order_id": number}), headers={"by": "ann@example.com"})
            cluster.send(b"\0\0\0\0\x01\x1eann@example.comb")
            house.run()

        deliver()
        before = house.rows("test_clean.t", "order_id", "amount", "day")
        forget(house)
        deliver()

    assert house.rows("test_clean.t", "order_id", "amount", "day") == before
    assert house.rows("test_clean.t", "customer_id") == [(7,), (None,)]
    assert len(house.rows("test_clean.t_history")) == 4
    assert files_with(house, "Wren Lane", "ann@example.com") == []
    assert_verified(house)


def test_reference_snapshots_lose_the_person_and_other_rows_keep_their_pins(house):
    house.write("models/scored.sql", "select order_id, score from orders left join scores using (customer_id)")
    columns = {"customer_id": {"type": "long", "subject": "customer"}, "name": "string", "score": "long"}
    contract = {
        "owner": "tests",
        "model": "models/scored.sql",
        "inputs": {"orders": "test_clean.orders"},
        "sources": {"scores": {"files": "scores.csv", "key": ["customer_id"], "columns": columns}},
        "key": ["order_id"],
        "columns": {"order_id": "long", "score": "long"},
    }
    house.write("contracts/enriched/test/scored.yaml", contract)

    def score(bob, new_order):
        house.write("scores.csv", f"customer_id,name,score\n42,Ann Quillfeather,1\n7,Bob Marsh,{bob}\n")
        if new_order:
            house.land(change("c", new_order, order(new_order, 7)), table="orders")
            house.run()

    score(100, None)
    shop(house, "unlink", gold=False, only="orders")
    score(200, 50)

    assert forget(house).reference_snapshots == 2

    score(300, 60)
    assert house.rows("test_enriched.scored", "order_id", "score") == [
        (1, None), (2, 100), (3, None), (42, 100), (50, 200), (60, 300),
    ]  # fmt: skip
    assert files_with(house) == []
    assert_verified(house)
