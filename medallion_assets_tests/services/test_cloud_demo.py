"""The commerce demo on MinIO and PostgreSQL, by the commands that a user types."""

import json

import pytest

from medallion_assets.cli.demo_project import DemoProject
from medallion_assets_tests.services.cloud import CloudLakehouse
from medallion_assets_tests.services.servers import PASSWORD, SECRET
from medallion_assets_tests.support import Lakehouse, invoke

pytestmark = pytest.mark.services


@pytest.fixture(scope="module")
def demos(tmp_path_factory, minio, postgres):
    embedded = Lakehouse(tmp_path_factory.mktemp("embedded"))
    DemoProject("commerce", embedded.root).land()
    embedded.write(".medallion.key", "one key, so that the tokens are the same")
    cloud = CloudLakehouse(tmp_path_factory.mktemp("cloud"), minio, postgres)
    cloud.take_over(embedded)
    cloud.configure(dagster_storage=cloud.uri())
    embedded.run()
    return embedded, cloud, cloud.cli("run")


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
    assert not (cloud.root / ".dagster/history").exists()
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
