"""A small change writes and checks few rows, and every guarantee still holds."""

import itertools
import json
import os
from collections import Counter

import pytest

from medallion_assets.contract.table import Check
from medallion_assets.lake import gold_update, removal
from medallion_assets.lake.table import Table
from medallion_assets.layers.derived import replacing, selection
from medallion_assets.layers.derived.slices import ModelRows
from medallion_assets.layers.gold import rechecks
from medallion_assets.layers.steps import steps_of
from medallion_assets.runtime import declared_checks
from medallion_assets.runtime.declared_checks import CheckQuery, State
from medallion_assets_tests.layers.derived.grammar import Grammar
from medallion_assets_tests.layers.derived.test_generated_selects import SOURCES, Feed
from medallion_assets_tests.support import change

ROWS = {"id": "long", "day": "date", "code": "long", "buyer": "long"}


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    monkeypatch.setattr(removal, "MIN_MARKED_ROWS", 5)
    monkeypatch.setattr(replacing, "MIN_PATCHED_DAY_ROWS", 5)
    monkeypatch.setattr(rechecks, "MIN_ROWS", 0)
    monkeypatch.setattr(selection, "_SMALL_FILES_SHARE", 0.3)
    monkeypatch.setattr(gold_update, "SMALL_TABLE_ROWS", 0)


def row(lsn, number, **values):
    return change("u", lsn, {"id": number, "day": "2026-03-01", "code": number, "buyer": 1} | values)


def open_rows(house, table, **source):
    house.source(ROWS, **source)
    house.product({"fact": {"sql": "select * from test_clean.t", "columns": ROWS} | table})
    house.land(*(row(number, number) for number in range(1, 41)))
    house.run()


@pytest.mark.parametrize("partition", [{}, {"partition": "day"}])
def test_only_the_changed_rows_are_written_and_a_repeated_key_still_blocks(house, partition):
    open_rows(house, {"key": ["code"], **partition}, **partition)
    stamps = dict(house.rows("test_mart.fact", "id", "updated_at"))
    house.land(row(100, 7, buyer=2), row(101, 8), change("d", 102, before={"id": 9}))
    house.run()
    summary = house.iceberg("test_mart.fact").current_snapshot().summary
    assert (summary["added-records"], summary["added-position-deletes"]) == ("1", "2")
    now = house.rows("test_mart.fact", "id", "buyer", "updated_at")
    assert [(number, buyer) for number, buyer, _ in now] == [(n, 1 + (n == 7)) for n in range(1, 41) if n != 9]
    assert [number for number, _, stamp in now if stamp != stamps[number]] == [7]
    assert house.gold("select id, buyer from test_mart.fact order by id") == [each[:2] for each in now]
    assert json.loads((house.root / "lake/state/gold.duckdb.json").read_text())["deleted_rows"] == 2

    house.land(row(200, 50, code=30))
    assert house.run(may_block=True).failing("test_mart.fact") == {"unique_key"}


def test_a_change_to_a_column_that_the_model_does_not_read_runs_no_model(house, monkeypatch):
    sql = "select code, count(*) as orders from test_clean.t group by code"
    open_rows(house, {"sql": sql, "key": ["code"], "columns": {"code": "long", "orders": "long"}})
    house.land(row(100, 7, buyer=2))
    monkeypatch.setattr(ModelRows, "of", lambda *_: pytest.fail("the model ran"))
    assert house.run().changed_days("test_mart.fact") == set()


def test_a_null_key_is_looked_up_in_files_that_have_none(house):
    sql = "select buyer, count(*) as orders from test_clean.t group by buyer"
    open_rows(house, {"sql": sql, "key": ["buyer"], "columns": {"buyer": "long", "orders": "long"}})
    house.land(row(100, 7, buyer=None))
    house.run()
    assert house.rows("test_mart.fact", "buyer", "orders") == [(1, 39), (None, 1)]


def test_a_table_takes_another_partition_under_its_checks_and_readers(house):
    fact = {"sql": "select * from test_clean.t", "columns": ROWS, "key": ["id"]}
    fact["checks"] = {"positive": {"sql": "select * from test_mart.fact where code < 0"}}
    buyers = {"sql": "select buyer, count(*) as orders from test_mart.fact group by buyer", "key": ["buyer"]}
    house.product({"buyers": buyers}, name="below")
    open_rows(house, fact, partition="day")
    house.product({"fact": fact | {"partition": "day"}}, version="2.0.0")
    house.land(row(100, 7, buyer=2))
    house.run()
    assert house.gold("select buyer, orders from test_mart.buyers order by buyer") == [(1, 39), (2, 1)]


@pytest.mark.slow
def test_checks_run_whole_only_where_the_change_may_offend(house, monkeypatch):
    house.source({"id": "long"}, table="buyers")
    house.land(change("c", 1, {"id": 1}), change("c", 2, {"id": 2}), table="buyers")
    selects = {
        "positive": "select * from fact where code < 0",
        "one_each": "select code from fact group by code having count(*) > 1",
        "total": "select * from (select sum(code) as total from fact) where total > 9999",
        "recent": "select id from fact where day > current_date + 9999",
    }
    checks = {name: {"sql": sql, "severity": "warn"} for name, sql in selects.items()}
    columns = ROWS | {"buyer": {"type": "long", "references": "test_clean.buyers.id"}}
    open_rows(house, {"key": ["id"], "checks": checks, "columns": columns})
    whole = []
    for name in ("_run_query", "_check_parents"):
        run = getattr(declared_checks, name)
        monkeypatch.setattr(declared_checks, name, lambda *given, run=run: (whole.append(given[1]), run(*given)))

    def after(*records, table="t"):
        whole.clear()
        house.land(*records, table=table)
        failing = house.run().failing("test_mart.fact")
        return set(whole) - {"total", "recent"}, failing

    assert after(row(100, 41, buyer=2)) == (set(), set())
    assert whole == ["total", "recent"]
    assert after(row(101, 42, code=-1)) == ({"positive"}, {"positive"})
    assert after(row(102, 43, code=5)) == ({"positive", "one_each"}, {"positive", "one_each"})
    assert after(row(103, 42), row(104, 43)) == (set(), set())
    assert after(change("d", 105, before={"id": 2}), table="buyers") == ({"references"}, {"references"})


@pytest.mark.slow
def test_a_generated_check_is_spared_only_if_a_whole_run_finds_nothing(house):
    rounds = []
    for oracle in Feed(house, 3).batches():
        workspace = house.workspace()
        rounds.append((oracle, {f"test_clean.{n}": State(workspace.table(f"test_clean.{n}")) for n in SOURCES}))
    verdicts = Counter()
    for seed in range(int(os.environ.get("SELECTS", "25"))):
        rows = f"select *, concat_ws('|', id, d, k, x, n) as text from ({Grammar(seed).model()})"
        for (then, before), (oracle, states) in itertools.pairwise(rounds):
            known = ", ".join(f"'{text}'" for (text,) in [("",), *then.sql(f"select text from ({rows})").fetchall()])
            check = Check(sql=f"select * from ({rows}) where text not in ({known})")
            query, passed = CheckQuery("test_mart.t", "no_new_row", check, set(states), {}), {}
            first = rechecks.Rechecks(workspace.lake, passed, before)
            assert not first.still_passes(query)
            first.note_passed([])
            is_spared = rechecks.Rechecks(workspace.lake, passed, states).still_passes(query)
            offends = bool(oracle.sql(check.sql).fetchall())
            assert not (is_spared and offends), check.sql
            verdicts[is_spared, offends] += 1
    print(verdicts)
    assert verdicts[True, False]
    assert verdicts[False, True]


def test_the_files_of_an_untouched_table_and_its_input_are_not_listed(house, monkeypatch):
    house.source(ROWS)
    house.source(ROWS, table="other")
    house.product({name: {"sql": f"select * from test_clean.{name}"} for name in ("t", "other")})
    house.land(row(1, 1))
    house.land(row(1, 1), table="other")
    house.run()
    house.land(row(2, 2))
    workspace, before = house.workspace(), house.snapshots()["test_mart.other"]
    *above, product = steps_of(workspace.project)
    for step in above:
        step.run(workspace)
    listed, view = set(), Table.view.func
    monkeypatch.setattr(gold_update, "_MAX_WASTE", 1)
    monkeypatch.setattr(Table.view, "func", lambda table: (listed.add(table.spec.name), view(table))[1])
    product.run(workspace)
    assert listed - {"medallion.ledger"} == {"test_clean.t", "test_mart.t"}
    assert house.snapshots()["test_mart.other"] == before
    assert house.gold("select count(*) from test_mart.t union all select count(*) from test_mart.other") == [(2,), (1,)]
