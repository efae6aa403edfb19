"""Runs and backfills through Dagster, in this process."""

import http.server
import json
import threading

import dagster as dg
import pytest
from dagster import AssetPartitionStatus
from dagster._core.definitions.data_version import CachingStaleStatusResolver
from dagster._core.loader import LoadingContextForTest
from typer.testing import CliRunner

from medallion_assets.cli import app
from medallion_assets.cli.dagster_record import updating_dagster
from medallion_assets.orchestration.calendars import calendars
from medallion_assets.orchestration.dagster_internals import trust_partitions
from medallion_assets.orchestration.jobs import console
from medallion_assets_tests.orchestration import shop
from medallion_assets_tests.orchestration.shop import DAILY, NOTES, ORDERS, check_history, key, note, order, totals
from medallion_assets_tests.support import built_once, change
from medallion_resources import webhook
from medallion_resources.errors import MedallionError, UsageError

FAILED = AssetPartitionStatus.FAILED


def medallion(house, *arguments, status=0):
    done = CliRunner().invoke(app, [*arguments, "--project", str(house.root)], catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done.output


def days(first, last):
    return ["--from", f"2026-03-{first:02}", "--to", f"2026-03-{last:02}"]


@pytest.fixture
@built_once
def loaded(house):
    shop.orders(house, checks=shop.SMALL_AMOUNTS)
    shop.notes(house)
    shop.daily(house)
    house.land(order(1, 1, 10), order(2, 2, 20), order(3, 3, 30))
    house.run()
    return house


@pytest.fixture
def receiver():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            server.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(server.answers.pop(0) if server.answers else 204)
            self.end_headers()

        def log_message(self, *_):
            return

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies, server.answers, server.url = [], [], f"http://127.0.0.1:{server.server_port}/secret-token"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_failed_blocking_check_stops_what_lies_below_and_nothing_else(loaded, receiver):
    loaded.write("medallion.yaml", {"automation": {"webhook": receiver.url}})
    loaded.land(order(41, 2, 5000), order(42, 3, 1))
    loaded.land(note(1), table="notes")

    output = medallion(loaded, "run", status=1)

    assert "id=41" in output
    assert DAILY in output.partition("Not run")[2]
    assert totals(loaded) == {1: 10, 2: 20, 3: 30}
    assert loaded.rows(NOTES, "id") == [(1,)]
    with shop.instance_of(loaded) as instance:
        by_day = {found.partition: found for found in check_history(instance, ORDERS, "small_amounts")}
        assert not by_day["2026-03-02"].passed
        assert by_day["2026-03-02"].metadata["offending_keys"].value == "id=41"
        assert by_day["2026-03-03"].passed
        assert shop.days_with(instance, ORDERS, FAILED, loaded) == {"2026-03-02"}
        assert not shop.days_with(instance, DAILY, FAILED, loaded)
    (alert,) = receiver.bodies
    assert (alert["event"], alert["checks"]) == (
        "check_failed",
        [{"table": ORDERS, "check": "small_amounts", "rows": 1}],
    )
    assert "small_amounts" in alert["text"]
    assert "id=41" not in json.dumps(alert)
    status = {each["table"]: each for each in json.loads(medallion(loaded, "status", "--format", "json"))}[ORDERS]
    assert (status["rows"], status["pending"], status["failing_checks"][0]["keys"]) == (3, 2, ["id=41"])


def test_a_run_reports_each_day_that_it_changed_and_fails_for_a_refused_file(loaded):
    medallion(loaded, "run")
    loaded.land(order(4, 2, 1), order(5, 2, "many"), change("c", 6, {"id": 6, "day": "2999-01-01", "amount": 1}))
    loaded.write("landing/app/t/broken.jsonl.gz", b"\x1f\x8b\x08 not gzip at all")

    output = medallion(loaded, "run", status=1)

    assert "broken.jsonl.gz" in output
    assert f"medallion quarantine {ORDERS}" in output
    assert totals(loaded)[2] == 21
    with shop.instance_of(loaded) as instance:
        run = instance.get_runs()[0]
        own = run.tags["dagster/partition"]
        records = instance.fetch_materializations(key(ORDERS), limit=10).records
        records = [record for record in records if record.run_id == run.run_id]
        shown = {record.partition_key: record.asset_materialization.metadata for record in records}
        assert {day: each["dagster/partition_row_count"].value for day, each in shown.items()} == {
            "2026-03-02": 2,
            own: 0,
        }
        assert shown[own]["iceberg_snapshot_id"].value == str(loaded.iceberg(ORDERS).current_snapshot().snapshot_id)
        assert shown[own]["rows_outside_partitions"].value == 1
        results = check_history(instance, DAILY, "unique_key")
        checked = {found.partition for found in results if found.target_materialization_data.run_id == run.run_id}
        assert checked == {"2026-03-02", own}
        assert len(check_history(instance, DAILY, "freshness")) == 2


def test_a_backfill_is_one_run_with_a_result_for_each_day_and_changes_nothing_that_is_right(loaded):
    medallion(loaded, "run")
    before = loaded.snapshots()
    assert "came out the same" in medallion(loaded, "backfill", "t", *days(1, 3), "--downstream")
    assert loaded.snapshots() == before
    with shop.instance_of(loaded) as instance:
        expected = {"2026-03-01", "2026-03-02", "2026-03-03"}
        backfill, _ = instance.get_runs()
        assert shop.days_built_by(instance, DAILY, backfill) == expected
        assert {found.partition for found in check_history(instance, DAILY, "schema")[:4]} >= expected
        assert not shop.days_built_by(instance, NOTES, backfill)


def test_only_the_failed_days_are_retried(loaded):
    shop.daily(loaded, total="sum(case when amount = 20 then error('no') else amount end)")
    medallion(loaded, "backfill", DAILY, *days(2, 3), status=1)
    shop.daily(loaded)
    assert "2026-03-02 to 2026-03-03" in medallion(loaded, "backfill", DAILY, *days(1, 9), "--only-failed")
    assert "No day" in medallion(loaded, "backfill", DAILY, *days(1, 9), "--only-failed")
    with shop.instance_of(loaded) as instance:
        assert shop.days_built_by(instance, DAILY, instance.get_runs()[0]) == {"2026-03-02", "2026-03-03"}


def test_the_daily_publish_certifies_and_a_backfill_then_holds_its_change(loaded):
    definitions = shop.definitions_of(loaded)
    with shop.instance_of(loaded) as instance:
        schedule = definitions.resolve_schedule_def("daily_publish")
        request = shop.scheduled(definitions, instance, schedule.name)
        assert schedule.cron_schedule == "5 6 * * *"
        assert shop.launch(definitions, instance, request, schedule.job_name).success
    shop.daily(loaded, total="2 * sum(amount)")

    output = medallion(loaded, "backfill", DAILY, *days(2, 2))

    assert "pending restatement of 1 certified day: 2026-03-02" in output
    assert totals(loaded) == {1: 10, 2: 20, 3: 30}
    assert "pending restatement" in medallion(loaded, "status")
    told = shown(loaded)["pending_restatement"]
    assert told.endswith(f"2026-03-01 to 2026-03-03. To review them: medallion replay start {DAILY} --pending")


def shown(house, table=DAILY):
    with shop.instance_of(house) as instance:
        metadata = instance.get_latest_materialization_event(key(table)).asset_materialization.metadata
    return {name: value.value for name, value in metadata.items()}


def test_a_day_is_in_sync_and_names_its_release_when_a_later_run_found_nothing_to_change(loaded):
    medallion(loaded, "run")
    assert shown(loaded)["release"] == "marts-1"
    with shop.instance_of(loaded) as instance:
        instance.report_runless_asset_event(dg.AssetMaterialization(key(ORDERS), partition="2026-03-02"))
        graph = shop.definitions_of(loaded).resolve_asset_graph()

        def status():
            resolver = CachingStaleStatusResolver(instance, graph, LoadingContextForTest(instance))
            return resolver.get_status(key(DAILY), "2026-03-02").name

        assert status() == "STALE"
        with trust_partitions():
            assert status() == "FRESH"


def test_a_command_that_fails_after_a_change_still_tells_dagster(loaded):
    @updating_dagster
    def command(project):
        loaded.run()
        raise MedallionError("too late")

    (loaded.root / ".dagster").mkdir()
    with pytest.raises(MedallionError, match="too late"):
        command(project=loaded.root)

    assert shown(loaded)["dagster/row_count"] == 3


def test_a_model_s_error_fails_its_own_table_and_no_other_of_its_product(house):
    shop.orders(house)
    sums = {"sound": "amount", "broken": "if(amount = 7, error('no'), amount)"}
    select = "select day, sum({})::bigint as total from test_clean.t group by day"
    house.product({name: {"sql": select.format(of), "key": ["day"], "partition": "day"} for name, of in sums.items()})
    house.land(order(1, 1, 7))

    medallion(house, "run", status=1)

    [calendar] = calendars(house.workspace().project)
    today = calendar.key()
    with shop.instance_of(house) as instance:
        for name in sums:
            statuses = instance.get_status_by_partition(key(f"test_mart.{name}"), [today], calendar.partitions) or {}
            assert (statuses.get(today) is FAILED) == (name == "broken")


@pytest.mark.parametrize(("options", "name"), [({"job": "morning"}, "morning"), ({}, "medallion_publish_marts")])
def test_a_scheduled_product_s_job_certifies_when_it_is_launched_by_hand(loaded, options, name):
    shop.daily(loaded, schedule={"cron": "0 7 * * *"}, **options)
    job = shop.definitions_of(loaded).resolve_job_def(name)._copy(run_tags={})

    with shop.instance_of(loaded) as instance:
        assert job.execute_in_process(console("CRITICAL"), instance).success

    assert ("certification",) in loaded.rows("medallion.ledger", "kind")


def test_a_backfill_of_no_day_fails_no_check(loaded):
    job = shop.definitions_of(loaded).resolve_job_def("medallion_backfill")
    with shop.instance_of(loaded) as instance:
        assert not job.execute_in_process(console("CRITICAL"), instance, raise_on_error=False).success
        check = dg.AssetCheckKey(key(ORDERS), "small_amounts")
        assert instance.get_latest_asset_check_evaluation_record(check).status.name == "SUCCEEDED"


@pytest.mark.parametrize(
    ("table", "first", "last", "complaint"),
    [
        ("nothing", "2026-03-01", "2026-03-01", "no table"),
        ("t", "yesterday", "2026-03-01", "YYYY-MM-DD"),
        ("t", "2026-03-02", "2026-03-01", "Swap"),
        ("t", "2026-03-01", "9999-12-31", "has not begun"),
        ("t", "1999-03-01", "2026-03-01", "first_day"),
    ],
)
def test_a_wrong_backfill_is_refused_before_anything_is_written(house, table, first, last, complaint):
    shop.orders(house)
    with pytest.raises(UsageError, match=complaint):
        medallion(house, "backfill", table, "--from", first, "--to", last)
    assert [path.name for path in house.root.iterdir()] == ["contracts"]


def test_the_webhook_is_retried_and_its_url_stays_out_of_errors(receiver):
    receiver.answers = [503, 200, 404]
    webhook.post(receiver.url, {"text": "x"}, pauses=(0, 0))
    with pytest.raises(MedallionError, match="404") as refusal:
        webhook.post(receiver.url, {"text": "x"}, pauses=(0, 0))
    assert len(receiver.bodies) == 3
    assert "secret-token" not in str(refusal.value)


def test_complete_days_can_be_certified_with_no_daemon(loaded):
    assert "marts is certified through 2026-03-03" in medallion(loaded, "certify")


def test_a_days_failed_check_passes_again_once_its_cause_is_gone(loaded):
    loaded.land(order(41, 2, 5000))
    medallion(loaded, "run", status=1)
    loaded.land(order(41, 3, 5, lsn=99), order(41, 3, 5, lsn=99))
    assert "2 applied, 1 duplicate, 1 day changed" in medallion(loaded, "run")
    with shop.instance_of(loaded) as instance:
        history = check_history(instance, ORDERS, "small_amounts")
    assert [found.passed for found in history if found.partition == "2026-03-02"] == [True, False]


@pytest.mark.parametrize("table", [ORDERS, DAILY])
def test_a_blocked_range_fails_only_the_day_at_fault_and_the_day_whose_change_waits(loaded, table):
    contract = loaded.root / "contracts/data-products/marts.yaml"
    contract.write_text(contract.read_text().replace("total: long", "total: {type: long, max: 100}"))
    loaded.run()
    loaded.land(order(41, 2, 5000 if table == ORDERS else 500), order(42, 3, 1))
    loaded.run(may_block=True)

    medallion(loaded, "backfill", table, *days(1, 4), status=1)

    with shop.instance_of(loaded) as instance:
        assert shop.days_built_by(instance, table, instance.get_runs()[0]) == {"2026-03-01", "2026-03-04"}
        assert shop.days_with(instance, table, FAILED, loaded) == {"2026-03-02", "2026-03-03"}
    loaded.land(order(41, 2, 5, lsn=99))
    loaded.run()
    assert ", 2026-03-02 to 2026-03-03:" in medallion(loaded, "backfill", table, *days(1, 4), "--only-failed")
    assert totals(loaded) == {1: 10, 2: 25, 3: 31}
