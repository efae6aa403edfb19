"""A dbt project gives what `dbt build` gives, and every operation works on it. The tests share one lake, in order."""

import json
import subprocess
from collections import Counter
from unittest import mock

import pytest

from medallion_assets.contract.project import load_project
from medallion_assets.lake import audit_log
from medallion_assets.layers.derived.planning import plan_of
from medallion_assets.operations.catalog import read_catalog
from medallion_assets.operations.catalog.render import render
from medallion_assets.operations.live_project import LiveProject
from medallion_assets_tests.services.dbt_product import bakery
from medallion_assets_tests.support import Lakehouse, invoke

pytestmark = pytest.mark.services

# dbt dates these by its own clock, and Medallion by the source's.
BY_THE_CLOCK = {
    "customer_tiers": {"dbt_scd_id", "dbt_updated_at", "since", "until"},
    "customers_present": {"dbt_valid_to"},
}
PRIVATE = {"stg_orders", "stg_customers", "stg_payments", "paid", "shops", "methods", "weekdays", "known_customer"}


@pytest.fixture(scope="module")
def house(tmp_path_factory):
    house = Lakehouse(tmp_path_factory.mktemp("bakery"))
    bakery.set_up(house)
    bakery.copy_project(house.root / "analytics")
    return house


def bag(table, rows, columns):
    def value(row, name):
        if name in BY_THE_CLOCK.get(table, ()):
            return row[name] is None or str(row[name]).startswith("9999")
        return row[name]

    return Counter(tuple(value(row, name) for name in columns) for row in rows)


def assert_same_rows(house, warehouse):
    models, tables = load_project(house.root).models, warehouse.tables()
    assert len(tables) >= 22
    for name, theirs in tables.items():
        columns = list(models[f"test_mart.{name}"].contract.columns)
        assert not theirs or columns == list(theirs[0]), name
        assert bag(name, house.rows(f"test_mart.{name}"), columns) == bag(name, theirs, columns), name


def verdicts(house, ran):
    found = {}
    for name, model in load_project(house.root).models.items():
        found |= dict.fromkeys(model.contract.checks, "pass")
        for finding in sorted(ran.findings(name), key=lambda finding: finding.blocking):
            found[finding.check.removesuffix("_warning")] = "fail" if finding.blocking else "warn"
    return found


def test_rows_and_verdicts_are_those_of_dbt_build_after_each_batch(house, tmp_path):
    till, warehouse = bakery.Till(seed=7), bakery.Warehouse(tmp_path / "dbt")

    def compare():
        till.land(house)
        ours, theirs = verdicts(house, house.run(may_block=True)), warehouse.build(till)
        decided = {name: status for name, status in theirs.items() if status != "skipped"}
        assert {name: ours[name] for name in decided} == decided
        if "fail" not in theirs.values():
            assert_same_rows(house, warehouse)
        return {name: status for name, status in decided.items() if status != "pass"}

    for id in range(1, 9):
        till.put("customers", id, name=f"Customer {id} Zyx", tier=["plain", "gold"][id % 2])
    till.trade(60)
    till.amend(6)
    assert compare() == {}

    till.put("customers", 1, tier="plain")
    till.put("customers", 2, name="Renamed 2 Zyx")
    till.put("customers", 3, tier="test")
    till.delete("customers", 4)
    till.trade(10)
    till.amend(8)
    odd = till.random.sample(list(till.rows["orders"]), 3)
    for id in odd[:2]:
        till.put("orders", id, status=f"odd {id}", shop=None, cents=100)
    assert compare() == {"known_status": "warn", "known_customer": "warn", "all_have_a_shop": "warn"}
    # dbt's query gives only the unknown values, and the check names their rows.
    findings = audit_log.read(house.workspace().lake, "test_mart.orders").findings
    keys = {key for found in findings if found.check == "known_status_warning" for key in found.keys}
    assert keys == {f"order_id={id}" for id in odd[:2]}

    published = house.gold("from test_mart.orders order by all")
    till.put("orders", odd[2], status="burnt", shop=None, cents=5000)
    till.put("payments", 10_000, order_id=odd[2], method="voucher", terminal="t2", cents=200_000)
    failed = {name for name, status in compare().items() if status == "fail"}
    assert failed == {"known_status", "big_orders_have_a_shop", "no_order_is_paid_tenfold"}
    assert house.gold("from test_mart.orders order by all") == published

    for id in odd:
        till.delete("orders", id)
    till.put("payments", 10_000, cents=5)
    till.put("customers", 3, tier="gold")
    till.put("customers", 4, name="Customer 4 Zyx", tier="plain")
    till.amend(5)
    assert compare() == {}


def test_analysts_see_the_marts_with_their_descriptions(house):
    project = load_project(house.root)
    shown = {name for (name,) in house.gold("select table_name from duckdb_tables() where schema_name = 'test_mart'")}
    assert shown == {model.spec.short_name for model in project.models.values() if "__" not in model.name} - PRIVATE
    assert {"running_sales", "card_fees", "tiers_v1", "tiers_v2"} <= shown
    comment = "select comment from duckdb_columns() where table_name = 'orders' and column_name = 'status'"
    assert house.gold(comment) == [("Where an order is: placed, baked or collected.",)]
    consumer = project.products[0].contract.consumers["morning_report"]
    assert (consumer.tables, consumer.owner) == (["daily_sales", "customers"], "baker@example.com")


def test_models_are_assets_with_checks_lineage_and_increments(house):
    from medallion_assets import lakehouse_definitions

    graph = lakehouse_definitions(house.root).resolve_asset_graph()
    [orders] = [node for node in graph.asset_nodes if node.key.path[-2:] == ["test_mart", "orders"]]
    assert {key.path[-1] for key in orders.parent_keys} == {"stg_orders", "paid"}
    assert {"known_status", "an_unpaid_order_has_paid_nothing"} <= {key.name for key in orders.check_keys}
    project = load_project(house.root)
    assert project.column_lineage("test_mart.orders")["euros"] == [("test_mart.stg_orders", "cents")]
    for name in ("stg_orders", "paid", "orders", "customers", "daily_sales", "by_method"):
        plan = plan_of(project.models[f"test_mart.{name}"], project.tables)
        assert (plan.is_whole, plan.whole) == (False, {}), name


def test_dbt_runs_only_for_a_change_and_leaves_its_folder_alone(house, monkeypatch):
    def files(folder):
        return {path.relative_to(folder) for path in folder.rglob("*") if "dbt_packages" not in path.parts}

    assert files(house.root / "analytics") == files(bakery.PROJECT)
    live = LiveProject(load_project(house.root))
    macro = house.root / "analytics/packages/toolbox/macros/toolbox.sql"
    text = macro.read_text()
    with mock.patch.object(subprocess, "run", side_effect=InterruptedError):
        macro.write_text(text)
        house.write("analytics/target/manifest.json", "{}")
        monkeypatch.setenv("UNRELATED", "1")
        assert live.refresh()
        with monkeypatch.context() as patch, pytest.raises(InterruptedError):  # noqa: PT012
            patch.setenv("BAKERY_CURRENCY", "CHF")
            load_project(house.root)
        macro.write_text(text + "\n")
        with pytest.raises(InterruptedError):
            live.refresh()
    macro.write_text(text)


def test_a_row_is_traced_to_its_files_and_verified(house):
    assert "00002.jsonl" in invoke(house, "trace", "test_mart.daily_sales", "day=2026-03-02")
    assert "00001.jsonl" in invoke(house, "trace", "test_mart.customer_versions", "id=5")
    invoke(house, "verify")


def test_an_edit_to_a_seed_is_planned_and_replayed(house):
    fees = "select fee_cents from test_mart.card_fees where method = 'voucher'"
    seed = house.root / "analytics/seeds/methods.csv"
    seed.write_text(seed.read_text().replace("voucher,3", "voucher,5"))
    plan = {table["table"] for table in json.loads(invoke(house, "plan", "--format", "json"))}
    assert plan == {"test_mart.methods", "test_mart.card_fees"}
    replay = json.loads(invoke(house, "replay", "start", "test_mart.methods", "--format", "json"))
    assert house.gold(fees) == [(3,)]
    invoke(house, "replay", "approve", replay["id"], "--by", "ada")
    assert house.gold(fees) == [(5,)]


def test_the_catalogue_has_dbt_s_docs_tests_exposures_and_seeds(house):
    catalog = read_catalog(house.workspace())
    tables = {table.spec.short_name: table for table in catalog.tables}
    assert tables.keys().isdisjoint(PRIVATE)
    assert tables["orders"].description == "One row for each order."
    assert "known_status" in [check.spec.name for check in tables["orders"].checks]
    assert tables["daily_sales"].consumers["morning_report"].url == "https://example.com/morning"
    assert catalog.lineage["test_mart.card_fees"].columns["fee_cents"].origins == [("test_mart.methods", "fee_cents")]
    [(seed, column)] = catalog.lineage["test_mart.methods"].columns["fee_cents"].origins
    assert (catalog.lineage[seed].name, column) == ("analytics/seeds/methods.csv", "fee_cents")
    page = render(catalog).decode()
    assert "analytics/seeds/shops.csv" in page
    assert "Bread" not in page  # a value of that seed


def test_erasure_reaches_models_and_snapshots(house):
    invoke(house, "erase", "customer", "2", "--by", "ada", "--yes")
    for table in ("customers", "stg_customers", "customer_versions", "customer_tiers", "customer_tiers__versions"):
        names = {name for (name,) in house.rows(f"test_mart.{table}", "name")}
        assert "Customer 1 Zyx" in names
        assert names.isdisjoint({"Customer 2 Zyx", "Renamed 2 Zyx"}), table
    assert (2,) not in house.rows("test_mart.orders", "customer_id")
    invoke(house, "verify")
