"""Types that Iceberg lacks, and microbatch models, through dbt's own compiler."""

import datetime as dt

import pytest

from medallion_assets.contract.project import load_project
from medallion_assets.layers.derived.planning import plan_of
from medallion_assets_tests.support import change, invoke

pytestmark = pytest.mark.services

BY_DAY = """{{ config(
    materialized='incremental', incremental_strategy='microbatch',
    event_time='began', begin='2026-03-01', batch_size='day'
) }} """
MODELS = {
    "waits": """select id, began, ended - began as wait, json_object('id', id) as doc,
        if(id = 1, 'small', 'large')::enum('small', 'large') as size from {{ source('shop', 'trips') }}""",
    "longest": "select max(wait) as wait, max(size) as size, to_json([min(doc)]) as docs from {{ ref('waits') }}",
    "paired": "select a.id, b.id from {{ ref('waits') }} a join {{ ref('waits') }} b on a.id + 2 = b.id",
    "copied": BY_DAY + "select id, began, wait * 2 as twice from {{ ref('waits') }}",
    "ranked": BY_DAY + "select id, began, row_number() over (order by id) as nth from {{ ref('waits') }}",
}
SCHEMA = """
sources:
  - {name: shop, schema: test, tables: [{name: trips}]}
models:
  - name: waits
    config: {event_time: began}
    columns:
      - {name: id, data_tests: [unique, not_null]}
      - {name: wait, data_tests: [unique, not_null]}
"""
LONG_WAITS = """{{ config(severity='warn', store_failures=true) }}
select * from {{ ref('waits') }} where wait > interval 9 hour"""


def trip(id, day, hours):
    began = dt.datetime(2026, 3, day)
    return change("c", id, {"id": id, "began": str(began), "ended": str(began + dt.timedelta(hours=hours))})


def test_models_and_tests_see_dbt_s_types_and_batches(house):
    house.source({"id": "long", "began": "timestamp", "ended": "timestamp"}, "trips")
    house.write(
        "contracts/data-products/marts.yaml", {"domain": "test", "owner": "t", "version": "1.0.0", "dbt": "dbt"}
    )
    house.write("dbt/dbt_project.yml", {"name": "trips", "profile": "none", "models": {"+materialized": "table"}})
    house.write("dbt/models/schema.yml", SCHEMA)
    house.write("dbt/tests/long_waits.sql", LONG_WAITS)
    for name, select in MODELS.items():
        house.write(f"dbt/models/{name}.sql", select)
    house.land(trip(1, 1, 8), trip(2, 2, 3), table="trips")
    house.run()
    house.land(trip(3, 1, 26), table="trips")
    assert {finding.check for finding in house.run().findings("test_mart.waits")} == {"long_waits"}

    assert house.gold("select wait, size, docs from test_mart.longest") == [("1 day 02:00:00", "large", '[{"id":1}]')]
    assert house.rows("test_mart.long_waits", "id", "wait") == [(3, "1 day 02:00:00")]
    assert house.gold("select id, nth from test_mart.ranked order by id") == [(1, 1), (2, 1), (3, 2)]
    assert house.gold("select twice from test_mart.copied where id = 3") == [("2 days 04:00:00",)]
    assert house.gold("select id, id_1 from test_mart.paired") == [(1, 3)]
    project = load_project(house.root)
    for name in ("waits", "copied"):
        assert not plan_of(project.models[f"test_mart.{name}"], project.tables).is_whole, name
    invoke(house, "verify")

    house.land(trip(4, 2, 3), table="trips")
    assert house.run(may_block=True).failing("test_mart.waits") >= {"unique_waits_wait"}
