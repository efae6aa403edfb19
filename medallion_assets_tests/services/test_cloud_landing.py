"""Landing and reference files on S3."""

import gzip
import pickle
from types import SimpleNamespace

import duckdb
import polars as pl
import pytest
from botocore.awsrequest import AWSResponse

from medallion_assets.layers.steps import Backlog
from medallion_assets_tests.services.cloud import CloudLakehouse, sent
from medallion_assets_tests.services.servers import PASSWORD, SECRET
from medallion_assets_tests.support import Lakehouse, as_line, change
from medallion_resources import s3
from medallion_resources.errors import MedallionError
from medallion_resources.locations import files_matching

pytestmark = pytest.mark.services
COLUMNS = {"id": "long", "name": "string"}


def row(number):
    return change("c", number, {"id": number, "name": "x"})


def ids(house):
    return [number for (number,) in house.rows("test_clean.t", "id")]


def test_a_listing_gives_what_a_folder_with_the_same_files_does(cloud, tmp_path, monkeypatch):
    monkeypatch.setattr(s3, "PAGE_KEYS", 3)
    names = ["a.json", "a/b.json", "a-b.json", "é +%20#?.json", "_p=1/x.json", "z/deep/er.json.gz", "empty.json"]
    left_out = [".hidden", "_SUCCESS", "_temporary/x.json", "x.json.tmp", "x.keys.json", "../t2/x.json"]
    local = Lakehouse(tmp_path / "local")
    for house in (local, cloud):
        house.source(COLUMNS)
        for name in names + left_out:
            house.write(f"landing/app/t/{name}".replace("t/../", ""), b"" if "empty" in name else name.encode())
    cloud.write("landing/app/t/folder/", b"")

    def listed(house):
        for file in house.workspace().landing.files("app", "t"):
            with file.fetched(tmp_path / "scratch") as fetched:
                yield file.name, file.size, fetched.path.read_bytes(), file.has_sibling("_SUCCESS")

    assert list(listed(cloud)) == list(listed(local))
    assert len(list(listed(cloud))) == len(names)
    service, top = cloud.workspace().lake.warehouse.s3, f"s3://{cloud.bucket}/"
    for pattern in ("landing/app/t/*.json", "landing/**/*.json", "landing/app/t/**", "landing/app/t?/x.json"):
        found = {file.name.removeprefix(top) for file in files_matching(top + pattern, cloud.root, service)}
        assert found == {file.name for file in files_matching(pattern, local.root, service)} != set()


def test_only_new_objects_are_downloaded_and_of_a_grown_log_only_the_tail_is_taken_in(cloud, monkeypatch):
    monkeypatch.setattr(s3, "BLOCK_BYTES", 100)
    cloud.source(COLUMNS)
    cloud.land(row(1), name="log.jsonl")
    cloud.write("landing/app/t/old.jsonl.gz", gzip.compress(as_line(row(2))))
    cloud.run()
    before, requests = cloud.snapshots(), []
    with sent(cloud.workspace().lake.warehouse.s3, requests.append):
        cloud.land(row(1), name="log.jsonl")
        assert Backlog(cloud.workspace()).pending("raw_app.t").count == 0
        cloud.run()
        assert cloud.snapshots() == before
        assert [each.url for each in requests if "/landing/" in each.url or each.url.endswith(".parquet")] == []
        metadata = [each.url for each in requests if "/metadata/" in each.url and each.method == "GET"]
        assert len(metadata) == len(set(metadata))

        cloud.land(row(1), row(3), name="log.jsonl")
        assert Backlog(cloud.workspace()).pending("raw_app.t").count == 1
        cloud.run()
    assert {each.url.rpartition("/")[2] for each in requests if "/landing/" in each.url} == {"log.jsonl"}
    assert cloud.rows("raw_app.t", "_landing_file", "_line") == [
        ("log.jsonl", 1),
        ("log.jsonl", 2),
        ("old.jsonl.gz", 1),
    ]
    assert ids(cloud) == [1, 2, 3]
    assert not any((cloud.root / "lake/scratch").rglob("*.jsonl*"))


def test_an_extract_waits_for_its_marker_and_is_kept_also_with_the_embedded_catalog(tmp_path, minio):
    cloud = CloudLakehouse(tmp_path, minio)
    cloud.source(COLUMNS, format="extract", mode="full", marker="_SUCCESS")
    cloud.write("landing/app/t/day=2026-03-01/part 1.csv", b"id,name\n1,a\n2,b\n")
    assert "waits for _SUCCESS" in cloud.run()["raw_app.t"].notes[0]
    cloud.write("landing/app/t/day=2026-03-01/_SUCCESS", b"")
    cloud.run()
    assert ids(cloud) == [1, 2]
    assert cloud.read(f"lake/{cloud.rows('raw_app.t', '_kept_file')[0][0]}") == b"id,name\n1,a\n2,b\n"

    with pytest.raises(MedallionError, match="moved or copied"):
        cloud.on_another_machine(tmp_path / "copy").run()


def test_an_object_that_is_replaced_while_it_is_read_is_left_for_later(cloud, monkeypatch):
    monkeypatch.setattr(s3, "BLOCK_BYTES", 100)
    cloud.source(COLUMNS)
    cloud.land(row(1), name="log.jsonl")

    def replace_it(request):
        if "/landing/" in request.url and request.headers.get("Range") == b"bytes=100-199":
            cloud.land(row(2), name="log.jsonl")

    with sent(cloud.workspace().lake.warehouse.s3, replace_it):
        assert "still being written" in cloud.run()["raw_app.t"].notes[0]
    cloud.run()
    assert ids(cloud) == [2]


def test_a_store_that_asks_to_slow_down_is_asked_again(cloud):
    cloud.source(COLUMNS)
    cloud.land(row(1))
    refused = set()

    def refuse_once(request):
        kind = request.method, "list-type" in request.url, "/landing/" in request.url
        if kind in refused:
            return None
        refused.add(kind)
        body = SimpleNamespace(stream=lambda: [b"<Error><Code>SlowDown</Code></Error>"])
        return AWSResponse(request.url, 503, {}, body)

    with sent(cloud.workspace().lake.warehouse.s3, refuse_once):
        cloud.run()
    assert refused >= {("GET", True, False), ("GET", False, True), ("PUT", False, False)}
    assert ids(cloud) == [1]


def test_a_reference_file_on_s3_enriches(cloud):
    cloud.source(COLUMNS)
    cloud.land(row(1))
    cloud.write("landing/labels/1.csv", b"name,label\nx,Ex\n")
    cloud.write("models/labelled.sql", "select id, label from t join labels using (name)")
    labels = {"files": f"s3://{cloud.bucket}/landing/labels/*.csv", "key": "name"}
    contract = {"owner": "tests", "model": "models/labelled.sql", "inputs": {"t": "test_clean.t"}, "key": ["id"]}
    contract |= {"sources": {"labels": labels | {"columns": {"name": "string", "label": "string"}}}}
    cloud.write("contracts/enriched/test/labelled.yaml", contract | {"columns": {"id": "long", "label": "string"}})
    cloud.run()
    assert cloud.rows("test_enriched.labelled", "id", "label") == [(1, "Ex")]


def test_what_a_worker_is_sent_holds_no_secret_and_reads_any_key(cloud):
    cloud.source(COLUMNS)
    cloud.land(row(1))
    cloud.run()
    workspace = cloud.workspace()
    view, warehouse = workspace.table("test_clean.t").view, workspace.lake.warehouse
    # A region's name is escaped in a data file's folder.
    (file,), odd = view.files, "silver/region=S%C3%A3o%20Paulo/copy.parquet"
    warehouse.store.write(odd, warehouse.store.read(warehouse.store.name_of(file.file_path)))
    file[1] = warehouse.store.address(odd)
    message = pickle.dumps((view, warehouse, warehouse.store, workspace.landing, view.scan()))
    assert SECRET.encode() not in message
    assert PASSWORD.partition("#")[2].encode() not in message

    view, warehouse, store, landing, _ = pickle.loads(message)
    paths = view.scan(with_path=True).select(pl.col("_path")).collect().to_series()
    assert view.at_paths(paths).read(["id"]).rows() == [(1,)]
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        view.open_in(connection)
        assert connection.sql(f"select id from ({view.sql()})").fetchall() == [(1,)]
    assert "test_clean.t" in warehouse.metadata_locations()
    assert store.exists("format.json")
    assert len(landing.files("app", "t")) == 1
