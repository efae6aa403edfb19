"""Replay, maintenance, erasure, recovery and the daemon, on MinIO and PostgreSQL."""

import datetime as dt
from decimal import Decimal
from pathlib import Path

import dagster as dg
import pytest

from medallion_assets.operations.replay.promote import roll_back_replay
from medallion_assets.orchestration import run_history
from medallion_assets.orchestration.instance import open_instance
from medallion_assets_tests.operations.erase import support as people
from medallion_assets_tests.operations.erase import test_children as children
from medallion_assets_tests.operations.replay.support import WRONG, approve, ship_splitter, start
from medallion_assets_tests.orchestration.daemon import dev_server, eventually, process_tree
from medallion_assets_tests.services.servers import PASSWORD
from medallion_assets_tests.shop import DAILY, EQUALS_SILVER, FACT, certify, money, open_shop, order, revenue
from medallion_assets_tests.support import invoke

pytestmark = pytest.mark.services


def test_a_replay_is_started_on_one_machine_and_decided_on_another(cloud, tmp_path):
    cloud.product({"fact": FACT, "daily": DAILY | {"checks": {"equals_silver": EQUALS_SILVER}}})
    ship_splitter(cloud, 10)
    cloud.land(*(order(n, n, n, 10 * n) for n in range(1, 6)))
    cloud.run()
    certify(cloud, 3)
    ship_splitter(cloud, 1)
    dossier = start(cloud, first=2, last=3)
    assert revenue(cloud) == WRONG
    assert b"<h1>Replay of" in cloud.read(dossier.report.removeprefix(f"s3://{cloud.bucket}/"))

    other = cloud.on_another_machine(tmp_path / "other")
    assert f"s3://{cloud.bucket}/lake/replays/" in invoke(other, "replay", "show", dossier.replay.id)
    approve(other, dossier)
    assert revenue(cloud) == WRONG | money({2: 20, 3: 30})
    # This machine's copy of gold.duckdb is out of date by now.
    assert "1050" in invoke(cloud, "sql", "select sum(revenue)::int from test_mart.daily", "--format", "csv")
    people.assert_verified(cloud)
    roll_back_replay(cloud.workspace(), dossier.replay.id, "finance")
    assert revenue(cloud) == WRONG


def test_the_catalogue_and_an_export_are_local_files_on_any_machine(cloud, tmp_path):
    open_shop(cloud)
    cloud.land(order(1, 1, 1, 10), order(2, 2, 2, 10))
    cloud.run()
    other, before = cloud.on_another_machine(tmp_path / "other"), cloud.objects()
    invoke(other, "catalog")
    page = (other.root / "lake/catalog.html").read_text()
    assert "2026-03-02: 1 row, not certified" in page
    assert f"s3://{cloud.bucket}/landing/app/t/" in page
    assert PASSWORD not in page
    invoke(other, "sql", "select sum(revenue) as total from test_mart.daily", "--output", tmp_path / "total.csv")
    assert (tmp_path / "total.csv").read_text() == "total\n20.00\n"
    assert cloud.objects() == before


def test_maintenance_deletes_objects_and_a_lost_catalog_and_gold_database_come_back(cloud):
    open_shop(cloud)
    for number in range(1, 5):
        cloud.land(order(number, number, 1, 10))
        cloud.run()
    orphan = "lake/silver/test_clean/t/data/day=2026-03-01/00000000-0000-4000-8000-000000000000.parquet"
    cloud.s3.put_object(Bucket=cloud.bucket, Key=orphan, Body=b"of a run that crashed")
    landed = cloud.objects("landing/")
    invoke(cloud, "maintain", "--grace", "0")
    assert orphan not in cloud.objects()
    assert cloud.objects("landing/") == landed
    assert len(list(cloud.iceberg("raw_app.t").scan().plan_files())) == 1

    before = cloud.snapshots()
    cloud.database.ask("delete from iceberg_tables; delete from iceberg_namespace_properties", cloud.database_name)
    cloud.s3.delete_object(Bucket=cloud.bucket, Key="lake/gold.duckdb")
    assert "medallion recover" in invoke(cloud, "run", status=1)
    invoke(cloud, "recover")
    assert cloud.snapshots() == before
    assert revenue(cloud) == money({1: 40})
    cloud.land(order(5, 5, 1, 10))
    cloud.run()
    assert revenue(cloud) == money({1: 50})
    people.assert_verified(cloud)


def test_an_erased_person_is_in_no_object_and_no_local_file(cloud, tmp_path):
    people.shop(cloud)
    assert people.files_with(cloud.downloaded(tmp_path / "before"))
    receipt = people.forget(cloud)
    people.deliver(cloud)
    cloud.run()
    assert people.files_with(cloud.downloaded(tmp_path / "after")) == people.files_with(cloud) == []
    assert cloud.gold("select amount from test_mart.revenue order by day") == [(Decimal(5),), (Decimal(42),)]
    assert f"s3://{cloud.bucket}/landing/app/customers" in " ".join(receipt.unreachable)
    people.assert_verified(cloud)

    store = cloud.workspace().lake.store
    assert not store.may_keep_deleted()
    cloud.s3.put_bucket_versioning(Bucket=cloud.bucket, VersioningConfiguration={"Status": "Enabled"})
    assert store.may_keep_deleted()


def test_children_and_file_names_of_an_erased_person_are_in_no_object(cloud, tmp_path):
    children.meet_every_case(cloud)
    assert people.files_with(cloud.downloaded(tmp_path / "after"), children.HIS)
    assert people.files_with(cloud.downloaded(tmp_path / "after"), *children.TRACES) == []
    assert people.files_with(cloud, *children.TRACES) == []
    assert not [key for key in cloud.objects("lake/") if any(trace in key for trace in children.TRACES)]


def test_the_daemon_takes_in_a_new_object_and_its_history_is_bounded(cloud, monkeypatch):
    open_shop(cloud).configure(dagster_storage=cloud.uri())
    project = cloud.workspace().project
    with open_instance(project.paths) as instance:

        def successes():
            return instance.get_runs(dg.RunsFilter(job_name="medallion_run", statuses=[dg.DagsterRunStatus.SUCCESS]))

        with dev_server(cloud.root) as server:
            cloud.land(order(1, 1, 1, 10))
            eventually(lambda: "lake/gold.duckdb" in cloud.objects() and successes(), explain=server.output)
            commands = [Path(f"/proc/{pid}/cmdline").read_text() for pid in process_tree(server.pid)[:4]]
        assert revenue(cloud) == money({1: 10})
        shown = f"{commands} {server.output()} {instance.info_str()} {(cloud.root / '.dagster/dev.log').read_text()}"
        assert PASSWORD.partition("#")[2] not in shown
        assert "Traceback" not in shown

        for number in (2, 3):
            cloud.land(order(number, number, 1, 10))
            invoke(cloud, "run")
        # The first run stays, as it holds the latest word on the tables that have not changed since.
        superseded, later = successes()[1], dt.datetime.now(dt.UTC) + 2 * run_history.KEEP_FOR
        monkeypatch.setattr(run_history, "_FEWEST_RUNS", 1)
        assert run_history.prune_runs(instance, project, now=later)
        assert superseded.run_id not in [run.run_id for run in successes()]
