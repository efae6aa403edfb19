"""A real scheduler and two workers, against the same work done in one process."""

import contextlib
import datetime as dt
import hashlib
import re
import signal
from collections import Counter

import dask.config
import pytest

from medallion_assets.layers.bronze.feeds.kafka import topic_ingest
from medallion_assets.layers.bronze.feeds.landing import ingest
from medallion_assets.layers.derived import inputs
from medallion_assets.layers.silver import staging
from medallion_assets.layers.steps import steps_of
from medallion_assets.operations.maintain import maintain
from medallion_assets.runtime import chunks
from medallion_assets_tests import kafka_support
from medallion_assets_tests.operations.erase import support as people
from medallion_assets_tests.services.cloud import CloudLakehouse
from medallion_assets_tests.services.cluster import SMALL_CHUNK_BYTES, TOKEN_KEY, DaskCluster, Relay
from medallion_assets_tests.services.servers import HOST, PASSWORD, SECRET, closed_port
from medallion_assets_tests.services.test_cloud_demo import gold_of
from medallion_assets_tests.support import Lakehouse, change
from medallion_resources.errors import MedallionError, UnreachableError, UsageError

pytestmark = pytest.mark.services
BRONZE, SILVER, HISTORY, GOLD = "raw_app.t", "test_clean.t", "test_clean.t_history", "test_mart.agg_daily"
TABLES = (BRONZE, SILVER, HISTORY, "test_quarantine.t", GOLD)
CLOCKS = ("_ingested_at", "_updated_at", "updated_at")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, secrets):
    with DaskCluster(tmp_path_factory.mktemp("cluster")) as started:
        yield started.with_workers(2)


@pytest.fixture
def small_tasks(monkeypatch):
    monkeypatch.setattr(ingest, "CHUNK_BYTES", SMALL_CHUNK_BYTES)
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 4000)
    monkeypatch.setattr(staging, "BUCKET_ROWS", 5000)
    monkeypatch.setattr(inputs, "GROUP_ROWS", 5000)


def impatient():
    return dask.config.set({"distributed.comm.timeouts.connect": "2s"})


def orders(house, cluster=None):
    columns = {"id": "long", "day": "date", "amount": "long", "note": "string"}
    house.source(columns | {"email": {"type": "string", "pii": "token"}}, partition="day", outdated_rows="warn")
    daily = {
        "sql": "select day, count(*) as orders, sum(amount)::bigint as total from t group by day",
        "inputs": {"t": {"table": SILVER, "by": "partition"}},
        "key": ["day"],
        "partition": "day",
        "columns": {"day": "date", "orders": "long", "total": "long"},
    }
    house.product({"agg_daily": daily})
    house.write(".medallion.key", TOKEN_KEY)
    if isinstance(house, CloudLakehouse):
        house.configure(cluster=cluster)
    elif cluster:
        house.write("medallion.yaml", {"cluster": cluster})
    return house


def order(op, lsn, key, note_bytes=60):
    note = hashlib.shake_128(f"{lsn}".encode()).hexdigest(note_bytes)
    day = str(dt.date(2026, 1, 1 + (key + lsn // 7000) % 4))
    row = {"id": key, "day": day, "amount": "bad" if lsn % 997 == 0 else lsn, "note": note, "email": f"{key}@a.example"}
    return change(op, lsn, before=row) if op == "d" else change(op, lsn, row)


def tables_of(house):
    return {
        name: Counter(
            repr([value for column, value in row.items() if column not in CLOCKS]) for row in house.rows(name)
        )
        for name in TABLES
    }


def test_the_tables_are_the_same_though_a_worker_is_killed_in_every_layer(tmp_path, cloud, cluster, small_tasks):
    alone = orders(Lakehouse(tmp_path / "alone"))
    first = [order("c", n, n * 7919 % 12007) for n in range(1, 12001)]
    later = [order("d" if n % 10 == 0 else "u", n, n * 31 % 12007) for n in range(13000, 19000)]
    for house in (alone, orders(cloud, cluster.address)):
        house.land(*first[:9000], b"", b"not JSON")
        house.write("landing/app/t/00001b.jsonl", b"\n \n")  # it gives no batch, so those after it are numbered anew
        house.land(*first[8000:])
        house.run()
        house.land(*later)
    alone.run()

    workspace, orphans = cloud.workspace(), set()
    for step, table in zip(steps_of(workspace.project), (BRONZE, HISTORY, GOLD), strict=True):
        commits = len(cloud.iceberg(table).snapshots())
        killed = cluster.kill_after_a_write_to(table)
        assert not step.run(workspace, None).blocked
        assert sorted(worker.poll() or 0 for worker in cluster.workers) == [-signal.SIGKILL, 0]
        assert len(cloud.iceberg(table).snapshots()) == commits + 1
        orphans.add(killed.read_text())
        cluster.with_workers(2)

    expected = tables_of(alone)
    assert all(expected.values())
    assert tables_of(cloud) == expected
    assert gold_of(cloud) == gold_of(alone)
    assert len(cloud.iceberg(BRONZE).inspect.files()) > 6, "the large files were cut into spans"
    assert not orphans & {task.file.file_path for name in TABLES for task in cloud.iceberg(name).scan().plan_files()}
    assert not cloud.objects("lake/scratch/")


def test_workers_write_and_read_position_deletes_and_maintenance_folds_them_in(tmp_path, cloud, cluster):
    alone = orders(Lakehouse(tmp_path / "alone"))
    for house in (alone, orders(cloud, cluster.address)):
        for op, lsn, keys in (("c", 0, range(1, 6000)), ("u", 7000, range(1, 6000, 50)), ("d", 14000, range(2, 90))):
            house.land(*(order(op, lsn + key, key) for key in keys))
            house.run()
    assert len(cloud.iceberg(SILVER).inspect.delete_files()) == 4
    assert tables_of(cloud) == tables_of(alone)
    assert gold_of(cloud) == gold_of(alone)
    assert not maintain(cloud.workspace()).problems
    assert len(cloud.iceberg(SILVER).inspect.delete_files()) == 0
    assert tables_of(cloud) == tables_of(alone)


def test_the_rows_do_not_pass_through_the_driver(cloud, cluster, minio, small_tasks):
    with Relay(minio.port) as store, Relay(cluster.port) as scheduler:
        orders(cloud, f"tcp://{HOST}:{scheduler.port}").configure(s3={"endpoint": f"http://{HOST}:{store.port}"})
        landed = 0
        for op, start in (("c", 0), ("u", 20_000)):
            name = cloud.land(*(order(op, start + n, n, note_bytes=1000) for n in range(1, 8001)))
            landed += len(cloud.read(name))
            cloud.run()
    assert cloud.gold("select sum(orders) from test_mart.agg_daily") == [(8000,)]
    seen = b"".join(store.ours + scheduler.ours)
    print(f"landed {landed:,} bytes; the workers moved {sum(store.others):,}, and the driver {len(seen):,}")
    assert sum(store.others) > 4 * landed
    assert len(seen) < landed / 10
    # gold.duckdb is the driver's to write.
    asked = set(re.findall(rb"(?:GET|PUT) /[^/ ]+/([^ ?]+\.(?:parquet|jsonl))", seen))
    assert {path.split(b"/")[1] for path in asked} == {b"gold", b"ledger"}
    for private in (TOKEN_KEY, SECRET, PASSWORD.partition("#")[2], "@a.example"):
        assert private.encode() not in seen
        assert private not in cluster.log()


def test_workers_read_a_topic_and_compact_it_though_one_is_killed_in_each(cloud, cluster, monkeypatch):
    monkeypatch.setattr(topic_ingest, "STRETCH_OFFSETS", 100)
    with contextlib.closing(kafka_support.Cluster()) as brokers:
        brokers.create(partitions=2)
        cloud.source({"id": "long", "v": "long"}, topic="t")
        cloud.configure(cluster=cluster.address, kafka={"brokers": brokers.brokers})
        for partition in range(2):
            # With no position, so that arrival decides.
            changes = (change("u", None, {"id": partition, "v": n}, ts_ms=1) for n in range(250))
            brokers.send(*changes, partition=partition)
        for work in (cloud.run, lambda: maintain(cloud.workspace())):
            killed = cluster.kill_after_a_write_to(BRONZE)
            work()
            killed.unlink()
            cluster.with_workers(2)
            assert cloud.rows(BRONZE, "_kafka_partition", "_offset") == [(at, n) for at in range(2) for n in range(250)]
    assert cloud.rows(SILVER, "id", "v") == [(0, 249), (1, 249)]
    assert len(cloud.iceberg(BRONZE).inspect.files()) == 1


def test_a_person_is_erased_with_the_tables_built_again_on_workers(cloud, cluster, tmp_path):
    cloud.configure(cluster=cluster.address)
    cloud.write(".medallion.key", TOKEN_KEY)
    people.shop(cloud)
    assert people.files_with(cloud.downloaded(tmp_path / "before"))
    people.forget(cloud)
    assert people.files_with(cloud.downloaded(tmp_path / "after")) == []
    assert cloud.gold("select amount::int from test_mart.revenue order by day") == [(5,), (42,)]
    people.assert_verified(cloud)


def test_a_worker_with_another_token_key_writes_nothing(tmp_path, cluster):
    house = orders(Lakehouse(tmp_path), cluster.address)
    house.write(".medallion.key", "a key that no worker has")
    house.land(order("c", 1, 1))
    with pytest.raises(UsageError, match=r"a worker has the key .* set MEDALLION_TOKEN_KEY"):
        house.run()
    assert not house.iceberg(SILVER).snapshots()


def test_a_cluster_that_is_not_there_publishes_nothing(tmp_path):
    with closed_port() as port, impatient():
        house = orders(Lakehouse(tmp_path), f"tcp://{HOST}:{port}")
        house.land(order("c", 1, 1))
        with pytest.raises(UnreachableError, match=f"scheduler at tcp://{HOST}:{port} does not answer"):
            house.run()
    assert not house.iceberg(BRONZE).snapshots()
    (house.root / "medallion.yaml").unlink()
    house.run()
    assert house.gold(f"select total from {GOLD}") == [(1,)]


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (None, UnreachableError, "has had no worker for 2 s. Start one with `dask worker tcp://"),
        ("sys.modules['medallion_assets'] = None", UsageError, "lacks Medallion"),
        ("os.kill(SCHEDULER, signal.SIGSTOP)", UnreachableError, "does not answer"),
        ("os.kill(SCHEDULER, signal.SIGKILL)", UnreachableError, "does not answer"),
        ("os.kill(os.getpid(), signal.SIGKILL)", MedallionError, "most likely for want of memory"),
    ],
)
def test_a_cluster_that_cannot_do_the_work_says_why(tmp_path, monkeypatch, fault, error, message):
    """The fault strikes as a worker takes up its first task."""
    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "0")
    with DaskCluster(tmp_path) as broken:
        hook = f"def on_import(event, what):\n    if event == 'pickle.find_class' and 'medallion' in what[0]: {fault}\n"
        script = f"import os, signal, sys\nSCHEDULER = {broken.scheduler.pid}\n{hook}sys.addaudithook(on_import)\n"
        (tmp_path / "fault.py").write_text(script)
        broken.with_workers(int(fault is not None), preload="fault.py")
        house = orders(Lakehouse(tmp_path / "project"), broken.address)
        house.land(order("c", 1, 1))
        waiting = impatient() if error is UnreachableError else contextlib.nullcontext()
        with waiting, pytest.raises(error, match=message):
            house.run()
    assert not house.iceberg(BRONZE).snapshots()
    assert not list((house.root / "lake").glob("scratch/tasks/*"))
