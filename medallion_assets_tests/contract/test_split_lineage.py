import pytest

from medallion_assets_tests.support import invoke
from medallion_resources.errors import ContractError

RESTRICTED = {"type": "string", "pii": "restricted"}
COLUMNS = {"id": "long", "day": "date", "address": RESTRICTED, "kind": "string", "label": "string", "zone": "string"}


def restricted_by(house, body, columns=COLUMNS, **options):
    house.write("rules.py", f"import polars as pl\n\n\ndef split(rows, zones):\n    return {body}\n")
    house.write("zones.csv", "place,zone\n")
    house.source(columns, format="events", split="rules:split", mappings={"zones": "zones.csv"}, **options)
    return {column.name for column in house.workspace().project.tables["test_clean.t"].columns if column.restricted}


@pytest.mark.parametrize(
    ("body", "made"),
    [
        ("rows.with_columns(label=pl.format('To: {}', 'address'), zone=pl.col('kind'))", {"label"}),
        ("rows.with_columns(label=pl.col('kind').str.to_uppercase())", set()),
        ("rows.with_columns(x=pl.col('address')).with_columns(pl.col('label').fill_null(pl.col('x')))", {"label"}),
        ("rows.with_columns(label=pl.when(pl.col('address').str.contains('Lane')).then(pl.lit('a')))", {"label"}),
        ("rows.with_columns(label=pl.concat_str(pl.exclude('_row')))", {"label"}),
        ("rows.with_columns(label=pl.col('address').map_elements(str.upper, pl.String))", {"label"}),
        ("rows.with_columns(label=pl.col('phone'))", {"label"}),
        ("rows.with_columns(label=pl.lit('a'), zone=pl.col('address'))", {"zone"}),
        ("rows.drop('zone').join(zones, left_on='address', right_on='place', how='left')", {"zone"}),
        ("rows.drop('zone').join(zones, left_on='kind', right_on='place', how='left')", set()),
        ("rows.drop('label').with_columns(label='address').rename({'label': 'kind', 'kind': 'label'})", {"kind"}),
        # With no plan to go by, each column that the code or a mapping table names may be made from the address.
        ("rows.collect().with_columns(label='address')", {"label", "zone"}),
        ("rows.collect().with_columns(label='kind')", set()),
        ("rows.collect().with_columns(pl.sql_expr('upper(address) as label'))", {"label", "zone"}),
        ("rows.collect().with_columns(label=pl.coalesce(pl.col(pl.String)))", {"label"}),
    ],
)
def test_a_column_is_restricted_if_the_function_makes_it_from_a_restricted_one(house, body, made):
    assert restricted_by(house, body, split_fields={"phone": RESTRICTED}) == {"address", *made}


@pytest.mark.parametrize(
    ("value", "is_restricted"),
    [
        ("pl.col('email')", True),
        ("pl.format('To: {}', pl.col('email').str.to_uppercase())", True),
        ("pl.coalesce('kind', 'email')", True),
        ("pl.col('email').str.split('@').list.last()", False),
        ("pl.col('email').str.replace_all('[0-9]', '*')", False),
        ("pl.col('email').is_null().cast(pl.String)", False),
    ],
)
def test_a_copy_of_a_tokens_clear_value_is_restricted_and_a_part_of_it_is_not(house, value, is_restricted):
    columns = {"id": "long", "email": {"type": "string", "pii": "token"}, "kind": "string", "label": "string"}
    assert restricted_by(house, f"rows.with_columns(label={value})", columns) == ({"label"} if is_restricted else set())


@pytest.mark.parametrize("opener", ["open", "getattr(__builtins__, 'get')('op' + 'en')"])
def test_loading_the_contracts_lets_no_function_write_a_file(house, opener):
    file = house.root / "written"
    restricted_by(house, f"{opener}({str(file)!r}, 'w').close() or rows")
    assert not file.exists()


def test_a_function_that_takes_a_data_frame_is_traced_too(house):
    restricted_by(house, "rows")
    text = "def split(rows: pl.DataFrame, zones):\n    return rows.with_columns(label='address', zone='kind')\n"
    house.write("rules.py", f"import polars as pl\n\n\n{text}")
    assert house.workspace().project.tables["test_clean.t"].private_columns == {"address", "label"}


def test_such_a_column_is_stored_and_reaches_gold_only_if_it_is_declared_safe(house):
    body = "rows.with_columns(label=pl.col('address').str.head(2))"
    restricted_by(house, body)
    house.land({"id": 1, "address": "12 Quince Lane"})
    labels = {"sql": "select id, label from t", "inputs": {"t": "test_clean.t"}, "key": ["id"]}
    house.product({"labels": labels | {"columns": {"id": "long", "label": "string"}}})
    with pytest.raises(ContractError, match="label, which is restricted"):
        house.run()
    assert house.rows("test_clean.t", "label") == [("12",)]
    assert "label, which is restricted" in invoke(house, "contracts", "check", status=2)
    restricted_by(house, body, COLUMNS | {"label": {"type": "string", "safe_for_gold": True}})
    house.run()
    assert house.gold("select label from test_mart.labels") == [("12",)]


def test_a_partition_is_not_made_from_a_restricted_column(house):
    with pytest.raises(ContractError, match="may make day from a restricted column"):
        restricted_by(house, "rows.with_columns(day=pl.col('address').str.to_date('%F'))", partition="day")
