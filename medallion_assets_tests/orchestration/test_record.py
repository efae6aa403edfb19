"""Dagster's partitions, counts and checks agree with the lake."""

import datetime as dt
import os

import dagster as dg
import polars as pl
import pytest
import sqlalchemy

from medallion_assets.lake.audit_log import Finding
from medallion_assets.orchestration.dagster_internals import AssetLog, Origin
from medallion_assets.orchestration.verdicts import verdict_of
from medallion_assets.runtime.audit import key_texts
from medallion_assets_tests.orchestration import shop
from medallion_assets_tests.orchestration.story import Story
from medallion_assets_tests.support import change


@pytest.mark.slow
@pytest.mark.parametrize("seed", os.environ.get("STORY_SEEDS", "1").split())
def test_dagster_agrees_with_the_lake_after_every_operation_in_any_order(house, seed):
    Story(house, seed).tell()


def test_thousands_of_partitions_take_a_few_statements_and_read_back_as_dagster_s_own_events():
    days = [str(dt.date(2010, 1, 1) + dt.timedelta(number)) for number in range(2000)]
    key, statements = dg.AssetKey("big"), []

    def count(_connection, _cursor, statement, *_):
        statements.append(statement)

    with dg.DagsterInstance.ephemeral() as instance:
        log = AssetLog(instance, key, Origin())
        sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", count)
        try:
            log.materialize({day: (rows, f"v{rows}") for rows, day in enumerate(days)}, {"a": 1}, {"b": 2}, Origin())
            log.add_results(dg.AssetCheckEvaluation(key, "sound", passed=True), days)
            log.flush()
        finally:
            sqlalchemy.event.remove(sqlalchemy.Engine, "before_cursor_execute", count)

        assert len(statements) < 30
        assert instance.get_materialized_partitions(key) == set(days)
        [record] = instance.fetch_materializations(dg.AssetRecordsFilter(key, asset_partitions=[days[7]]), 5).records
        metadata = {"a": 1, "dagster/partition_row_count": 7}
        expected = dg.AssetMaterialization(key, None, metadata, days[7], {"dagster/data_version": "v7"})
        assert record.asset_materialization == expected
        results = instance.event_log_storage.get_asset_check_partition_info([dg.AssetCheckKey(key, "sound")])
        assert {result.partition_key for result in results if result.is_current} == set(days)


def test_a_failed_check_says_what_is_wrong_where_and_what_to_do_and_a_key_stays_text(house):
    shop.orders(house)
    spec = house.workspace().project.tables[shop.ORDERS]
    found = Finding(check="small", blocking=True, message="too much", rows=1, keys=["id=![x](http://a/b)"])

    assert verdict_of(spec, [found]).description == (
        r"Blocked: too much. Found in 1 row: id=!\[x\](http\://a/b). The table keeps its last good rows. Have the "
        "records corrected at their source. To apply a fixed contract, use `medallion replay start test_clean.t`."
    )


@pytest.mark.parametrize("key", [{"type": "long", "subject": "customer"}, {"type": "string", "pii": "token"}])
def test_a_key_that_names_a_person_stays_out_of_dagster(house, key):
    house.source({"id": key})
    found = Finding(check="small", blocking=False, message="too much", rows=1, keys=["id=4711"])

    verdict = verdict_of(house.workspace().project.tables[shop.ORDERS], [found])

    assert "4711" not in repr(verdict)
    assert "Found in 1 row. Their keys name people, so only `medallion status` has them." in verdict.description


@pytest.mark.parametrize(("note", "shown"), [({}, "day=2026-03-01, note=x"), ({"pii": "restricted"}, "day=2026-03-01")])
def test_a_check_that_gives_no_key_shows_its_groups_but_only_the_days_of_personal_data(house, note, shown):
    house.source({"id": "long", "day": "date", "note": {"type": "string", **note}}, partition="day")
    groups = pl.DataFrame({"day": [dt.date(2026, 3, 1)], "note": ["x"], "other": ["of another table"]})

    assert key_texts(house.workspace().project.tables[shop.ORDERS], groups) == [shown]


def test_a_check_shows_no_private_value_under_the_name_of_another_column(house):
    house.source({"id": "long", "name": {"type": "string", "pii": "restricted"}}, table="people")
    joined = "from t join test_clean.people as people using (id)"
    queries = {
        "same_name": f"select people.name, count(*) {joined} group by all",
        "as_key": f"select upper(people.name) as id {joined}",
        "untraced": "select columns('name') from test_clean.people",
        "own_name": f"select t.name {joined} where people.name is not null",
        "own_key": f"select * {joined}",
        "broken": f"select people.name::int {joined}",
    }
    checks = {name: {"sql": sql, "severity": "warn"} for name, sql in queries.items()}
    house.source({"id": "long", "name": "string"}, checks=checks)
    house.land(change("c", 1, {"id": 1, "name": "Ada Lovelace"}), table="people")
    house.land(change("c", 1, {"id": 1, "name": "Teapot"}))

    found = {finding.check: finding for finding in house.run().findings(shop.ORDERS)}

    assert found.keys() == queries.keys()
    assert {name: each.keys for name, each in found.items() if each.keys} == {
        "own_name": ["name=Teapot"],
        "own_key": ["id=1"],
    }
    spec = house.workspace().project.tables[shop.ORDERS]
    assert verdict_of(spec, [found["broken"]]).description.endswith("Fix the check's query, then run again.")


def test_an_unknown_field_that_is_named_by_an_email_address_does_not_show_it(house):
    house.source({"id": "long"})
    house.land(change("c", 1, {"id": 1, "ada@example.com": 1, "@type": "a"}))

    [finding] = house.run().findings(shop.ORDERS)

    assert finding.message == "the contract lacks '@type', '(private)', which only Bronze keeps"
