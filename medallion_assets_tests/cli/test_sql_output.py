import csv
import datetime as dt
import json
import uuid
from decimal import Decimal

import fastexcel
import openpyxl
import pyarrow.parquet as pq
import pytest

from medallion_assets_tests.shop import DAILY, ORDERS, order
from medallion_assets_tests.support import Lakehouse, invoke
from medallion_resources import duck

EXTENSIONS = ["parquet", "csv", "xlsx"]
FORMULAS = ["=1+1", "+cmd|' /C calc'!A0", "-2+3", "@SUM(A1)", "{=1+1}", "https://example.org", "<r>a & b</r>", "007"]
REVENUE = 'What\'s "paid", in €.'


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    house = Lakehouse(tmp_path_factory.mktemp("shop"))
    house.source(ORDERS | {"amount": {"type": "decimal(12,2)", "description": "Gross."}}, partition="day")
    columns = DAILY["columns"] | {"revenue": {"type": "decimal(18,2)", "description": REVENUE}}
    house.product({"daily": DAILY | {"columns": columns, "description": "Sales by day."}})
    house.land(order(1, 1, 1, "0.25"))
    house.run()
    return house


def written(shop, file, query, *options):
    invoke(shop, "sql", query, "--output", file, *options)
    return file


def sheet_of(file):
    return list(openpyxl.load_workbook(file).active.iter_rows())


def test_parquet_keeps_types_and_values(shop, tmp_path):
    query = """select day, revenue, 12345678901234567.89 as exact, sum(9007199254740993) over () as total,
        timestamptz '2026-03-01 10:00:00.000001+02' as moment, [{'a b': 9007199254740993::hugeint, 'c': 'x'}] as nested,
        map {'k': 9007199254740993::hugeint} as mapped, (1, 9007199254740993::hugeint) as pair,
        union_value(n := 9007199254740993::hugeint) as either, interval '-1 microsecond' as span,
        '10:00:00+02'::timetz as clock, uuid '00000000-0000-0000-0000-000000000001' as id, '=1+1' as "a ""b"
        from test_mart.daily"""
    table = pq.read_table(written(shop, tmp_path / "it's [new]*/a.PARQUET", query))
    big = Decimal(9007199254740993)
    assert table.to_pylist() == [
        {
            "day": dt.date(2026, 3, 1),
            "revenue": Decimal("0.25"),
            "exact": Decimal("12345678901234567.89"),
            "total": big,
            "moment": dt.datetime(2026, 3, 1, 8, 0, 0, 1, dt.UTC),
            "nested": [{"a b": big, "c": "x"}],
            "mapped": [("k", big)],
            "pair": {"element1": 1, "element2": big},
            "either": {"element1": 0, "n": big},
            "span": "-00:00:00.000001",
            "clock": "10:00:00+02",
            "id": uuid.UUID(int=1),
            'a "b': "=1+1",
        }
    ]
    assert str(table.schema.field("revenue").type) == "decimal128(18, 2)"


def test_a_csv_file_is_what_the_command_prints(shop, tmp_path):
    query = """select range as n, '=1+1' as "=a", '=1'::blob as b, e'é,"\\r\\n' as c, 12345678901234567.89 as d
               from range(25000)"""
    file = written(shop, tmp_path / "a.csv", query, "--format", "csv")
    assert file.read_bytes().decode() == invoke(shop, "sql", "--format", "csv", query)
    with file.open(newline="", encoding="utf-8") as stream:
        header, *rows = csv.reader(stream)
    assert header == ["n", "'=a", "b", "c", "d"]
    assert rows == [[str(n), "'=1+1", "'=1", 'é,"\r\n', "12345678901234567.89"] for n in range(25000)]


def test_excel_gets_numbers_dates_and_booleans_as_such(shop, tmp_path):
    query = """select day, revenue, 999999999999999 as n, 0.1::double + 0.2 as f, 0.1::float as g, true as b, null as z,
        timestamptz '2026-03-01 10:00:00.123+02' as moment, time '23:59:59' as clock, 'nan'::double as nan,
        [1.50, null] as list from test_mart.daily"""
    _, row = sheet_of(written(shop, tmp_path / "a.xlsx", query))
    moment = dt.datetime(2026, 3, 1, 8, 0, 0, 123000)
    assert [cell.value for cell in row] == [
        *(dt.datetime(2026, 3, 1), 0.25, 999999999999999, 0.1 + 0.2, 0.1, True, None),
        *(moment, dt.time(23, 59, 59), "nan", "[1.50, NULL]"),
    ]
    assert row[1].number_format == "0.00"
    assert "UTC" in row[7].number_format


@pytest.mark.parametrize(
    ("kind", "texts"),
    [
        ("bigint", ["1", "9007199254740993"]),
        ("decimal(19,2)", ["1.50", "12345678901234567.89"]),
        ("date", ["2026-03-01", "1899-12-31"]),
        ("date", ["2026-03-01", "infinity"]),
        ("timestamptz", ["2026-03-01 00:00:00+00", "2026-03-01 00:00:00.000001+00"]),
    ],
)
def test_a_column_that_excel_would_change_is_text_and_the_command_says_so(shop, tmp_path, kind, texts):
    said = invoke(shop, "sql", f"select unnest({texts})::{kind} as v", "--output", tmp_path / "a.xlsx")
    assert [cell.value for (cell,) in sheet_of(tmp_path / "a.xlsx")] == ["v", *texts]
    assert "v is written as text" in said


def test_text_stays_text_in_excel(shop, tmp_path):
    texts = [*FORMULAS, " a\nb ", "\x1b_x0041_😀"]
    listed = ", ".join("'" + text.replace("'", "''") + "'" for text in texts)
    file = written(shop, tmp_path / "a.xlsx", f'select unnest([{listed}]) as "=A1"')
    assert {(cell.data_type, cell.hyperlink) for (cell,) in sheet_of(file)} == {("s", None)}
    assert fastexcel.read_excel(file).load_sheet(0).to_arrow().to_pydict() == {"=A1": texts}


@pytest.mark.parametrize(
    ("query", "limit"),
    [
        ("from range(1048576)", "1,048,575 rows"),
        ("from range(1000000000000)", "1,048,575 rows"),
        ("select repeat('😀', 16384) as long", "32,767"),
        (f"select {', '.join(f'1 as c{n}' for n in range(16385))}", "16,384"),
    ],
    ids=["rows", "endless", "text", "columns"],
)
@pytest.mark.slow
def test_what_excel_cannot_hold_is_refused(shop, tmp_path, query, limit):
    assert limit in invoke(shop, "sql", query, "--output", tmp_path / "a.xlsx", status=2)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("extension", EXTENSIONS)
@pytest.mark.slow
def test_only_a_whole_result_replaces_a_file(shop, tmp_path, extension):
    file = tmp_path / f"a.{extension}"
    file.write_text("earlier")
    file.chmod(0o600)
    late_failure = "select if(range < 300000, range, error('too far')) from range(300001)"
    assert "The query failed" in invoke(shop, "sql", late_failure, "--output", file, status=2)
    assert (list(tmp_path.iterdir()), file.read_text()) == ([file], "earlier")

    written(shop, file, "from test_mart.daily where false")
    readers = {
        "parquet": lambda: pq.read_schema(file).names,
        "csv": lambda: file.read_text().strip().split(","),
        "xlsx": lambda: [cell.value for row in sheet_of(file) for cell in row],
    }
    assert readers[extension]() == ["day", "orders", "revenue", "updated_at"]
    assert (list(tmp_path.iterdir()), file.stat().st_mode & 0o777) == ([file], 0o600)


def test_a_file_that_cannot_be_meant_is_refused(shop, tmp_path):
    def refusal(*options):
        return invoke(shop, "sql", "select 1", "--output", *options, status=2)

    data_file = next(shop.root.glob("lake/gold/**/*.parquet"))
    (tmp_path / "link.parquet").symlink_to(data_file)
    (tmp_path / "folder.csv").mkdir()
    before = data_file.read_bytes()
    assert ".parquet, .csv or .xlsx" in refusal(tmp_path / "a.xls")
    assert ".parquet, .csv or .xlsx" in refusal("")
    assert "Remove --format" in refusal(tmp_path / "a.csv", "--format", "json")
    assert "folder" in refusal(tmp_path / "folder.csv")
    assert "local file" in refusal("s3://bucket/a.csv")
    assert "within the lake" in refusal(data_file)
    assert "within the lake" in refusal(tmp_path / "link.parquet")
    assert data_file.read_bytes() == before


@pytest.mark.parametrize(
    "query",
    [
        "from test_clean.t",
        "drop table test_mart.daily",
        "select 1) to '{other}' --",
        "select 1; copy (select 1) to '{other}'",
        "explain analyze copy (select 1) to '{other}'",
        "explain /* é€€€€€€€€€ */ (analyze, format json) copy (select 1) to '{other}'",
    ],
)
def test_a_file_is_no_way_round_what_the_command_refuses(shop, tmp_path, query):
    invoke(shop, "sql", query.format(other=tmp_path / "other.csv"), "--output", tmp_path / "a.csv", status=2)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("start", ["explain", "explain analyze", "/* €€€ */ explain (analyze, format json)"])
def test_a_query_can_be_explained(shop, start):
    assert "daily" in invoke(shop, "sql", f"{start} select sum(revenue) from test_mart.daily")


def printed(shop, query, *options):
    return json.loads(invoke(shop, "sql", query, "--format", "json", *options))


@pytest.mark.parametrize("options", [[], ["--all-layers"], ["--release", "marts-1"], ["--as-of", "2100-01-01"]])
def test_describe_shows_descriptions(shop, options):
    rows = printed(shop, 'DESCRIBE test_mart."Daily";', *options)
    assert [(row["column_name"], row["description"]) for row in rows] == [
        ("day", None),
        ("orders", None),
        ("revenue", REVENUE),
        ("updated_at", "When the row last changed."),
    ]


@pytest.mark.slow
def test_describe_follows_an_edited_description(house):
    house.source(ORDERS)
    house.land(order(1, 1, 1, 5))
    for about in ("First.", "Second."):
        house.product({"one": {"sql": "select id from test_clean.t", "columns": {"id": {"description": about}}}})
        house.run()
        assert printed(house, "describe test_mart.one")[0]["description"] == about


def test_describe_covers_other_layers_and_the_list_of_tables(shop):
    assert printed(shop, "desc test_clean.t", "--all-layers")[2]["description"] == "Gross."
    assert [(row["name"], row["description"]) for row in printed(shop, "describe")] == [("daily", "Sales by day.")]


@pytest.mark.parametrize(
    "query",
    [
        "describe select -revenue as revenue from test_mart.daily",
        "describe select * replace (0 as revenue) from test_mart.daily",
        "summarize test_mart.daily",
        "from test_mart.daily order by day desc",
    ],
)
def test_other_queries_get_no_description(shop, query):
    assert "description" not in printed(shop, query)[0]


@pytest.mark.parametrize("options", [[], ["--release", "marts-1"]])
def test_show_tables_lists_those_of_every_schema(shop, options):
    assert printed(shop, "SHOW tables;", *options) == [{"name": "test_mart.daily", "description": "Sales by day."}]


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_csv_has_no_formula_whichever_separator_a_spreadsheet_splits_it_by(shop, separator):
    texts = ["x;=1+1", "x\t@A1", "x\n=1", "x\r+A1", 'x;"=1"', "x;-1;-A1;;=1", "x;-1\t*A1", "x\t-1;A1", "=1;=2"]
    cells = ", ".join(duck.literal(text) for text in texts)
    query = f"""select 'a' as "b;=1", text, [text], {{'a': text}}, map {{'a': text}} from unnest([{cells}]) t(text)"""
    lines = invoke(shop, "sql", query, "--format", "csv").splitlines(keepends=True)
    found = [cell for row in csv.reader(lines, delimiter=separator) for cell in row]
    assert [cell for cell in found if cell.startswith(("=", "+", "-", "@")) and cell != "-1"] == []


def test_csv_keeps_ordinary_text_that_has_a_semicolon_or_a_tab(shop):
    texts = ["a;b", "a; b = c", "1;-2.5;+3", "a\t-2\tb", "a;-", "a@b.pt;c@d.pt", "a\nb", ""]
    query = f"select unnest([{', '.join(map(duck.literal, texts))}]) as text"
    lines = invoke(shop, "sql", query, "--format", "csv").splitlines(keepends=True)
    assert [text for (text,) in csv.reader(lines)] == ["text", *texts]


def test_describe_says_which_columns_are_required_as_the_release_and_the_catalogue_do(house):
    house.source(ORDERS)
    house.land(order(1, 1, 1, 5))
    table = {"sql": "select id, amount from test_clean.t"}
    house.product({"one": table | {"columns": {"id": {"required": True}}}})
    house.run()
    house.product({"one": table | {"columns": {"amount": {"required": True}}}}, version="2.0.0")
    for options in ([], ["--all-layers"], ["--release", "marts-1"], ["--as-of", "2999-01-01"]):
        rows = printed(house, "describe test_mart.one", *options)
        assert [row["column_name"] for row in rows if row["null"] == "NO"] == ["id"]

    house.write("contracts/data-products/marts.yaml", "broken")
    assert printed(house, "describe test_mart.one")[0]["column_name"] == "id"
