"""A table is skipped only where running its step would have done nothing."""

import pytest

from medallion_assets.layers.receipts import Receipts
from medallion_assets.layers.steps import steps_of
from medallion_assets_tests.layers.bronze.test_pull import COUNTING, pulling
from medallion_assets_tests.layers.enriched import shop as valued
from medallion_assets_tests.shop import DAILY, ORDERS, order
from medallion_assets_tests.support import Killed, built_once, killed_at_commit

SILVER = {"test_clean.t", "test_clean.t_history", "test_quarantine.t"}
BELOW_BRONZE = {*SILVER, "test_mart.daily"}
CHAIN = {"raw_app.t", *BELOW_BRONZE}
GOLD = {"test_mart.daily", "test_mart.other"}
OTHER = DAILY | {"inputs": {"t": {"table": "test_clean.u", "by": "partition"}}}


def look(house):
    workspace = house.workspace()
    steps = steps_of(workspace.project)
    return workspace, steps, Receipts(workspace, steps)


def due(house):
    _, steps, receipts = look(house)
    return receipts.due(steps)


def run(house, meanwhile=lambda step: None):
    workspace, steps, receipts = look(house)
    tables = receipts.due(steps)
    for step in (step for step in steps if step.written & tables):
        outcome = step.run(workspace)
        meanwhile(step)
        receipts.finished(step, outcome)
    receipts.save()


@built_once
def two_chains(house):
    for table in "tu":
        house.source(ORDERS, table, partition="day")
        house.land(order(1, 1, 1, 10), table=table)
    house.product({"daily": DAILY, "other": OTHER})
    run(house)


@pytest.fixture
def shop(house):
    return two_chains(house)


@pytest.fixture
def settled(shop):
    """A copied lake has new file times."""
    run(shop)
    assert due(shop) == set()
    return shop


def test_one_run_settles_a_new_lake_and_a_new_file_makes_only_its_own_tables_due(house):
    two_chains.__wrapped__(house)
    assert due(house) == set()
    house.land(order(2, 2, 1, 5))
    assert due(house) == CHAIN
    run(house)
    assert due(house) == set()


def delete(pattern):
    return lambda house: next(house.root.glob(pattern)).unlink()


@pytest.mark.parametrize(
    ("happening", "expected"),
    [
        (lambda house: house.write("models/daily.sql", DAILY["sql"] + " having true"), {"test_mart.daily"}),
        (lambda house: house.source(ORDERS, partition="day", max_quarantine_rate="1%"), CHAIN),
        (lambda house: house.product({"daily": DAILY, "other": OTHER}, version="1.1.0"), GOLD),
        (delete("lake/gold.duckdb"), GOLD),
        (delete("lake/silver/test_clean/t/metadata/snap-*"), BELOW_BRONZE),
        (lambda house: house.write("lake/state/test_clean.t.checks.json", '{"error": "x"}'), BELOW_BRONZE),
    ],
)
def test_an_edit_or_a_loss_is_work(settled, happening, expected):
    happening(settled)
    assert due(settled) == expected


def test_receipts_that_are_damaged_settle_nothing(settled):
    settled.write("lake/state/receipts.json", "{")
    assert due(settled) == set(settled.workspace().project.tables)


def test_what_another_writer_began_or_a_crash_left_is_work(settled):
    settled.land(order(2, 2, 1, 5))
    with pytest.raises(Killed), killed_at_commit(2, lands=True):
        settled.run()
    workspace, steps, receipts = look(settled)
    receipts.finished(steps[0], steps[0].run(workspace))  # as `--select` of Bronze does
    receipts.save()
    assert due(settled) == BELOW_BRONZE


def test_input_that_comes_during_a_run_is_work_for_the_next(settled):
    def land_after_bronze(step):
        if step.name == "raw_app__t":
            settled.land(order(3, 3, 1, 5))

    settled.land(order(2, 2, 1, 5))
    run(settled, land_after_bronze)
    assert due(settled) == CHAIN


def test_files_whose_folder_was_away_for_the_step_are_still_work(settled):
    folder = settled.land(order(2, 2, 1, 5)).parent
    workspace, steps, receipts = look(settled)
    away = folder.rename(settled.root / "away")
    outcome = steps[0].run(workspace)
    away.rename(folder)
    receipts.finished(steps[0], outcome)
    receipts.save()
    assert due(settled) == CHAIN


def test_a_blocked_table_stays_due_and_a_warning_is_still_told(house):
    house.land(order(1, 1, 1, 10))
    for severity, expected in [("block", SILVER), ("warn", set())]:
        house.source(ORDERS, checks={"small": {"sql": "select * from t where amount > 5", "severity": severity}})
        run(house)
        assert due(house) == expected
    (finding,) = look(house)[2].warnings(SILVER)["test_clean.t"]
    assert finding.check == "small"


@pytest.mark.parametrize(
    ("name", "content"), [("cut.jsonl", b'{"op": "c", '), ("broken.jsonl.gz", b"\x1f\x8bnonsense")]
)
def test_a_file_that_is_left_for_later_or_refused_keeps_its_table_due(house, name, content):
    house.source(ORDERS)
    house.write(f"landing/app/t/{name}", content)
    run(house)
    assert "raw_app.t" in due(house)


def test_a_feed_that_only_a_read_can_judge_is_always_due(house):
    pulling(house, COUNTING)
    run(house)
    assert "raw_app.t" in due(house)


def test_a_new_reference_file_is_work(house):
    valued.open_shop(house)
    run(house)
    assert due(house) == set()
    valued.publish_rates(house, 2, 3, 4)
    assert due(house) == {valued.ENRICHED}


def test_a_full_extract_settles_too(house):
    house.source({"id": "long"}, format="extract", mode="full")
    house.write("landing/app/t/all.csv", "id\n1\n")
    run(house)
    assert due(house) == set()
