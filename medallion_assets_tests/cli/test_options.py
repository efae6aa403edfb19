from importlib.metadata import version

import pytest

from medallion_assets_tests.support import change, invoke


def test_the_version_needs_no_project(house):
    assert invoke(house, "--version") == f"medallion {version('medallion')}\n"


@pytest.mark.parametrize("command", ["status", "verify"])
def test_a_domain_with_no_input_takes_one_line_once_another_has_some(house, command):
    house.source({"id": "long"})
    house.source({"id": "long"}, table="rides", domain="later")
    model = {"sql": "select id as n from r", "inputs": {"r": "later_clean.rides"}, "key": ["n"]}
    house.product({"agg_rides": model | {"columns": {"n": "long"}}}, domain="later")
    assert "later_clean.rides" in invoke(house, command)

    house.land(change("c", 1, {"id": 1}))
    house.run()
    said = invoke(house, command)
    assert "test_clean.t" in said
    assert "later_" not in said
    assert "The tables of later are all empty." in said
    assert "later_clean.rides" in invoke(house, command, "--format", "json")


def test_status_lists_a_domain_whose_first_input_waits(house):
    house.source({"id": "long"})
    house.source({"id": "long"}, table="rides", domain="later")
    house.land(change("c", 1, {"id": 1}))
    house.run()
    house.land(change("c", 1, {"id": 1}), table="rides")
    assert "later_clean.rides" in invoke(house, "status")


@pytest.mark.parametrize(("grace", "said"), [("30", "like 30s, 5m"), ("400d", "over a year")])
def test_a_grace_needs_a_unit_and_a_bound(house, grace, said):
    house.source({"id": "long"})
    assert said in invoke(house, "maintain", "--grace", grace, status=2)
    invoke(house, "maintain", "--grace", "30m")
