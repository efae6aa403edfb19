import pytest

from medallion_assets.operations.preflight import preflight
from medallion_assets_tests.support import change
from medallion_resources.errors import ContractError

ENRICHED = "test_enriched.places"


@pytest.fixture
def house(house):
    house.source({"id": "long", "city": "string", "lat": {"type": "double", "pii": "restricted"}})
    return house


def model(house, name, text):
    if text.startswith("select"):
        house.write(f"{name}.sql", text)
        return f"{name}.sql"
    house.write(f"{name}.py", f"import polars as pl\ndef m(t): return {text}")
    return f"{name}:m"


def gold(house, text, columns, table="test_clean.t"):
    contract = {"model": model(house, "gold", text), "inputs": {"t": table}, "key": ["id"]}
    house.product({"g": contract | {"columns": {"id": "long"} | columns}})


def enriched(house, text, columns, table="test_clean.t", name="places"):
    contract = {"owner": "tests", "model": model(house, name, text), "inputs": {"t": table}, "key": ["id"]}
    columns = {"id": {"type": "long", "derived_from": "t.id"}} | columns
    house.write(f"contracts/enriched/test/{name}.yaml", contract | {"columns": columns})


def refused(house, column):
    with pytest.raises(ContractError, match=rf"marts.yaml.*{column}.*restricted.*may not reach Gold"):
        preflight(house.workspace())
    assert not (house.root / "lake").exists()


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("select id, lat from t", {"lat": "double"}),
        ("select id, lat as north from t", {"north": "double"}),
        ("select id, round(lat * 2) as band from (from t)", {"band": "double"}),
        ("select * from t", {"city": "string", "lat": "double"}),
        ("select id from t where lat > 0", {}),
        ("t", {"city": "string", "lat": "double"}),
        ("t.select('id', north=pl.col('lat') + 1)", {"north": "double"}),
        ("t.select('id', north=1.0)", {"north": {"type": "double", "derived_from": "t.lat"}}),
        ("select id, 1.0 as lat from t", {"lat": {"type": "double", "pii": "restricted"}}),
    ],
)
def test_a_restricted_column_that_would_reach_gold_is_a_contract_error(house, text, columns):
    gold(house, text, columns)
    refused(house, "lat")


def test_another_fault_of_a_model_is_not_blamed_on_a_restricted_column(house):
    gold(house, "select id, town from t", {"town": "string"})
    with pytest.raises(ContractError, match="town") as raised:
        preflight(house.workspace())
    assert "restricted" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("select id, lat + 1 as x from t", "double"),
        ("select id, to_json(t) as x from t", "string"),
        ("t.select('id', x='lat')", "double"),
        ("t.select('id', x='lat')", {"type": "double", "derived_from": "t.lat"}),
        ("select id, lat as x from t", {"type": "double", "derived_from": "t.id"}),
    ],
)
def test_a_restricted_column_stays_restricted_through_enriched_tables(house, text, column):
    enriched(house, text, {"x": column})
    gold(house, "select id, x from t", {"x": "double"}, ENRICHED)
    refused(house, "places.x")


def test_gold_gets_the_rest_of_the_row_and_what_is_declared_safe(house):
    columns = {"city": "string", "lat": "double", "band": {"type": "double", "safe_for_gold": True}}
    enriched(house, "select id, city, lat, floor(lat) as band from t", columns)
    gold(house, "select id, to_json(t)::varchar as whole from t", {"whole": "string"}, ENRICHED)
    house.land(change("c", 1, {"id": 1, "city": "Porto", "lat": 41.14961}))
    house.run()
    [(whole,)] = house.gold("select whole from test_mart.g")
    assert '"city":"Porto"' in whole
    assert '"band":41.0' in whole
    assert "41.149" not in whole
    assert house.rows(ENRICHED, "lat") == [(41.14961,)]
    assert house.iceberg(ENRICHED).properties["write.metadata.metrics.column.lat"] == "none"


@pytest.mark.parametrize("text", ["select id, city from t", "t.select('id', 'city')"])
def test_a_plain_value_cannot_be_passed_off_as_a_token(house, text):
    token = {"type": "string", "pii": "token"}
    gold(house, text, {"city": token})
    with pytest.raises(ContractError, match="city is `pii: token`, but it is made from no token"):
        house.workspace()
    house.source({"id": "long", "city": token})
    house.land(change("c", 1, {"id": 1, "city": "Oslo"}))
    house.run()
    assert len(house.rows("test_mart.g", "city")[0][0]) == 64


def test_a_reference_source_cannot_promise_tokens(house):
    people = {"files": "people.csv", "key": "email", "columns": {"email": {"type": "string", "pii": "token"}}}
    contract = {"owner": "tests", "model": model(house, "e", "select id from t"), "inputs": {"t": "test_clean.t"}}
    contract |= {"sources": {"people": people}, "key": ["id"], "columns": {"id": "long"}}
    house.write("contracts/enriched/test/e.yaml", contract)
    with pytest.raises(ContractError, match="a reference source is kept as it is"):
        house.workspace()
