"""Gold equals plain DuckDB over all of Silver, for generated selects and after every batch of changes.

SELECTS=5000 gives the long run, and FIRST_SELECT=N starts at a seed that failed.
"""

import datetime as dt
import os
import random
import shutil
from collections import Counter

import duckdb
import pytest

from medallion_assets.contract.project import load_project
from medallion_assets.lake import gold_update, removal
from medallion_assets.lake.parquet import ParquetWriter
from medallion_assets.lake.table import Table
from medallion_assets.layers.derived import inputs, planning, replacing, selection
from medallion_assets.layers.derived.build import Build
from medallion_assets.layers.derived.planning import plan_of
from medallion_assets.runtime.audit import Audit
from medallion_assets.runtime.declared_checks import State
from medallion_assets_tests.layers.derived.grammar import Grammar
from medallion_assets_tests.support import change

FIRST, COUNT, PER_LAKE = int(os.environ.get("FIRST_SELECT", "0")), int(os.environ.get("SELECTS", "30")), 250
SOURCES = {
    "orders": ({"id": "long", "day": "date", "due": "date", "buyer": "long", "amount": "long"}, "day"),
    "visits": ({"id": "long", "seen": "timestamptz", "visitor": "int", "clicks": "long"}, "seen"),
    "customers": ({"id": "long", "since": "date", "score": "long"}, None),
}
COLUMNS = {"id": "string", "d": "date", "k": "long", "x": "long", "n": "long"}
DATES = [dt.date(2026, 2, 26) + dt.timedelta(days) for days in (0, 1, 2, 3, 4, 6, 9, 36)]


class Feed:
    """Inserts on any day, moves to other days and keys, deletes, and nulls in both."""

    def __init__(self, house, seed):
        self.house, self.random, self.position = house, random.Random(seed), 0
        for name, (columns, partition) in SOURCES.items():
            house.source(columns, name, **({"partition": partition} if partition else {}))

    def batches(self):
        """The inputs as pyiceberg reads them, after each. Small batches leave most slices as they were."""
        later = [{"orders": 2}, {"visits": 1, "customers": 1}, dict.fromkeys(SOURCES, 1)]
        for sizes in [{"orders": 16, "visits": 10, "customers": 6}, *self.random.sample(later, 3)]:
            for name, size in sizes.items():
                self.house.land(*(self._change(name) for _ in range(size)), table=name)
            self.house.run()
            oracle = duckdb.connect()
            oracle.execute("set TimeZone = 'UTC'; set threads = 1; create schema test_clean").fetchall()
            for name in SOURCES:
                oracle.register("rows", self.house.iceberg(f"test_clean.{name}").scan().to_arrow())
                oracle.execute(f"create table test_clean.{name} as from rows").fetchall()
            yield oracle

    def _change(self, name):
        self.position += 1
        row = {column: self._value(kind) for column, kind in SOURCES[name][0].items()}
        row["id"] = self.random.randrange(6 if name == "customers" else 14)
        if self.random.random() < 0.15:
            return change("d", self.position, before={"id": row["id"]})
        return change("u", self.position, row)

    def _value(self, kind):
        if self.random.random() < 0.12:
            return None
        day, hour = self.random.choice(DATES), self.random.choice([0, 9, 23])
        return {"date": str(day), "timestamptz": f"{day}T{hour:02}:00:00Z"}.get(kind, self.random.randrange(6))


def tables(seeds):
    described = {}
    for seed in seeds:
        partition = {"partition": "d"} if seed % 4 else {}
        described[f"q{seed}"] = {"sql": Grammar(seed).model(), "key": ["id"], "columns": COLUMNS, **partition}
    return described


def expected(oracle, sql):
    return Counter(oracle.sql(sql).fetchall())


@pytest.mark.slow
@pytest.mark.parametrize("marks_deleted_rows", [False, True])
def test_a_product_of_generated_selects_equals_duckdb(house, monkeypatch, marks_deleted_rows):
    if marks_deleted_rows:
        monkeypatch.setattr(removal, "MIN_MARKED_ROWS", 0)
        monkeypatch.setattr(removal, "MAX_DELETED_SHARE", 0.9)
        monkeypatch.setattr(replacing, "MIN_PATCHED_DAY_ROWS", 2)
        monkeypatch.setattr(selection, "_SMALL_FILES_SHARE", 0.5)
        monkeypatch.setattr(gold_update, "SMALL_TABLE_ROWS", 0)
    monkeypatch.setattr(
        inputs, "GROUP_ROWS", 8
    )  # so a build takes several groups, and whole inputs stay in their files
    feed, described = Feed(house, 0), tables(range(10_000, 10_005))
    house.product(described)
    for oracle in feed.batches():
        for name, table in described.items():
            assert Counter(house.gold(f"select id, d, k, x, n from test_mart.{name}")) == expected(oracle, table["sql"])


@pytest.mark.parametrize("first", range(FIRST, FIRST + COUNT, PER_LAKE))
def test_each_build_of_a_generated_select_equals_duckdb(house, first):
    """Many models on the states of one lake, with no commit of their own, which would take most of the time."""
    rounds = []
    for oracle in Feed(house, first // PER_LAKE).batches():
        workspace = house.workspace()
        rounds.append(
            (oracle, {f"test_clean.{name}": State(workspace.table(f"test_clean.{name}")) for name in SOURCES})
        )
    house.product(tables(range(first, min(first + PER_LAKE, FIRST + COUNT))))
    lake, plans, wrong = workspace.lake, Counter(), []
    project = load_project(house.root)
    for model in project.models.values():
        plan = plan_of(model, project.tables)
        plans["whole" if plan.is_whole else "by key" if plan.key or plan.for_changes else "by day"] += 1
        table = Table(model.spec, None, lake.warehouse.io)
        table._writer = ParquetWriter(model.spec, table.schema, 0, str(house.root / "built"), table.io)
        # Built whole, each round would be the same case.
        for number, (oracle, states) in list(enumerate(rounds))[-1 if plan.is_whole else 0 :]:
            build = Build(lake, model, table, states, Audit(lake, model.spec))
            build.run(())
            assert not build.audit.blocked, model.code.text
            found, right = Counter(build.view.read(list(COLUMNS)).rows()), expected(oracle, model.code.text)
            if found != right:
                differences = f"extra {list(found - right)[:3]}, missing {list(right - found)[:3]}"
                wrong.append(f"{model.name}, after batch {number}: {differences}\n{model.code.text}")
                break
            table.view, table._stored_progress = build.view, build.progress.model_dump_json()
            planning._known.clear()  # so that the next round goes by the plan in that progress
    shutil.rmtree(house.root / "built")
    print(dict(plans))
    print(*wrong, sep="\n\n", flush=True)
    assert not wrong
    assert COUNT < 30 or len(plans) == 3, "building every table whole would pass too"
