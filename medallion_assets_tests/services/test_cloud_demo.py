"""The commerce demo on MinIO, PostgreSQL and Dask, by the commands that a user types."""

import json
import os
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest
from botocore.exceptions import ClientError
from minio import MinioAdmin
from minio.credentials import StaticProvider

from medallion_assets.cli.demo_project import DemoProject
from medallion_assets_tests.services.cloud import CloudLakehouse
from medallion_assets_tests.services.cluster import TOKEN_KEY, DaskCluster
from medallion_assets_tests.services.programs import program
from medallion_assets_tests.services.servers import HOST, KEY, PASSWORD, SECRET
from medallion_assets_tests.support import CHECKOUT, Lakehouse, invoke

pytestmark = pytest.mark.services
ANALYST = "analyst", "the-analysts-secret"


@pytest.fixture(scope="module")
def demos(tmp_path_factory, minio, postgres):
    embedded = Lakehouse(tmp_path_factory.mktemp("embedded"))
    DemoProject("commerce", embedded.root).land()
    embedded.write(".medallion.key", TOKEN_KEY)
    cloud = CloudLakehouse(tmp_path_factory.mktemp("cloud"), minio, postgres)
    cloud.take_over(embedded)
    with DaskCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        embedded.run()
        cloud.configure(cluster=cluster.with_workers(2).address, dagster_storage=cloud.uri())
        ran = cloud.cli("run")
        assert all(cluster.tasks_run())
    cloud.configure(cluster=None)
    return embedded, cloud, ran


@pytest.fixture(scope="module")
def analyst(demos):
    """The environment of a user who has the policy that the docs give."""
    _, cloud, _ = demos
    (policy,) = re.findall(r"```json\n(.*?)```", (CHECKOUT / "docs/deploy.md").read_text(), re.DOTALL)
    admin = MinioAdmin(endpoint=f"{HOST}:{cloud.store.port}", credentials=StaticProvider(KEY, SECRET), secure=False)
    admin.user_add(*ANALYST)
    admin.policy_add("gold", policy=json.loads(policy.replace("acme-data", cloud.bucket)))
    admin.policy_set("gold", user=ANALYST[0])
    return os.environ | {"AWS_ACCESS_KEY_ID": ANALYST[0], "AWS_SECRET_ACCESS_KEY": ANALYST[1], "CATALOG_PASSWORD": ""}


def gold_of(house):
    tables = [".".join(name) for name in house.gold("select schema_name, table_name from duckdb_tables()")]
    return {name: house.gold(f"select * exclude (updated_at) from {name} order by all") for name in tables}


def test_gold_is_identical_to_the_embedded_defaults(demos):
    embedded, cloud, _ = demos
    expected = gold_of(embedded)
    assert len(expected) >= 5
    assert all(expected.values())
    assert gold_of(cloud) == expected
    assert cloud.rows("commerce_mart.fact_orders", "order_id") == embedded.rows("commerce_mart.fact_orders", "order_id")
    local = {path.name for path in (cloud.root / "lake").rglob("*") if path.is_file() and path.suffix != ".lock"}
    assert local == {"gold.duckdb", ".gold.duckdb.mirrors"}


def test_dagster_keeps_its_runs_in_postgresql_and_no_secret_anywhere(demos):
    _, cloud, ran = demos
    ask = cloud.database.ask
    assert ask("select status from runs limit 1", cloud.database_name) == [("SUCCESS",)]
    assert not any((cloud.root / ".dagster").rglob("*.db"))
    tables = ask("select tablename from pg_tables where schemaname = 'public'", cloud.database_name)
    rows = [row for (table,) in tables for row in ask(f"select * from {table}", cloud.database_name)]
    kept = [path.read_bytes() for path in cloud.root.rglob("*") if path.is_file()]
    kept += [cloud.read(key) for key in cloud.objects("lake/") if key.endswith(".json")]
    everything = f"{ran.stdout} {ran.stderr} {rows} {kept}"
    assert "agg_daily_revenue" in everything
    assert SECRET not in everything
    assert PASSWORD.partition("#")[2] not in everything


def test_another_machine_verifies_traces_and_queries_the_same_lake(demos, tmp_path):
    embedded, cloud, _ = demos
    other = cloud.on_another_machine(tmp_path / "other")
    assert "not verified" not in invoke(other, "verify")
    assert "shop/orders/generated-" in invoke(other, "trace", "commerce_mart.fact_orders", "order_id=1001")
    assert "commerce_clean.orders" in invoke(other, "status")
    for options in (
        ["select count(*) as n from commerce_mart.fact_orders"],
        ["select count(*) as n, sum(total_amount) from commerce_clean.orders", "--all-layers"],
        ["select count(*) as n from commerce_clean.orders", "--as-of", "2100-01-01"],
    ):
        answers = [json.loads(invoke(house, "sql", *options, "--format", "json")) for house in (embedded, other)]
        assert answers[0] == answers[1]
        assert answers[0][0]["n"] > 100
    before = cloud.objects("lake/")
    other.run()
    assert {key.split("/")[1] for key, tag in cloud.objects("lake/").items() if before.get(key) != tag} <= {"state"}


def test_the_analysts_policy_reads_gold_and_nothing_else(demos, analyst, tmp_path):
    _, cloud, _ = demos
    client, everything = cloud.store.client(*ANALYST), cloud.objects()

    def may(call, **arguments):
        try:
            return bool(call(Bucket=cloud.bucket, **arguments))
        except ClientError as error:
            return error.response["ResponseMetadata"]["HTTPStatusCode"] != 403

    readable = {key for key in everything if may(client.head_object, Key=key)}
    assert readable == {*cloud.objects("lake/gold/"), "lake/gold.duckdb", "lake/format.json"}
    assert {key.split("/")[1] for key in everything.keys() - readable} >= {"bronze", "silver", "enriched", "ledger"}
    assert [may(client.list_objects_v2, Prefix=each) for each in ("lake/gold/", "lake/", "")] == [True, False, False]
    assert not may(client.put_object, Key="lake/gold/x", Body=b"")
    assert not may(client.delete_object, Key="lake/gold.duckdb")

    laptop, query = cloud.on_another_machine(tmp_path / "laptop"), "select count(*) from commerce_mart.fact_orders"
    assert laptop.cli("sql", query, "--format", "csv", env=analyst).stdout.split()[1] == str(cloud.gold(query)[0][0])


def test_clickhouse_reads_from_the_iceberg_tables_what_gold_holds(demos, analyst, tmp_path):
    _, cloud, _ = demos
    expected, queries = gold_of(cloud), []
    for name in expected:
        table = cloud.iceberg(name)
        url = table.location().replace("s3:/", cloud.store.url)
        metadata = table.metadata_location.removeprefix(f"{table.location()}/")
        source = (
            f"icebergS3('{url}', '{ANALYST[0]}', '{ANALYST[1]}', settings iceberg_metadata_file_path = '{metadata}')"
        )
        queries.append(f"insert into function file('{tmp_path / name}', Parquet) select * from {source}")
    script = "import chdb, sys\nfor query in sys.argv[1:]: chdb.query(query)"
    # chdb shares dbt's environment.
    python = Path(program("dbt")).resolve().with_name("python")
    subprocess.run([python, "-c", script, *queries], cwd=tmp_path, env=analyst, check=True, timeout=300)
    for name, rows in expected.items():
        read = pq.read_table(tmp_path / name).drop_columns("updated_at")
        assert duckdb.from_arrow(read).order("all").fetchall() == rows


def test_dbt_builds_a_model_on_gold(demos, analyst, tmp_path):
    _, cloud, _ = demos
    project = shutil.copytree(Path(__file__).with_name("dbt"), tmp_path / "dbt")
    cloud.store.client(*ANALYST).download_file(cloud.bucket, "lake/gold.duckdb", gold := tmp_path / "gold.duckdb")
    environment = analyst | {"GOLD_DUCKDB": str(gold), "DO_NOT_TRACK": "1"}
    done = subprocess.run([program("dbt"), "build"], cwd=project, env=environment, capture_output=True, timeout=300)
    assert done.returncode == 0, done.stdout.decode()
    with duckdb.connect(project / "reports.duckdb", read_only=True) as reports:
        built = dict(reports.sql("from orders_by_status").fetchall())
    assert built == Counter(status for (status,) in cloud.rows("commerce_mart.fact_orders", "status"))
    assert len(built) > 1
