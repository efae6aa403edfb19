import hashlib

import pytest

from medallion_assets.operations.trace import trace
from medallion_assets_tests.layers.enriched.shop import ENRICHED, open_shop, order
from medallion_assets_tests.support import change
from medallion_resources.errors import MedallionError, UsageError


def test_an_aggregate_leads_to_the_bytes_of_its_input_rows(house):
    open_shop(house)
    house.land(*(order(number, 2) for number in range(3, 7)))
    daily = {"sql": "select day, count(*) n from v group by 1", "key": ["day"], "partition": "day"}
    inputs = {"v": {"table": ENRICHED, "by": "partition"}}
    house.product({"daily": daily | {"inputs": inputs, "columns": {"day": "date", "n": "long"}}})
    house.run()
    workspace = house.workspace()
    (row,) = trace(workspace, "daily", ["day=2026-03-02"]).rows
    (read,) = row.inputs
    assert (row.release, read.count, [each.key["id"] for each in read.rows]) == ("marts-1", 5, [2, 3, 4])
    for sample in read.rows:
        assert (house.root / f"lake/reference/{sample.references['rates']}.parquet").exists()
        record = sample.inputs[0].rows[0].record
        line = (house.root / record.file).read_bytes().splitlines()[record.line - 1]
        assert record.sha256 == hashlib.sha256(line).hexdigest()
    for condition, message in {"dya=1": "Did you mean day", "day=soon": "not of type date", "day": "COLUMN="}.items():
        with pytest.raises(UsageError, match=message):
            trace(workspace, "daily", [condition])
    with pytest.raises(MedallionError, match="No row"):
        trace(workspace, "daily", ["day=2020-01-01"])


def test_a_row_found_by_its_plain_email_shows_where_a_left_out_value_came_from(house):
    email = {"type": "string", "pii": "token", "case": "lower"}
    house.source({"id": "long", "email": email, "bio": {"type": "string", "pii": "restricted"}})
    left_out = {"email": "a@example.com", "bio": "__debezium_unavailable_value"}
    house.land(
        change("c", 1, {"id": 1, **left_out, "bio": "long"}),
        change("d", 2, before={"id": 1}),
        change("c", 2, {"id": 2, **left_out}),
        {"topic": "people", "partition": 0, "offset": 7, "key": None, "value": change("u", 3, {"id": 2, **left_out})},
    )
    house.run()
    (row,) = trace(house.workspace(), "t", ["email=A@Example.com"]).rows
    assert (row.change.op, row.record.topic, row.record.offset) == ("u", "people", 7)
    assert [each.record.line for each in row.history] == [3, 4]
    assert (row.filled_from["bio"].record.line, row.values["bio"]) == (1, "(restricted)")
    assert trace(house.workspace(), "raw_app.t", ["_line=4"]).rows[0].record == row.record
