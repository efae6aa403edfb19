"""Which table `status` names when a product stops."""

import pytest

from medallion_assets.layers.derived.build import Build
from medallion_assets.layers.steps import step_of
from medallion_assets.operations.status import lake_status
from medallion_assets_tests.shop import open_shop, order
from medallion_resources.errors import MedallionError

GOOD = {"sql": "select id from test_clean.t"}
FAILING = {"sql": "select (id || 'x')::bigint as id from test_clean.t"}


def stopped(house):
    return [table.table for table in lake_status(house.workspace()) if table.error]


def run_failing_product(house):
    workspace = house.workspace()
    with pytest.raises(MedallionError):
        step_of(workspace.project, "test_mart.a").run(workspace)


@pytest.fixture
def released(house):
    open_shop(house, {"a": GOOD, "b": GOOD, "c": GOOD}).land(order(1, 1, 1, 5))
    house.run()
    return house


def test_an_error_is_listed_under_the_table_whose_model_failed_last(released):
    for name in "bca":
        released.product({"a": GOOD, "b": GOOD, "c": GOOD, name: FAILING})
        run_failing_product(released)
        assert stopped(released) == [f"test_mart.{name}"]
    released.product({"a": GOOD, "b": GOOD, "c": GOOD})
    released.run()
    assert stopped(released) == []


def test_a_broken_promise_is_listed_under_its_table(released):
    released.product({"a": GOOD, "b": {"sql": "select day from test_clean.t"}, "c": GOOD})
    run_failing_product(released)
    assert stopped(released) == ["test_mart.b"]


def test_a_failure_of_the_disk_is_listed_under_the_table_that_met_it(released, monkeypatch):
    def run(build, days):
        if build.model.name == "test_mart.b":
            raise OSError("No space left on device")
        return original(build, days)

    original = Build.run
    monkeypatch.setattr(Build, "run", run)
    released.product({"a": GOOD, "b": {"sql": "select -id as id from test_clean.t"}, "c": GOOD})
    run_failing_product(released)
    assert stopped(released) == ["test_mart.b"]
