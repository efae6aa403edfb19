import datetime as dt

import dagster as dg
import pytest
import yaml

from medallion_assets import lakehouse_definitions
from medallion_assets.contract.odcs import write_odcs
from medallion_assets.layers.gold.held_days import pending_restatements
from medallion_assets.layers.steps import steps_of
from medallion_assets.operations.backfill import checked_span
from medallion_assets.operations.replay.bounds import Bounds
from medallion_assets.operations.replay.promote import approve_replay
from medallion_assets.operations.replay.start import start_replay
from medallion_assets.operations.step_groups import groups_in_use, step_groups
from medallion_assets.operations.watermarks import overdue
from medallion_assets.orchestration.calendars import calendar_of
from medallion_assets_tests.orchestration.test_metrics import scrape
from medallion_assets_tests.regions.rides import RIDES_SQL, WATERMARKS, certify, days, event, files, open_rides, totals
from medallion_assets_tests.shop import ORDERS, order
from medallion_assets_tests.support import invoke
from medallion_resources.errors import UsageError


@pytest.fixture
def rides(house):
    """Bengaluru's first of March is complete, with its hour of grace. Porto's lacks a minute."""
    open_rides(house, **WATERMARKS)
    house.land(
        event(1, 1, "bengaluru", "2026-03-01T10:00:00+05:30"),
        event(2, 2, "bengaluru", "2026-03-02T01:00:00+05:30"),
        event(3, 3, "porto", "2026-03-01T10:00:00Z"),
        event(4, 4, "porto", "2026-03-02T00:59:00Z"),
    )
    return house


def late_regions(house, now):
    workspace = house.workspace()
    found = overdue(workspace, workspace.project.products[0], dt.datetime.fromisoformat(now))
    return {region: str(day) for region, day in found.items()}


def test_a_region_is_certified_by_its_own_watermark_and_a_late_one_misses_its_deadline(rides):
    rides.land(event(5, 5, "porto", "2091-01-01T00:00:00Z"))
    rides.run()
    assert certify(rides) == days("2026-03-01|bengaluru", "2026-02-28|porto")
    assert late_regions(rides, "2026-03-02T05:59Z") == {}
    assert late_regions(rides, "2026-03-02T06:00Z") == {"porto": "2026-03-01"}
    scraped = scrape(rides, dt.datetime.fromisoformat("2026-03-02T06:00Z"))
    assert scraped.by("region", "publish_overdue", product="marts") == {"bengaluru": 0, "new_york": 0, "porto": 1}

    rides.land(event(6, 1, "bengaluru", "2026-03-01T11:00:00+05:30"), event(7, 3, "porto", "2026-03-01T11:00:00Z"))
    rides.run()
    assert pending_restatements(rides.workspace()) == {"test_mart.totals": [*days("2026-03-01|bengaluru")]}
    assert (totals(rides)["2026-03-01|bengaluru"], totals(rides)["2026-03-01|porto"]) == ((1, 1), (1, 2))


def test_a_day_is_not_certified_before_gold_has_what_completed_it(rides):
    rides.run()
    certify(rides)
    rides.land(event(5, 3, "porto", "2026-03-01T23:00:00Z"), event(6, 6, "porto", "2026-03-02T01:00:00Z"))
    workspace = rides.workspace()
    for step in steps_of(workspace.project)[:2]:
        step.run(workspace)
    assert certify(rides) == set()
    rides.run()
    assert certify(rides) == days("2026-03-01|porto")


def test_a_replay_of_one_region_lists_its_keys_and_offsets_and_leaves_the_others_files(rides):
    rides.run()
    certify(rides)
    before = files(rides, "test_mart.totals") | files(rides, "test_enriched.rides")
    rides.write("models/rides.sql", RIDES_SQL.replace("sum(km)", "10 * sum(km)"))
    first = dt.date(2026, 3, 1)
    dossier = start_replay(rides.workspace(), "rides", Bounds(first=first, last=first, region="bengaluru"))
    assert (dossier.manifest.keys, [each.runs for each in dossier.manifest.origins if each.topic]) == (
        ["ride=1"],
        [[(1, 1)]],
    )
    shown = dossier.evidence.tables[-1].totals
    assert shown == {"(rows) (bengaluru)": ("2", "2"), "rides (bengaluru)": ("2", "2"), "km (bengaluru)": ("2", "11")}
    approve_replay(rides.workspace(), dossier.replay.id, "ops")
    assert totals(rides)["2026-03-01|bengaluru"] == (1, 10)
    replaced = before - files(rides, "test_mart.totals") - files(rides, "test_enriched.rides")
    assert [path.split("/")[-3:-1] for path in replaced] == [["region=bengaluru", "day=2026-03-01"]] * 2


def test_dagster_has_region_partitions_and_its_sensors_launch_the_named_jobs(rides):
    open_rides(
        rides, {"job": "intake"}, {"job": "hourly", "schedule": {"cron": "@hourly"}}, job="publish", **WATERMARKS
    )
    rides.write("medallion.yaml", {"first_day": "2026-02-01"})
    rides.source(ORDERS, "orders", partition="day")
    rides.land(order(1, 1, 1, 5), table="orders")
    definitions, instance = lakehouse_definitions(rides.root), dg.DagsterInstance.ephemeral()

    def tick(sensor):
        context = dg.build_sensor_context(instance, definitions=definitions)
        return definitions.resolve_sensor_def(sensor).evaluate_tick(context)

    def launch(request):
        job = definitions.resolve_job_def(request.job_name)
        selection = request.asset_selection
        job.execute_in_process(None, instance, request.partition_key, asset_selection=selection, tags=job.run_tags)

    assert definitions.resolve_schedule_def("scheduled__test_enriched__rides").job_name == "hourly"
    requests = {request.job_name: request for request in tick("new_input").run_requests}
    assert {"medallion_run", "intake"} <= requests.keys()
    launch(requests["intake"])
    (publish,) = tick("complete_days").run_requests
    assert (publish.job_name, publish.partition_key) == ("publish", "2026-03-01|bengaluru")
    launch(publish)
    assert tick("complete_days").run_requests == []
    key = dg.AssetKey(["test_mart", "totals"])
    events = [record.asset_materialization for record in instance.fetch_materializations(key, limit=1000).records]
    with_rows = {event.partition for event in events if event.metadata["dagster/partition_row_count"].value}
    assert with_rows == totals(rides).keys()
    on_time = instance.event_log_storage.get_latest_asset_check_execution_by_key(
        [check := dg.AssetCheckKey(key, "published_on_time")]
    )[check].evaluation
    assert not on_time.passed
    assert "bengaluru 2026-03-02, porto 2026-03-01" in on_time.description


def test_the_command_line_runs_and_backfills_regions_beside_plain_days(rides):
    rides.write("medallion.yaml", {"first_day": "2026-02-01"})
    rides.source(ORDERS, "orders", partition="day")
    rides.land(order(1, 1, 1, 5), table="orders")
    assert "certified through 2026-02-28 in porto, 2026-03-01 in bengaluru" in invoke(rides, "certify")
    assert rides.rows("test_clean.orders", "id") == [(1,)]
    span = ["--from", "2026-03-01", "--to", "2026-03-02"]
    assert "porto 2026-03-01 to 2026-03-02" in invoke(
        rides, "backfill", "t", "--downstream", "--region", "porto", *span
    )
    assert "The regions are" in invoke(rides, "backfill", "t", "--region", "oslo", *span, status=2)
    assert "published_on_time" in invoke(rides, "status")


def test_a_day_can_be_backfilled_once_it_has_begun_in_the_east(rides):
    asked = (rides.workspace().project, ["test_clean.t"], "2026-03-02", "2026-03-02")
    assert checked_span(*asked, dt.datetime.fromisoformat("2026-03-01T18:30Z")).last == dt.date(2026, 3, 2)
    with pytest.raises(UsageError, match="has not begun"):
        checked_span(*asked, dt.datetime.fromisoformat("2026-03-01T18:29Z"))


def test_the_export_says_that_tables_are_partitioned_by_region_and_day(rides):
    for path in write_odcs(rides.workspace().project, rides.root / "odcs"):
        columns = yaml.safe_load(path.read_text())["schema"][0]["properties"]
        places = {each["name"]: each["partitionKeyPosition"] for each in columns if each.get("partitioned")}
        assert places == {"region": 1, "day": 2}


def test_a_run_leaves_a_lakehouse_unbuilt_until_it_has_input(house):
    def in_use():
        workspace = house.workspace()
        groups = groups_in_use(workspace, step_groups(workspace.project, steps_of(workspace.project)))
        return [calendar_of(workspace.project, group).name("run") for group in groups]

    open_rides(house, **WATERMARKS).source(ORDERS, "orders", partition="day")
    assert in_use() == ["run", "run_regions"]
    house.land(order(1, 1, 1, 5), table="orders")
    assert in_use() == ["run"]
    house.land(event(1, 1, "porto", "2026-03-01T10:00:00Z"))
    assert in_use() == ["run", "run_regions"]
