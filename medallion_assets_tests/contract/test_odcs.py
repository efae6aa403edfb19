import os
import shutil
import subprocess

import pytest
import yaml

from medallion_assets.contract.odcs import write_odcs
from medallion_assets.contract.project import load_project
from medallion_assets.contract.types import SIMPLE_TYPES
from medallion_assets_tests.support import CHECKOUT
from medallion_resources.errors import UsageError


@pytest.fixture
def house(house):
    columns = {
        "id": {"type": "long", "min": 1, "description": "The order: its number."},
        "country": {"type": "string", "values": ["NO", "010"], "required": True, "min": "0"},
        "email": {"type": "string", "pii": "token", "subject": "customer"},
        "total": {"type": "decimal(12,2)", "min": "0.01", "max": 100},
        "day": {"type": "date", "min": "2020-01-01"},
        "lines": "list<struct<sku: string, sizes: list<int>, raw: binary>>",
        "parent id": {"type": "long", "references": "test_clean.t.id"},
    }
    checks = {"positive": {"sql": "select * from t where total < 0;", "severity": "warn"}}
    house.source(
        columns | {f"a_{kind}": kind for kind in SIMPLE_TYPES}, partition="day", checks=checks, tags={"a": "b"}
    )
    table = {"model": "m.sql", "inputs": {"t": "test_clean.t"}, "key": ["id"], "columns": {"id": "long"}}
    house.write("m.sql", "select id from t")
    house.write("contracts/enriched/test/e.yaml", table | {"owner": "a@example.com"})
    house.product({"g": table, "h": table}, version="2.1.0", description="Sales.")
    return house


def test_the_export_has_every_contract_with_its_types_keys_and_rules(house):
    paths = house.cli("contracts", "export").stdout.splitlines()
    assert paths == [
        str(house.root / f"odcs/{name}.odcs.yaml") for name in ("test_clean.t", "test_enriched.e", "marts")
    ]
    source, enriched, product = (yaml.safe_load((house.root / path).read_text()) for path in paths)
    columns = {column["name"]: column for column in source["schema"][0]["properties"]}
    assert [name for name, column in columns.items() if column["required"]] == ["id", "country"]
    assert columns["id"]["primaryKey"]
    assert columns["day"]["partitioned"]
    assert columns["country"]["quality"][0]["arguments"] == {"validValues": ["NO", "010"]}
    assert columns["total"]["logicalTypeOptions"] == {"minimum": 0.01, "maximum": 100}
    assert columns["email"]["classification"] == "pseudonymised"
    assert columns["lines"]["items"]["properties"][1]["items"]["physicalType"] == "int"
    assert source["schema"][0]["quality"][0]["query"].split() == (
        "select count(*) from ( select * from t where total < 0 )".split()  # noqa: SIM905
    )
    assert enriched["team"] == {"name": "a@example.com"}
    assert (product["version"], [table["name"] for table in product["schema"]]) == ("2.1.0", ["g", "h"])
    assert product["schema"][0]["properties"][0]["transformSourceObjects"] == ["test_clean.t"]


def test_an_export_into_the_contracts_is_refused(house):
    with pytest.raises(UsageError, match="outside contracts/"):
        write_odcs(load_project(house.root), house.root / "contracts/odcs")


@pytest.mark.services
def test_the_export_passes_datacontract_lint(house):
    program = shutil.which("datacontract")
    if program is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("datacontract-cli is not on PATH")

    def lint(path):
        return subprocess.run([program, "lint", path], cwd=house.root, capture_output=True, text=True, timeout=120)

    shipped = write_odcs(load_project(CHECKOUT), house.root / "shipped")
    for path in [*write_odcs(load_project(house.root), house.root / "odcs"), shipped[-1]]:
        assert (done := lint(path)).returncode == 0, done.stdout + done.stderr
    wrong = house.write("wrong.odcs.yaml", path.read_text().replace("logicalType: integer", "logicalType: long"))
    assert lint(wrong).returncode != 0
