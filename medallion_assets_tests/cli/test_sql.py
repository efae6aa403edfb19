import csv
import io
import json
from decimal import Decimal

import pytest

from medallion_assets_tests.shop import open_shop, order
from medallion_assets_tests.support import Lakehouse, invoke


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    house = open_shop(Lakehouse(tmp_path_factory.mktemp("shop")))
    for number in (1, 2):
        house.land(order(number, number, 1, "0.25"))
        house.run()
    return house


def test_json_is_an_array_of_objects_with_exact_numbers(shop):
    query = """select day, revenue, 12345678901234567.89 as big, 'a"b' as text, null as nothing, 'nan'::double as nan,
               [0.5, 1.0] as list, timestamptz '2026-03-01 10:00:00+02' as moment from test_mart.daily"""
    assert json.loads(invoke(shop, "sql", "--format", "json", query), parse_float=Decimal) == [
        {
            "day": "2026-03-01",
            "revenue": Decimal("0.50"),
            "big": Decimal("12345678901234567.89"),
            "text": 'a"b',
            "nothing": None,
            "nan": "nan",
            "list": [Decimal("0.5"), 1],
            "moment": "2026-03-01T08:00:00+00:00",
        }
    ]
    assert json.loads(invoke(shop, "sql", "--format", "json", "select 1 where false")) == []


def test_csv_keeps_text_as_text_in_a_spreadsheet(shop):
    query = """select '=1+1' as "=a", '+351912345678' as b, -5 as c, e'x,"y"\\nz' as d, null as e"""
    rows = list(csv.reader(io.StringIO(invoke(shop, "sql", "--format", "csv", query))))
    assert rows == [["'=a", "b", "c", "d", "e"], ["'=1+1", "+351912345678", "-5", 'x,"y"\nz', ""]]


def test_a_table_shows_control_characters_and_obeys_none(shop):
    assert r"\x1b[2J" in invoke(shop, "sql", "select chr(27) || '[2J' as text")


def test_other_layers_and_earlier_releases_are_in_view_only_when_asked_for(shop):
    assert "--all-layers" in invoke(shop, "sql", "from test_clean.t", status=2)
    assert invoke(shop, "sql", "--all-layers", "--format", "csv", "select count(*) as n from raw_app.t") == "n\n2\n"
    assert (
        invoke(shop, "sql", "--release", "marts-1", "--format", "csv", "select revenue from test_mart.daily")
        == "revenue\n0.25\n"
    )
    assert "The latest: marts-2" in invoke(shop, "sql", "--release", "marts-9", "select 1", status=2)


@pytest.mark.parametrize(
    "query", ["drop table test_mart.daily", "select 1; select 2", "", "selec 1", "select 'a'::int"]
)
def test_a_wrong_query_is_a_sentence_and_exit_2(shop, query):
    assert invoke(shop, "sql", query, status=2).count("\n") == 1
    assert shop.gold("select count(*) from test_mart.daily") == [(1,)]


def test_a_pivot_is_a_query_unless_it_is_written_somewhere(shop):
    pivot = "pivot (select day, revenue from test_mart.daily) on day using sum(revenue)"
    assert json.loads(invoke(shop, "sql", "--format", "json", pivot + ";")) == [{"2026-03-01": 0.5}]
    assert "read-only" in invoke(shop, "sql", f"create table kept as {pivot}", status=2)


def test_json_stays_valid_with_a_nan_within_a_value(shop):
    query = """select {'n': ['nan'::double, '-inf'::double, 1.5], 'NaN': 'a "NaN'} as nested"""
    printed = invoke(shop, "sql", "--format", "json", query)
    assert json.loads(printed) == [{"nested": {"n": ["NaN", "-Infinity", 1.5], "NaN": 'a "NaN'}}]
