import math
import random
from decimal import Decimal
from fractions import Fraction

import polars as pl
import pytest

from medallion_assets.models import divide_money, from_minor_units
from medallion_resources.errors import ContractError


def quotients(amounts, divisors, **options):
    return pl.DataFrame({"a": amounts, "b": divisors}).select(divide_money("a", by="b", **options))["a"].to_list()


@pytest.mark.parametrize(("places", "divisor_places", "scale"), [(2, 6, 2), (2, 0, 2), (8, 1, 0), (0, 0, 4), (4, 2, 2)])
def test_a_quotient_is_the_exact_fraction_rounded_once_half_away_from_zero(places, divisor_places, scale):
    chance = random.Random(places)

    def numbers(places):
        wholes = (chance.choice((-1, 1)) * chance.randint(1, 10 ** chance.choice((1, 3, 20))) for _ in range(2000))
        return [Decimal(whole).scaleb(-places) for whole in wholes]

    def rounded(exact):
        return Fraction(math.floor(abs(exact) * 10**scale + Fraction(1, 2)), 10**scale) * (1 if exact > 0 else -1)

    amounts, divisors = numbers(places), numbers(divisor_places)
    assert list(map(Fraction, quotients(amounts, divisors, scale=scale))) == [
        rounded(Fraction(amount) / Fraction(divisor)) for amount, divisor in zip(amounts, divisors, strict=True)
    ]


def test_a_missing_side_or_a_zero_divisor_gives_null():
    assert quotients([None, 1, 1, 0], [1, None, 0, 5]) == [None, None, None, 0]


def test_it_divides_by_a_constant_and_inside_an_aggregation():
    rows = pl.LazyFrame({"day": [1, 1, 2], "paid": [Decimal("0.01"), Decimal("0.04"), Decimal("9.99")]})
    means = rows.group_by("day").agg(mean=divide_money(pl.col("paid").sum(), by=pl.len())).sort("day")
    assert means.collect()["mean"].to_list() == [Decimal("0.03"), Decimal("9.99")]
    net = rows.select(divide_money("paid", by=Decimal("1.19"))).collect()
    assert net["paid"].to_list() == [Decimal("0.01"), Decimal("0.03"), Decimal("8.39")]
    assert rows.clear().select(divide_money("paid", by=2)).collect().schema == {"paid": pl.Decimal(38, 2)}


def test_a_float_or_an_overflow_is_refused():
    with pytest.raises(ContractError, match="not exact"):
        quotients([Decimal("1.00")], [1.1])
    with pytest.raises(ContractError, match="more than 38 digits"):
        quotients([Decimal(10**35)], [Decimal("1.000001")])


def test_minor_units_follow_the_currency_and_are_never_rounded():
    rows = pl.DataFrame({"minor": [450, 450, -4500, 4501, 450], "currency": ["EUR", "JPY", "KWD", "KWD", None]})
    amounts = rows.select(from_minor_units("minor", "currency")).to_series().to_list()
    assert amounts == [Decimal("4.50"), 450, Decimal("-4.50"), None, None]
    assert rows.select(from_minor_units("minor", "currency", scale=3)).item(3, 0) == Decimal("4.501")
