"""A Polars model's `by`, `lookback` and `per` are proven or tested, and a false one changes no row."""

import pytest

from medallion_assets.layers.derived import claims, inputs
from medallion_assets.operations.plans import how_built
from medallion_assets_tests.shop import DAILY, money, open_shop, order, revenue

SUMS = "t.group_by('day').agg(orders=pl.len(), revenue=pl.col('amount').sum())"
RUNNING = f"{SUMS}.sort('day').with_columns(pl.col('revenue').cum_sum())"


def shop(house, body):
    house.write("models/daily.py", f"import polars as pl\ndef daily(t):\n    return {body}")
    return open_shop(house, {"daily": {k: v for k, v in DAILY.items() if k != "sql"} | {"model": "models.daily:daily"}})


@pytest.mark.parametrize(
    ("body", "is_proven"),
    [
        (SUMS, True),
        (SUMS.replace("t.", "t.filter(pl.col('amount') == pl.col('amount').max().over('day')).", 1), True),
        (SUMS.replace("t.", "t.join(t.select('day').unique(), on='day', how='semi').", 1), True),
        (SUMS.replace("t.", "t.filter(pl.col('amount') == pl.col('amount').max()).", 1), False),
        (SUMS.replace("t.", "t.filter(pl.col('id').is_in(pl.col('id').max().implode())).", 1), False),
        (SUMS.replace("t.", "t.unique('amount').", 1), False),
        (SUMS.replace("t.", "t.with_row_index().filter(index=0).", 1), False),
        (SUMS.replace("t.", "t.filter(pl.col('id').cum_sum().over('day', order_by='id') > 1).", 1), True),
        (
            SUMS.replace("t.", "t.filter(pl.col('id').cum_sum().over('day', order_by=pl.col('id').shift()) > 1).", 1),
            False,
        ),
        (f"{SUMS}.head(1)", False),
        (f"{SUMS}.sort('day').top_k(1, by='day')", False),
        (f"{SUMS} if t.collect().height < 2 else {RUNNING}", False),
        (RUNNING, False),
    ],
)
def test_only_a_plan_that_keeps_to_its_day_is_proven(house, body, is_proven):
    (built,) = how_built(shop(house, body).workspace())
    assert (built.by, built.proven) == ("day", is_proven)


@pytest.fixture(params=["few rows", "many rows"])
def size(request, monkeypatch):
    if request.param == "many rows":
        monkeypatch.setattr(claims, "FEW_ROWS", 0)
        monkeypatch.setattr(inputs, "GROUP_ROWS", 1)


def test_a_claim_that_held_for_one_day_fails_with_the_second_and_the_table_is_built_whole(house, size):
    shop(house, RUNNING).land(order(1, 1, 1, 10))
    assert house.run()["test_mart.daily"].notes == []
    house.land(order(2, 2, 2, 20))
    assert "built whole from now on" in house.run()["test_mart.daily"].notes[0]
    assert revenue(house) == money({1: 10, 2: 30})
    house.land(order(3, 3, 1, 1))
    assert house.run()["test_mart.daily"].notes == []
    assert revenue(house) == money({1: 11, 2: 31})
    assert "to be false" in how_built(house.workspace())[0].how


def test_a_model_that_moves_its_rows_to_far_days_loses_none(house, size):
    shop(house, f"{SUMS}.with_columns(pl.col('day').dt.offset_by('9d'))").land(order(1, 1, 1, 10), order(2, 2, 2, 5))
    house.run()
    assert revenue(house) == money({10: 10, 11: 5})


def test_an_expression_that_a_module_builds_as_it_loads_is_exact_too(house):
    shop(house, "t.group_by('day').agg(orders=pl.len() - 2 + LESS, revenue=pl.sum('amount'))")
    path = house.root / "models/daily.py"
    path.write_text(f"{path.read_text()}\nLESS = pl.len() - pl.len() * 2")
    house.land(order(1, 1, 1, 10))
    house.run()
    assert house.rows("test_mart.daily", "orders") == [(-2,)]


def test_a_true_claim_that_cannot_be_proven_goes_on_by_day(house, size):
    shop(house, f"{SUMS}.collect()").land(order(1, 1, 1, 10), order(2, 2, 2, 20))
    house.run()
    house.land(order(3, 3, 3, 1))
    ran = house.run()
    assert (ran["test_mart.daily"].notes, ran.changed_days("test_mart.daily")) == ([], {"2026-03-03"})
    assert how_built(house.workspace())[0].by == "day"
