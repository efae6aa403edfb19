"""What Medallion cannot do of a dbt project is named. One project has every fault, since a compile is slow."""

import pytest

from medallion_assets.contract.project import load_project
from medallion_assets_tests.support import Lakehouse, change, invoke
from medallion_resources.errors import ContractError

pytestmark = pytest.mark.services

ORDERS = "{{ source('shop', 'orders') }}"
SNAPSHOT = "{%% snapshot %s %%}{{ config(unique_key='id', strategy='check', check_cols='all') }}%s{%% endsnapshot %%}"
PRODUCT = {"domain": "test", "owner": "tests", "version": "1.0.0"}
BY_DAY = """{{ config(
    materialized='incremental', incremental_strategy='microbatch',
    event_time='day', begin='2026-01-02', batch_size='day'
) }} """
FAULTS = {
    "models/hooked.sql": ("{{ config(post_hook='vacuum') }} select 1 as n", "runs the hook `vacuum`"),
    "models/granted.sql": ("{{ config(grants={'select': ['bi']}) }} select 1 as n", "has `grants`"),
    "models/python.py": ("def model(dbt, session):\n    return 1", "is a Python model"),
    "models/exported.sql": ("{{ config(materialized='external') }} select 1 as n", "is materialized as `external`"),
    "models/started.sql": ("select '{{ run_started_at.date() }}' as day", "(run_started_at)"),
    "models/today.sql": ("select '{{ modules.datetime.date.today() }}' as day", "(date.today())"),
    "models/asked.sql": ("{% do run_query('select now()') %} select 1 as n", "(now in a query)"),
    "models/pivoted.sql": (
        f"{{% set rows = run_query('select distinct id from ' ~ ref('fine') ~ ' where id = 1') %}} from {ORDERS}",
        "asks for the lake's rows",
    ),
    "models/copied.sql": ("{% do run_query(\"copy (select 1) to 'out.csv'\") %} select 1 as n", "Permission"),
    "models/personal.sql": (f"select email from {ORDERS}", "needs test_clean.orders.email, which is restricted"),
    "models/foreign_sql.sql": ("select iff(true, 1, 2) as n", "cannot be compiled for DuckDB"),
    "models/stamped.sql": (BY_DAY + "select '{{ model.batch.event_time_start }}'::date as day", "reads `model.batch`"),
    "snapshots/totals.sql": (SNAPSHOT % ("totals", f"select max(id) as id from {ORDERS}"), "looks at other rows"),
    "snapshots/constant.sql": (SNAPSHOT % ("constant", "from {{ ref('one') }}"), "no source"),
}
EXCLUDED = [path.partition("/")[2].partition(".")[0] for path in FAULTS if path != "models/hooked.sql"]
EVENTS = "{{ config(event_time='day') }} select unnest([date '2026-01-01', date '2026-01-02']) as day"
MICROBATCH = BY_DAY + "select * from {{ ref('events') }}"
SCHEMA = """
sources:
  - {name: shop, schema: test, meta: {external_location: "{name}.csv"}, tables: [{name: orders}, {name: unused}]}
  - {name: legacy, schema: old, tables: [{name: orders}]}
models:
  - {name: fine, columns: [{name: n, data_tests: [unique, not_null]}]}
  - {name: removed, columns: [{name: n, data_tests: [unique]}]}
  - {name: one, columns: [{name: id, data_tests: [relationships: {arguments: {to: ref('off'), field: id}}]}]}
unit_tests:
  - name: doubles
    model: doubled
    given: [{input: ref('fine'), rows: [{id: 2}]}]
    expect: {rows: [{n: 5}]}
"""


@pytest.fixture(scope="module")
def house(tmp_path_factory):
    house = Lakehouse(tmp_path_factory.mktemp("faults"))
    house.source({"id": "long", "n": "long", "email": {"type": "string", "pii": "restricted"}}, "orders")
    house.write("dbt/dbt_project.yml", {"name": "faults", "profile": "none", "on-run-start": ["create schema audit"]})
    house.write("dbt/models/schema.yml", SCHEMA)
    house.write("dbt/models/fine.sql", f"select * from {ORDERS}")
    house.write("dbt/models/one.sql", "select 1 as id, {{ 'true' if var('flag', 0) is sameas true else 0 }} as flag")
    house.write("dbt/models/doubled.sql", "select 2 * id as n from {{ ref('fine') }}")
    house.write("dbt/models/below.sql", "select * from {{ ref('started') }}")
    house.write("dbt/models/old.sql", "select * from {{ source('legacy', 'orders') }}")
    house.write("dbt/models/off.sql", "{{ config(enabled=false) }} select 1 as id")
    house.write("dbt/models/events.sql", EVENTS)
    house.write("dbt/models/batched.sql", MICROBATCH)
    for path, (text, _) in FAULTS.items():
        house.write(f"dbt/{path}", text)
    return house


def test_each_fault_is_named_once_with_its_file(house):
    house.write("contracts/data-products/marts.yaml", PRODUCT | {"dbt": "dbt"})
    with pytest.raises(ContractError) as refusal:
        load_project(house.root)
    lines = str(refusal.value).splitlines()
    for path, (_, words) in FAULTS.items():
        [line] = [line for line in lines if f"({path})" in line]
        assert words in line
    assert "runs the hook `create schema audit`" in str(refusal.value)
    assert "`dbt: {sources: {legacy.orders: test_clean.orders}}`" in str(refusal.value)
    assert len(lines) == len(FAULTS) + 2


def test_the_contract_settles_them_and_the_rest_runs(house):
    settings = {"exclude": EXCLUDED, "ignore": ["hooks"], "sources": {"legacy": "test_clean"}, "vars": {"flag": True}}
    house.write("contracts/data-products/marts.yaml", PRODUCT | {"dbt": {"folder": "dbt", **settings}})
    house.product({"after": {"sql": "select * from test_mart.one"}}, name="later", domain="later")
    models = load_project(house.root).models
    kept = {"fine", "one", "doubled", "old", "hooked", "events", "batched", "after"}
    assert {model.spec.short_name for model in models.values()} == kept
    assert invoke(house, "show", "batched", "--format", "csv").split() == ["day", "2026-01-02"]
    assert models["later_mart.after"].contract.columns["flag"].type == "boolean"

    printed = invoke(house, "test", status=1)
    assert sorted(
        (" ".join(line.split()) for line in printed.splitlines() if line.strip()[:2] in ("- ", "+ ")), reverse=True
    ) == ["- expected 5", "+ got 4"]
    house.land(change("c", 1, {"id": 1, "n": 7}), table="orders")
    assert house.run(may_block=True).failing("test_mart.doubled") == {"doubles"}
    house.land(change("c", 2, {"id": 2, "n": 7}), table="orders")
    assert house.run(may_block=True).failing("test_mart.fine") == {"unique_key", "unique_fine_n"}


def test_a_folder_with_no_dbt_project_is_refused(tmp_path):
    house = Lakehouse(tmp_path)
    house.write("contracts/data-products/marts.yaml", PRODUCT | {"dbt": "elsewhere"})
    with pytest.raises(ContractError, match=r"elsewhere has no dbt_project\.yml"):
        load_project(house.root)
