"""dbt's tests and constraints as checks."""

import re
from collections.abc import Collection, Iterator
from typing import ClassVar

from medallion_assets.contract.fields import Severity
from medallion_assets.contract.table import Check
from medallion_resources import duck
from medallion_resources.dbt_compiler.messages import Constraint, Node, Test
from medallion_resources.dbt_compiler.text_columns import is_kept_as_text, with_own_types

_BUILT_IN = {"schema", "unique_key", "row_count", "not_waiting", "references", "required_references"}
_BUILT_IN |= {"freshness", "published_on_time"}
_LONGEST_NAME = 90
_ANY_ROW = ("count(*)", "!=0"), ("count(*)", ">0")
_OF_ONE_ROW = {"not_null", "accepted_values", "accepted_range", "not_accepted_values", "not_empty_string"}
_OF_A_KEY = {"unique", "unique_combination_of_columns"}
_VALUE_COLUMNS = {"unique": "unique_field", "accepted_values": "value_field", "relationships": "from_field"}
_BEYOND_THRESHOLD = """with failures as (
{rows}
)
select failures.* from (select {measure} {condition} as is_met from failures) as verdict
left join failures on true where verdict.is_met"""


class DbtTest(Check):
    sees_engine_columns: ClassVar[bool] = False  # such a test may compare `select *` of two tables
    own_rows: str | None = None

    def locating(self) -> Check | None:
        return DbtTest(sql=self.own_rows) if self.own_rows else None


class KeyTest(DbtTest):
    """`unique` on the table's key. The engine has checked the new rows' keys, which is far quicker."""

    is_implied_by_key: ClassVar[bool] = True


class RowTest(DbtTest):
    """A generic test that judges each row on its own."""

    is_row_by_row: ClassVar[bool] = True


class UnitTest(DbtTest):
    """It reads no table. Its first column says whether a row is `missing` or `unexpected`."""

    file: str


def free_name(name: str, taken: Collection[str]) -> str:
    """dbt's names may be longer, and need only differ within a package."""
    name = re.sub(r"[^A-Za-z0-9_]", "_", name)[:_LONGEST_NAME]
    if not name[:1].isalpha() or name in _BUILT_IN:
        name = f"dbt_{name}"
    found, count = name, 1
    while found in taken:
        count += 1
        found = f"{name}_{count}"
    return found


def failing_rows(test: Test) -> str:
    limit = test.config.get("limit")
    return test.sql if limit is None else f"select * from (\n{test.sql}\n) limit {int(limit)}"


def checks_of(test: Test, key: list[str]) -> Iterator[tuple[str, Check]]:
    """Two, for a test that warns at one threshold and fails at another."""
    description = test.description or _what_is_tested(test)
    if test.is_unit:
        yield test.name, UnitTest(sql=test.sql, file=test.path, description=description)
        return
    if _is_certain(test) and test.generic in _OF_A_KEY and key and test.columns == key and test.reads == [test.table]:
        yield test.name, KeyTest(sql=test.sql, description=description)
        return
    warn_if, error_if = test.config["warn_if"], test.config["error_if"]
    if not _blocks(test):
        yield test.name, _check(test, warn_if, "warn", description)
        return
    yield test.name, _check(test, error_if, "block", description)
    if _plain(warn_if) != _plain(error_if) and not _fails_on_any_row(test, error_if):
        yield f"{test.name}_warning", _check(test, warn_if, "warn", description)


def _what_is_tested(test: Test) -> str:
    columns = f" on {', '.join(test.columns)}" if test.columns else ""
    return f"dbt's test {test.generic or test.name}{columns}, in {test.path}."


def _check(test: Test, condition: str, severity: Severity, description: str) -> Check:
    rows = failing_rows(test)
    if not _fails_on_any_row(test, condition):
        sql = _BEYOND_THRESHOLD.format(rows=rows, measure=test.config["fail_calc"], condition=condition)
        return DbtTest(sql=sql, severity=severity, description=description, own_rows=_own_rows(test))
    # The published days have passed a test that blocks, and one of single rows need not see them again.
    is_of_one_row = test.generic in _OF_ONE_ROW and test.reads == [test.table] and _sees_every_row(test)
    is_by_day = is_of_one_row and severity == "block"
    kind = RowTest if is_of_one_row else DbtTest
    own_rows = _own_rows(test)
    return kind(
        sql=rows, severity=severity, description=description, by="partition" if is_by_day else None, own_rows=own_rows
    )


def _own_rows(test: Test) -> str | None:
    """dbt's own tests give the offending values, with no key or day."""
    if not test.table or len(test.columns) != 1 or not _sees_every_row(test):
        return None
    rows = f"select * from {duck.qualified(test.table)} where {duck.identifier(test.columns[0])}"
    if test.generic == "not_null":
        return f"{rows} is null"
    if values := _VALUE_COLUMNS.get(test.generic or ""):
        return f"{rows} in (select {values} from (\n{test.sql}\n))"
    return None


def _plain(text: str) -> str:
    return "".join(text.lower().split())


def _blocks(test: Test) -> bool:
    return str(test.config["severity"]).lower() == "error"


def _sees_every_row(test: Test) -> bool:
    return not test.config.get("where") and test.config.get("limit") is None


def _fails_on_any_row(test: Test, condition: str) -> bool:
    return (_plain(test.config["fail_calc"]), _plain(condition)) in _ANY_ROW


def _is_certain(test: Test) -> bool:
    """Whether it is a generic test that no published row can fail."""
    if not (test.generic and _blocks(test) and _sees_every_row(test)):
        return False
    return _fails_on_any_row(test, test.config["error_if"])


def tested_key(node: Node, tests: Collection[Test]) -> list[str]:
    """Columns that the model's own tests or constraints would not let two rows share."""
    certain = list(filter(_is_certain, tests))
    not_null = [test.columns for test in certain if test.generic == "not_null"]
    keys = [each.columns for each in node.constraints if each.type == "primary_key"]
    # `unique` lets any number of nulls pass, and a key does not.
    keys += [test.columns for test in certain if test.generic == "unique" and test.columns in not_null]
    keys += [test.columns for test in certain if test.generic == "unique_combination_of_columns"]
    plain = {name.lower(): name for name, kind in node.columns.items() if _may_be_in_a_key(kind)}
    for key in keys:
        names = [plain.get(name.strip('"').lower(), "") for name in key]
        if names and all(names):
            return list(dict.fromkeys(names))
    return []


def _may_be_in_a_key(kind: str) -> bool:
    """Equal intervals may differ as text, as 1 day and 24 hours do."""
    return not (re.search(r"\]$|^STRUCT", kind) or is_kept_as_text(kind))


def constraint_checks(node: Node) -> Iterator[tuple[str, Check]]:
    for constraint in node.constraints:
        name = "_".join([constraint.type, *constraint.columns])
        sql = with_own_types(_breaches(duck.qualified(node.table), constraint), {node.table: node.columns})
        yield name, DbtTest(sql=sql, description=f"Each row keeps this constraint of {node.name}'s dbt contract.")


def _breaches(table: str, constraint: Constraint) -> str:
    columns = [duck.identifier(name.strip('"')) for name in constraint.columns]
    has_null = " or ".join(f"{name} is null" for name in columns)
    is_repeated = f"count(*) over (partition by {', '.join(columns)}) > 1"
    if constraint.type == "check":
        return f"select * from {table} where not ({constraint.expression})"
    if constraint.type == "not_null":
        return f"select * from {table} where {has_null}"
    if constraint.type == "unique":
        return f"select * from {table} where not ({has_null}) qualify {is_repeated}"
    if constraint.type == "primary_key":
        return f"select * from {table} qualify {has_null} or {is_repeated}"
    pairs = zip(columns, map(duck.identifier, constraint.to_columns), strict=True)
    is_parent = " and ".join(f"child.{ours} = parent.{theirs}" for ours, theirs in pairs)
    children = f"select * from {table} where not ({has_null})"
    return f"select * from ({children}) as child anti join {constraint.to} as parent on {is_parent}"
