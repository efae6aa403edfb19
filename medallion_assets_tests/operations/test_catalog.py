import datetime as dt
import json
import shutil
import subprocess
import sys
from dataclasses import replace

import duckdb
import pytest

from medallion_assets.contract.days import RegionDay
from medallion_assets.lake import audit_log
from medallion_assets.lake.releases import Certification
from medallion_assets.operations.catalog import read_catalog
from medallion_assets.operations.catalog.chart import chart_of
from medallion_assets.operations.catalog.lineage import lineage_of
from medallion_assets.operations.catalog.sample_query import sample_query
from medallion_assets.operations.status import TableStatus
from medallion_assets_tests.shop import DAILY, FACT, certify, day, open_shop, order
from medallion_assets_tests.support import built_once, change, invoke

POSITIVE = {"positive": {"sql": "from daily where revenue < 0"}}
SMALL = {"small": {"sql": "from fact where amount > 100", "severity": "warn"}}
TABLES = {"daily": DAILY | {"checks": POSITIVE}, "fact": FACT | {"checks": SMALL}}


@built_once
def released_shop(house):
    open_shop(house, TABLES, consumers={"board": {"tables": ["daily"]}, "export": {}})
    house.land(order(1, 1, 1, 5), order(2, 2, 1, 6), order(3, 3, 3, 7), order(4, 4, None, 8))
    house.run()


def entries(house):
    return {table.spec.short_name: table for table in read_catalog(house.workspace()).tables}


def verdicts(table):
    return {check.spec.name: check.verdict.label for check in table.checks}


def bars(chart):
    return {bar.date.day: bar.parts for bar in chart.bars}


def test_a_released_table_is_described_as_analysts_read_it(house):
    released_shop(house)
    before = house.snapshots()
    daily, fact = entries(house).values()

    assert (fact.owner, fact.version, fact.release.id, fact.spec.key) == ("tests", "1.0.0", "marts-1", ("id",))
    assert (fact.state.label, fact.freshness.tone, fact.notices) == ("Healthy", "good", [])
    assert fact.rows == len(house.gold(fact.query)) == 4
    assert (bars(fact.chart), fact.chart.rows_with_no_day) == ({1: {"open": 2}, 2: {}, 3: {"open": 1}}, 1)
    assert [each.span for each in fact.certified] == [None]
    assert (list(daily.consumers), list(fact.consumers)) == (["board", "export"], ["export"])
    assert verdicts(daily)["positive"] == verdicts(fact)["small"] == verdicts(fact)["unique_key"] == "Passed"
    assert house.snapshots() == before


@pytest.mark.slow
def test_an_empty_lake_claims_nothing_and_still_runs_afterwards(house):
    open_shop(house, TABLES)
    assert "2 Gold tables" in invoke(house, "catalog")
    assert "Not released" in (house.root / "lake/catalog.html").read_text()
    daily = entries(house)["daily"]
    assert (daily.state.label, daily.freshness.label, daily.rows, daily.chart) == (*["Not released"] * 2, None, None)
    assert set(verdicts(daily).values()) == {"No result"}
    house.land(order(1, 1, 1, 5))
    house.run()
    assert entries(house)["daily"].rows == 1


def test_a_project_with_no_product_gets_a_page_that_says_so(house):
    house.source({"id": "long"})
    invoke(house, "catalog", "--output", house.root / "site/index.html")
    assert "publishes no Gold table" in (house.root / "site/index.html").read_text()
    assert ".html or .htm" in invoke(house, "catalog", "--output", house.root / "lake/catalog.db", status=2)


def test_a_failed_check_marks_the_whole_product_and_the_rows_stay_the_release_s(house):
    released_shop(house)
    house.land(order(5, 5, 2, -1))
    house.run(may_block=True)
    daily, fact = entries(house).values()

    assert (daily.state.label, fact.state.label, fact.freshness.label) == ("Blocked", "Blocked", "Held up")
    assert "test_mart.daily fails the check positive" in fact.notices[0].detail
    assert (daily.checks[0].spec.name, daily.checks[0].verdict.label) == ("positive", "Failed")
    assert daily.checks[0].verdict.detail == "It failed for 1 row on 2026-03-02."
    assert (fact.rows, bars(fact.chart)[2]) == (4, {})


@pytest.mark.slow
def test_held_days_and_warnings_show(house):
    released_shop(house)
    certify(house, 1)
    house.land(order(5, 5, 1, 1), order(6, 6, 3, 500))
    house.run()
    daily, fact = entries(house).values()

    assert [each.span for each in fact.certified] == [(day(1), day(1))]
    assert bars(fact.chart) == {1: {"held": 2}, 2: {}, 3: {"open": 2}}
    assert [notice.label for notice in fact.notices] == ["Days held", "Warning"]
    assert "2026-03-01" in daily.state.detail
    assert verdicts(fact)["small"] == "Warning"


def test_edits_and_lost_notes_are_not_passed_off_as_released_or_checked(house):
    released_shop(house)
    edited = {"sql": "select id, day, amount as gross from test_clean.t", "checks": POSITIVE | SMALL}
    house.product(TABLES | {"fact": edited, "new": {"sql": "select 1 as one"}}, version="2.0.0")
    found = entries(house)
    fact = found["fact"]
    assert (fact.version, list(fact.spec.by_name)) == ("1.0.0", ["id", "day", "amount", "updated_at"])
    assert len(house.gold(fact.query)) == 4
    assert [notice.label for notice in fact.notices] == ["Edited"]
    assert (verdicts(fact)["positive"], verdicts(found["daily"])["positive"]) == ("No result", "Passed")
    assert (found["new"].version, found["new"].state.label) == ("2.0.0", "Not released")

    shutil.rmtree(house.root / "lake/state")
    assert verdicts(entries(house)["daily"])["positive"] == "No result"


@pytest.mark.slow
def test_a_table_below_a_waiting_one_says_so(house):
    released_shop(house)
    house.land(change("u", 0, {"id": 3, "day": "2026-03-03", "amount": "9"}, ts_ms=1_790_000_900_000))
    assert house.run(may_block=True).waits("test_clean.t") == ["log_went_backwards"]
    catalog = read_catalog(house.workspace())

    assert {table.state.label for table in catalog.tables} == {"Waiting"}
    assert "test_clean.t waits, as its input is in doubt (log_went_backwards)" in catalog.tables[0].state.detail
    assert catalog.lineage["test_clean.t"].trouble.label == "Waiting"


def test_the_page_holds_no_value_of_a_row_a_rule_or_a_message(house):
    rules = {"type": "string", "values": ["SECRET-rule", "SECRET-kind"], "min": "SECRET-a"}
    house.source({"id": "string", "kind": rules, "email": {"type": "string", "pii": "restricted"}})
    check = {"sql": "from people where kind <> 'SECRET-sql'", "severity": "warn"}
    sql = "select id, kind from test_clean.t where id <> 'SECRET-model'"
    house.product({"people": {"sql": sql, "key": ["id"], "checks": {"odd": check}}})
    row = {"id": "SECRET-key", "kind": "SECRET-kind", "email": "SECRET@example.org", "SECRET_field": 1}
    house.land(change("c", 1, row), change("c", 2, row | {"id": "b", "kind": "SECRET-bad"}), name="SECRET.jsonl")
    assert "SECRET-key" in str(house.run().findings("test_mart.people"))
    audit_log.note_error(house.workspace().lake, "test_mart.people", "SECRET-error")

    invoke(house, "catalog")
    page = (house.root / "lake/catalog.html").read_text()
    assert "It failed for 1 row." in page
    assert "met an error" in page
    assert "SECRET" not in page


def test_the_query_runs_whatever_the_names():
    connection = duckdb.connect()
    words = [word for (word,) in connection.sql("select keyword_name from duckdb_keywords()").fetchall()]
    names = list(dict.fromkeys([*words, "current_date", "Two  words", "a-b", "1st", "größe", "_id"]))
    columns = ", ".join(f'{number} as "{name}"' for number, name in enumerate(names))
    connection.execute("create schema x_mart").fetchall()
    for table in ("order", "Select", "table", "left", "day"):
        connection.execute(f'create table x_mart."{table}" as select {columns}').fetchall()
        assert connection.sql(sample_query(f"x_mart.{table}", names, table)).fetchall() == [tuple(range(len(names)))]


def test_the_chart_splits_regions_and_is_not_stretched_by_a_stray_day():
    rows = {RegionDay(region, day(1)): count for region, count in (("porto", 1), ("tokyo", 2), ("lima", 4))}
    rows |= {RegionDay("porto", dt.date.max): 8, RegionDay("porto", dt.date.min): 16}
    certified = Certification(release="", regions=dict.fromkeys(["porto", "tokyo"], (day(1), day(1))))
    chart = chart_of(rows, certified, {RegionDay("tokyo", day(1))}, today=day(5))
    assert (bars(chart), chart.rows_on_other_days) == ({1: {"certified": 1, "held": 2, "open": 4}}, 24)
    assert len(chart_of({day(1) + dt.timedelta(n): 1 for n in range(400)}, None, (), dt.date(2030, 1, 1)).bars) == 60


def lineage(house, table):
    project = house.workspace().project
    status = TableStatus("", "", 0, None, None)
    return lineage_of(project, [table], {name: replace(status, table=name) for name in project.tables})


@pytest.mark.parametrize(
    ("options", "sources"),
    [
        ({}, [("Files", "landing/app/t/")]),
        ({"topic": "app.t"}, [("Kafka topic", "app.t"), ("Files", "landing/app/t/")]),
        ({"format": "extract", "pull": "api:rows"}, [("Pull", "api:rows"), ("Files", "landing/app/t/")]),
        ({"format": "database", "table": "public.t"}, [("Database", "public.t")]),
    ],
)
def test_a_column_leads_through_private_steps_to_each_kind_of_source(house, options, sources):
    house.write("medallion.yaml", {"databases": {"app": "postgresql://reader@127.0.0.1/SECRET"}})
    columns = {"id": "long", "n": {"type": "long", "aliases": ["count"]}}
    contract = {"domain": "test", "owner": "tests", "format": "debezium", "key": ["id"], "columns": columns}
    house.write("contracts/sources/app/t.yaml", contract | options)
    step = {"sql": "select id, n * 2 as twice from test_clean.t", "publish": False}
    house.product({"step": step, "total": {"sql": "select sum(twice) as total, count(*) as n from test_mart.step"}})
    nodes = lineage(house, "test_mart.total")

    assert nodes["test_mart.total"].columns["total"].origins == [("test_mart.step", "twice")]
    assert nodes["test_mart.total"].columns["n"].origins == []
    assert nodes["test_mart.step"].kind == "Private step"
    assert nodes["test_mart.step"].columns["twice"].origins == [("test_clean.t", "n")]
    silver = nodes["test_clean.t"].columns["n"]
    assert (silver.origins, silver.fields) == ([("raw_app.t", "payload")], ["n", "count"])
    feeds = [nodes[key] for key, _ in nodes["raw_app.t"].columns["payload"].origins]
    assert [(feed.kind, feed.name) for feed in feeds] == sources
    assert "SECRET" not in str(nodes)


@pytest.mark.slow
def test_a_graph_with_a_trillion_paths_is_read(house):
    house.source({"id": "long"})
    tables = {"t0": {"sql": "from test_clean.t"}, "t1": {"sql": "from test_clean.t"}}
    for n in range(2, 60):
        tables[f"t{n}"] = {"sql": f"from test_mart.t{n - 1} union from test_mart.t{n - 2}"}
    house.product(tables)
    assert len(entries(house)) == 60


@pytest.mark.slow
def test_other_commands_load_nothing_of_the_catalogue_or_of_exports():
    code = "import json, sys, medallion_assets.cli; print(json.dumps(list(sys.modules)))"
    loaded = json.loads(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)
    assert not {"jinja2", "xlsxwriter", "duckdb", "medallion_assets.operations", "medallion_assets.cli.export"} & {
        *loaded
    }
