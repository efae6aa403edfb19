import datetime as dt
import os
from pathlib import Path

import dagster as dg
import pytest

from medallion_assets.contract.project import load_project
from medallion_assets.orchestration.lakehouse import build_definitions
from medallion_assets_tests.orchestration import shop
from medallion_assets_tests.orchestration.shop import BRONZE, DAILY, ORDERS, key
from medallion_assets_tests.support import CHECKOUT

SNAPSHOT = Path(__file__).with_name("asset_graph.txt")


def specs_of(house):
    return {".".join(spec.key.path): spec for spec in shop.definitions_of(house).resolve_all_asset_specs()}


def linked_lines(spec):
    links = spec.metadata["dagster/code_references"].code_references
    return {link.label: Path(link.file_path).read_text().splitlines()[link.line_number - 1].strip() for link in links}


def describe(graph, node):
    checks = [graph.get_check_spec(check) for check in node.check_keys]
    parts = {
        "group": [node.group_name],
        "owners": node.owners,
        "tags": [f"{name}={value}" for name, value in node.tags.items() if not name.startswith("dagster/")],
        "reads": [parent.to_user_string() for parent in node.parent_keys],
        "blocked by": [check.name for check in checks if check.blocking],
        "warned by": [check.name for check in checks if not check.blocking],
    }
    lines = [f"  {name}: {', '.join(sorted(values))}\n" for name, values in parts.items() if values]
    return "".join([f"{node.key.to_user_string()}\n", *lines])


def test_the_shipped_graph_changes_only_on_purpose(tmp_path):
    """Asset keys and check names are public. To accept a change, run this with UPDATE_SNAPSHOT=1."""
    (tmp_path / "contracts").symlink_to(CHECKOUT / "contracts")
    graph = build_definitions(load_project(tmp_path)).resolve_asset_graph()
    text = "".join(sorted(describe(graph, node) for node in graph.asset_nodes))
    if os.environ.get("UPDATE_SNAPSHOT"):
        SNAPSHOT.write_text(text)

    assert text == SNAPSHOT.read_text()
    assert all(node.description for node in graph.asset_nodes)
    assert all(node.freshness_policy for node in graph.asset_nodes if node.is_materializable)


def test_a_gold_column_leads_through_silver_to_the_payload(house):
    shop.orders(house)
    shop.daily(house)
    specs = specs_of(house)

    def made_from(table, column):
        return list(specs[table].metadata["dagster/column_lineage"].deps_by_column[column])

    assert made_from(DAILY, "total") == [dg.TableColumnDep(key(ORDERS), "amount")]
    assert made_from(ORDERS, "amount") == [dg.TableColumnDep(key(BRONZE), "payload")]
    shown = {column.name: column.description for column in specs[DAILY].metadata["dagster/column_schema"].columns}
    assert shown["total"] == "From `test_clean.t.amount`"


def test_a_polars_model_has_its_declared_lineage_and_links_to_its_function(house):
    shop.orders(house)
    house.write("doubling.py", "import polars as pl\n\n\ndef double(t):\n    return t.select('id', twice='amount')\n")
    columns = {"id": "long", "twice": {"type": "long", "derived_from": ["t.amount"]}}
    house.product(
        {"fact_twice": {"model": "doubling:double", "inputs": {"t": ORDERS}, "key": ["id"], "columns": columns}}
    )

    spec = specs_of(house)["test_mart.fact_twice"]

    assert spec.metadata["dagster/column_lineage"].deps_by_column == {
        "twice": [dg.TableColumnDep(key(ORDERS), "amount")]
    }
    assert linked_lines(spec) == {"model": "def double(t):", "contract": "fact_twice:"}


def test_a_code_version_follows_the_code_and_not_its_description(house):
    def versions(total="sum(amount)", **options):
        shop.orders(house, **options)
        shop.daily(house, total)
        specs = specs_of(house)
        return specs[ORDERS].code_version, specs[DAILY].code_version

    silver, gold = versions()

    assert versions(description="Orders.", tags={"tier": "1"}) == (silver, gold)
    assert [now != then for now, then in zip(versions("max(amount)"), (silver, gold), strict=True)] == [False, True]
    assert [now != then for now, then in zip(versions(tombstones="delete"), (silver, gold), strict=True)] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("owner", "shown"), [("ada@example.com", "ada@example.com"), ("Data & BI", "team:Data & BI"), ("team:x", "team:x")]
)
def test_any_owner_and_tag_is_shown_as_written(house, owner, shown):
    odd = {"cost centre": "7", "note": "two words", "dagster/priority": "9"}
    shop.orders(house, owner=owner, tags={"tier": "1", **odd})

    spec = specs_of(house)[ORDERS]

    assert spec.owners == [shown]
    assert {"tier": "1", "layer": "silver", "domain": "test", "source": "app"}.items() <= spec.tags.items()
    assert spec.metadata["tags"].data == odd


def test_a_consumer_lies_below_the_tables_that_it_reads_in_every_product(house):
    shop.orders(house)
    shop.daily(house, consumers={"board": {"url": "https://bi.example.com/1", "owner": "finance"}})
    ids = {"sql": "select id from t", "inputs": {"t": ORDERS}, "key": ["id"], "columns": {"id": "long"}}
    house.product({"dim_a": ids, "dim_b": ids}, name="others", consumers={"board": {"tables": ["dim_b"]}})

    board = shop.definitions_of(house).resolve_asset_graph().get(key("consumers.board"))

    assert board.parent_keys == {key(DAILY), key("test_mart.dim_b")}
    assert (board.is_materializable, board.owners) == (False, ["team:finance"])
    assert board.metadata["url"].url == "https://bi.example.com/1"


@pytest.mark.parametrize(("cron", "hours"), [(None, 25), ("0 6 * * *", 25), ("0 6 * * 1-5", 73), ("@monthly", 745)])
def test_the_freshness_policy_outlasts_the_longest_rest_between_runs(house, cron, hours):
    shop.orders(house)
    shop.daily(house, schedule=cron and {"cron": cron})

    assert specs_of(house)[DAILY].freshness_policy.fail_window.to_timedelta() == dt.timedelta(hours=hours)
