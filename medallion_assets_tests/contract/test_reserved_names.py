import ast
import json
import re

import pytest

from medallion_assets.contract.fields import is_reserved
from medallion_assets_tests.shop import ORDERS, order
from medallion_assets_tests.support import CHECKOUT, invoke
from medallion_resources.errors import ContractError

# These never add a column to a model's rows.
APART = ("cli", "contract/purity", "decode", "domains", "layers/bronze", "layers/silver", "operations/infer")
APART += ("orchestration",)
NO_COLUMNS = {"_col_", "_committing", "_days", "_evolved", "_expr", "_findings", "_items", "_manifests", "_mart"}
NO_COLUMNS |= {"_medallion_code_", "_ran", "_uncommitted", "_was_blocked", "_writer"}


def underscore_names(tree):
    """Those that the code may give a column: in a text, in SQL, or as a keyword of Polars."""
    suffixes = set()  # such as "_id" in f"{name}_id"
    for node in ast.walk(tree):
        if isinstance(node, ast.JoinedStr):
            suffixes.update(node.values[1:])
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("endswith", "removesuffix"):
            suffixes.update(node.args)
        elif isinstance(node, ast.keyword) and re.match(r"_[a-z]", node.arg or ""):
            yield node.arg
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            text = f"x{node.value}" if node in suffixes else node.value
            yield from re.findall(r"""(?:^|(?<=[\s"'(,.]))_[a-z]\w*""", text)


def test_every_name_that_the_engine_puts_beside_a_model_s_columns_is_reserved():
    root = CHECKOUT / "medallion_assets"
    files = [file for file in root.rglob("*.py") if not file.relative_to(root).as_posix().startswith(APART)]
    used = {name: file.name for file in files for name in underscore_names(ast.parse(file.read_text()))}
    assert "_batch" in used
    free = {name: file for name, file in used.items() if not is_reserved(name) and name not in NO_COLUMNS}
    assert free == {}, "Add them to contract/reserved_names.py, or to NO_COLUMNS here."


@pytest.mark.slow
def test_a_select_may_give_other_names_that_start_with_an_underscore(house):
    house.source(ORDERS, partition="day")
    first = "select id as _id, day as _loaded_on, amount as __Gross from test_clean.t"
    house.product(
        {
            "first": {"sql": first, "key": ["_id"], "partition": "_loaded_on"},
            "second": {"sql": "from test_mart.first", "checks": {"signs": {"sql": "from second where __Gross < 0"}}},
            "versions": {"effective_dated": {"of": "test_mart.first", "key": ["_id"], "by": "_loaded_on"}},
        }
    )
    house.land(order(1, 1, 1, 5), order(2, 2, 2, 6))
    house.run()
    house.land(order(3, 1, 2, 7, op="u"))
    house.run()

    assert house.gold("select _id, day(_loaded_on), __Gross from test_mart.second order by 1") == [(1, 2, 7), (2, 2, 6)]
    assert house.rows("test_mart.versions", "_id", "__Gross") == [(1, 7), (2, 6)]
    assert "__Gross" in str(json.loads(invoke(house, "trace", "test_mart.first", "_id=1", "--format", "json")))
    invoke(house, "verify")


@pytest.mark.parametrize("name", ["_day", "_DAY", "_pos"])
def test_a_reserved_name_is_refused_as_such(house, name):
    house.source(ORDERS)
    house.product({"first": {"sql": f"select id as {name} from test_clean.t"}})
    with pytest.raises(ContractError, match=f"'{name}', which is reserved"):
        house.workspace()
