import json
from pathlib import Path

import pytest

from medallion_assets.cli.demo_project import DemoProject
from medallion_assets.contract.project import load_project
from medallion_assets_tests.domains.commerce.oracle import Oracle
from medallion_assets_tests.support import CHECKOUT
from medallion_resources.errors import UsageError


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_a_live_demo_carries_its_changes_to_gold_with_no_daemon(house):
    shown = house.cli("demo", "--live", "--seconds", 1).stdout
    first, live = shown.split("Landing changes for 1 second")
    assert "revenue_eur" in first
    assert "Try next" in live
    expected = sorted((row["order_date"], row["revenue_eur"]) for row in Oracle(house.root).agg_daily_revenue)
    assert house.gold("select order_date, revenue_eur from commerce_mart.agg_daily_revenue order by 1") == expected
    assert str(expected[-1][1]) in live
    assert len(json.loads((house.root / ".medallion-demo/commerce.json").read_text())) == 2


def test_a_second_demo_changes_nothing_and_finishes_an_interrupted_delivery(tmp_path):
    assert DemoProject("commerce", tmp_path).land() > 0
    (tmp_path / "contracts/models/dim_date.sql").write_text("select 'edited'")
    before = contents(tmp_path)
    max(tmp_path.glob("landing/shop/orders/*")).unlink()
    assert DemoProject("commerce", tmp_path).land() == 1
    assert contents(tmp_path) == before


def test_each_demo_gets_only_its_own_contracts_and_together_they_are_all(tmp_path):
    tables = []
    for name in ("commerce", "mobility"):
        DemoProject(name, tmp_path / name).land()
        tables += load_project(tmp_path / name).tables
    assert sorted(tables) == sorted(load_project(CHECKOUT).tables)


def test_a_demo_whose_files_no_run_would_read_is_refused(house):
    demo = DemoProject("commerce", house.root)
    house.write("medallion.yaml", {"landing": "inbox"})
    with pytest.raises(UsageError, match=r"has them read from .*inbox\. Remove `landing`"):
        demo.land()


def test_a_users_own_project_gets_no_demo_data(house, monkeypatch):
    house.source({"id": "long"})
    monkeypatch.chdir(house.root)
    assert DemoProject("commerce", None).paths.root == house.root / "medallion-demo"
    with pytest.raises(UsageError, match="is in use"):
        DemoProject("commerce", Path())
    monkeypatch.setenv("MEDALLION_PROJECT", str(house.root))
    with pytest.raises(UsageError, match="is in use"):
        DemoProject("commerce", None)


def test_a_checkout_is_used_until_it_has_data_of_its_own(house, monkeypatch):
    house.write("medallion_assets/domains/__init__.py", "")
    house.source({"id": "long"})
    monkeypatch.chdir(house.root)
    assert DemoProject("commerce", None).paths.root == house.root
    house.land({"id": 1})
    assert DemoProject("commerce", None).paths.root == house.root / "medallion-demo"


def test_an_unknown_demo_is_refused_before_anything_is_written(house):
    assert "Choose commerce" in house.cli("demo", "../starter", status=2).stderr
    assert "Add --live" in house.cli("demo", "--seconds", 5, status=2).stderr
    assert not contents(house.root)
