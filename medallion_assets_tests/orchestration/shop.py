"""A small project for the tests of automation: orders with a daily total, and notes that are unrelated."""

import contextlib
import datetime as dt

import dagster as dg

from medallion_assets.contract.project import load_project
from medallion_assets.orchestration.calendars import calendars
from medallion_assets.orchestration.instance import open_instance
from medallion_assets.orchestration.lakehouse import build_definitions
from medallion_assets.orchestration.resources import lakehouse_resources
from medallion_assets_tests.support import change

BRONZE, ORDERS, DAILY, NOTES = "raw_app.t", "test_clean.t", "test_mart.agg_daily", "test_clean.notes"
SMALL_AMOUNTS = {"small_amounts": {"sql": "select * from t where amount > 1000"}}


def orders(house, **options):
    house.source({"id": "long", "day": "date", "amount": "long"}, partition="day", **options)


def daily(house, total="sum(amount)", **options):
    table = {
        "sql": f"select day, {total}::bigint as total from t group by day",
        "inputs": {"t": {"table": ORDERS, "by": "partition"}},
        "key": ["day"],
        "partition": "day",
        "columns": {"day": "date", "total": "long"},
    }
    house.product({"agg_daily": table}, **options)


def notes(house, **options):
    house.source({"id": "long"}, table="notes", **options)


def order(number, day, amount, lsn=None):
    """On this day of March 2026."""
    return change("u" if lsn else "c", lsn or number, {"id": number, "day": f"2026-03-{day:02}", "amount": amount})


def note(number):
    return change("c", number, {"id": number})


def totals(house):
    return {day.day: total for day, total in house.gold(f"select day, total from {DAILY}")}


def later(**span):
    return dt.datetime.now(dt.UTC) + dt.timedelta(**span)


def key(table):
    return dg.AssetKey(table.split("."))


def instance_of(house):
    return open_instance(load_project(house.root).paths)


def definitions_of(house):
    return build_definitions(load_project(house.root))


def with_resources(house, define):
    """Some of the definitions, given the resources of the project as it is now."""
    project = load_project(house.root)
    return dg.Definitions.merge(define(project), dg.Definitions(resources=lakehouse_resources(project)))


@contextlib.contextmanager
def settings_name_another_lake(house):
    """Only a job that goes by its resources finds the tables."""
    house.write("medallion.yaml", {"warehouse": "another_lake"})
    yield
    (house.root / "medallion.yaml").unlink()
    assert not (house.root / "another_lake").exists()


def check_history(instance, table, check):
    """Newest first."""
    records = instance.event_log_storage.get_asset_check_execution_history(dg.AssetCheckKey(key(table), check), 1000)
    events = [record.event.dagster_event.event_specific_data for record in records]
    return [event for event in events if isinstance(event, dg.AssetCheckEvaluation)]


def days_with(instance, table, status, house):
    """Of the first days of March, by the statuses that the UI shows."""
    [calendar] = calendars(load_project(house.root))
    days = [f"2026-03-{day:02}" for day in range(1, 10)]
    found = instance.get_status_by_partition(key(table), days, calendar.partitions)
    return {day for day, each in found.items() if each is status}


def days_built_by(instance, table, run):
    records = instance.fetch_materializations(key(table), limit=1000).records
    return {record.partition_key for record in records if record.run_id == run.run_id}


def scheduled(definitions, instance, name, due=None):
    """The run that a schedule asks for. A context left open would upset Dagster's globals when it is collected."""
    with dg.build_schedule_context(instance, due, repository_def=definitions.get_repository_def()) as context:
        (request,) = definitions.resolve_schedule_def(name).evaluate_tick(context).run_requests
    return request


def launch(definitions, instance, request, job="medallion_run"):
    """Run what a sensor or schedule asked for, as the daemon would."""
    job = definitions.resolve_job_def(job)
    return job.execute_in_process(
        {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}},
        instance,
        request.partition_key,
        raise_on_error=False,
        asset_selection=request.asset_selection,
        tags={**job.run_tags, **request.tags},
    )
