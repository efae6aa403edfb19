import datetime as dt
import random
import uuid
from decimal import Decimal

import duckdb
import polars as pl
import pytest

from medallion_assets.decode.envelopes.positions import LOG_ORDER
from medallion_assets.layers.bronze import batches
from medallion_assets.layers.silver import rewrite, staging
from medallion_assets.layers.silver.semantics.changes.fold import ChangeFold
from medallion_assets.layers.silver.semantics.changes.order import in_log_order
from medallion_assets.runtime import chunks
from medallion_assets_tests.support import change, invoke
from medallion_resources.errors import ContractError, MedallionError

COLUMNS = {"id": "long", "v": "string"}
UNAVAILABLE = "__debezium_unavailable_value"
SILVER = "test_clean.t"
UUID = "123e4567-e89b-12d3-a456-426614174000"


def put(op, lsn, key, value, **options):
    return change(op, lsn, {"id": key, "v": value}, **options)


def state(house):
    return dict(house.rows(SILVER, "id", "v"))


def data_files(house, name):
    return {task.file.file_path for task in house.iceberg(name).scan().plan_files()}


def as_duckdb_reads(house, name, columns):
    workspace = house.workspace()
    with duckdb.connect() as connection:
        return connection.sql(f"select {columns} from ({workspace.table(name).view.sql()}) order by all").fetchall()


def test_a_run_counts_every_record_and_an_idle_one_commits_nothing(house):
    house.source(COLUMNS)
    house.land(put("c", 1, 1, "a"), put("c", 1, 1, "a"), "null", "{", change("c", 2, {"id": 2, "extra": 1}))
    ran = house.run()
    assert ran[SILVER].counts == {"records": 5, "applied": 2, "duplicates": 1, "control": 1, "quarantined": 1}
    assert ran.failing(SILVER) == {"quarantine_rate", "known_fields"}
    before = house.snapshots()
    house.run()
    house.run({SILVER: [None]})
    assert house.snapshots() == before


def test_every_type_and_awkward_name_reads_back_the_same_in_each_reader(house):
    values = {
        "key": ("uuid", UUID, uuid.UUID(UUID)),
        "value": ("decimal(5,2)", "-1.5", Decimal("-1.50")),
        "reason": ("decimal(38,10)", "1e20", Decimal(10**20)),
        "column": ("binary", "AP8=", b"\0\xff"),
        "payload": ("string", "é", "é"),
        "headers": ("time", "01:02:03.000004", dt.time(1, 2, 3, 4)),
        "order": ("timestamp", "0001-01-01T00:00:00", dt.datetime.min),
        "Unit Price": ("float", 0.5, 0.5),
        "check_output": ("boolean", True, True),
        "größe": ("list<struct<a: int, b: string>>", [{"a": 1, "b": "x"}], [{"a": 1, "b": "x"}]),
        "len": ("struct<d: decimal(4,1), e: list<string>>", {"d": 1.5, "e": []}, {"d": Decimal("1.5"), "e": []}),
        "index": ("date", -1, dt.date(1969, 12, 31)),
    }
    house.source({name: {"type": each[0], "required": True} for name, each in values.items()}, partition="index")
    row = {name: each[1] for name, each in values.items()}
    house.land(change("c", 1, row), change("u", 3, row | {"value": None}))
    house.run()
    house.land(change("c", 1, row), change("u", 2, row))
    house.run()
    expected = [tuple(each[2] for each in values.values())]
    assert house.rows(SILVER, *values) == expected
    assert as_duckdb_reads(house, SILVER, ", ".join(f'"{name}"' for name in values)) == expected
    assert pl.scan_iceberg(house.iceberg(SILVER)).select(list(values)[1:]).collect().rows() == [expected[0][1:]]
    assert len(house.rows(f"{SILVER}_history")) == 2
    assert house.rows("test_quarantine.t", "reason", "column", "key") == [("missing_value", "value", f'["{UUID}"]')]


KEYS = {
    "string": ["", "é" * 70 + "a", "é" * 70 + "b", "a\0b", "\U0010ffff" * 70, "A"],
    "decimal(20,2)": ["-1.50", "0", "0.01", "123456789012345678.90", "7", "8"],
    "date": [-1, 0, 1, 20_000, 20_001, -700_000],
    "timestamptz": [f"2026-01-01T00:00:00.00000{n}Z" for n in range(6)],
    "uuid": [str(uuid.UUID(int=n << 125)) for n in range(6)],
    "binary": ["", "AA==", "/w==", "AAA=", "gA==", "fw=="],
}


@pytest.mark.parametrize("kind", KEYS)
def test_a_key_of_any_type_finds_its_old_row(house, monkeypatch, kind):
    monkeypatch.setattr(staging, "BUCKET_ROWS", 4)
    monkeypatch.setattr(staging, "_SAMPLE_EVERY", 1)
    monkeypatch.setattr(rewrite, "_SMALL_FILE_ROWS", 0)
    house.source({"flag": "boolean", "id": kind, "v": "int"}, key=["flag", "id"])
    rows = [{"flag": True, "id": key, "v": n} for n, key in enumerate(KEYS[kind])]
    house.land(*(change("c", 1, row) for row in rows), change("c", 1, rows[0] | {"flag": False, "v": 9}))
    house.run()
    house.land(change("d", 2, before=rows[0]), *(change("u", 2, row | {"v": 10 + row["v"]}) for row in rows[2:]))
    house.run()
    assert house.rows(SILVER, "v") == [(1,), (9,), (12,), (13,), (14,), (15,)]


def test_spilled_rows_are_deleted_as_the_merge_passes_their_keys_and_no_sooner(house, monkeypatch):
    monkeypatch.setattr(staging, "BUCKET_ROWS", 10)
    monkeypatch.setattr(staging, "_SAMPLE_EVERY", 1)
    monkeypatch.setattr(batches, "CHUNK_ROWS", 10)
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 10)
    discard, left = staging.Staging.discard_through, []

    def counted(self, done):
        discard(self, done)
        left.append(sum(part.whole.spill.path.exists() for part in self._changes if hasattr(part.whole.spill, "path")))

    monkeypatch.setattr(staging.Staging, "discard_through", counted)
    house.source(COLUMNS)
    for start in range(0, 80, 10):
        house.land(*(put("c", key + 1, key, "new") for key in range(start, start + 10)))
    house.land(*(put("u", key + 100, key, "late") for key in range(7, 80, 8)))
    house.run()
    assert state(house) == {key: "late" if key % 8 == 7 else "new" for key in range(80)}
    assert left[0] > left[len(left) // 2] > left[-1] == 0


@pytest.mark.parametrize("seed", range(5))
def test_changes_are_put_in_log_order_whatever_their_arrival(seed):
    draw = random.Random(seed)
    arrivals = draw.sample([(batch, ordinal) for batch in (1, 2, 10**9) for ordinal in (*range(99), 10**9)], 200)
    rows = [(draw.randrange(60), draw.choice([0, 0, 0, 1]), draw.choice(["", "1", "2"]), *each) for each in arrivals]
    changes = pl.DataFrame(rows, schema=["id", *LOG_ORDER], orient="row")
    assert in_log_order(changes, ["id"]).equals(changes.sort("id", *LOG_ORDER))


def test_an_update_of_the_contracts_key_moves_the_row_with_its_values(house):
    house.source(COLUMNS)
    moved = put("u", 2, 2, UNAVAILABLE, before={"id": 1})
    house.land(put("c", 1, 1, "long"), moved, moved, put("c", 3, 3, "b"), put("u", 4, "x", "c", before={"id": 3}))
    assert house.run()[SILVER].counts["duplicates"] == 1
    assert state(house) == {2: "long", 3: "b"}


def test_changes_with_no_position_go_by_arrival(house):
    house.source(COLUMNS)
    house.land(put("c", None, 1, "a", ts_ms=1), put("u", None, 1, "b", ts_ms=2), put("u", None, 1, "a", ts_ms=3))
    house.land(put("u", 7, 2, "first"), put("u", 7, 2, "second"), put("u", 7, 2, "first"))
    house.land(put("u", 9, 3, "streamed", ts_ms=5), put("r", None, 3, "read later", ts_ms=6))
    house.land(put("u", 9, 4, "streamed", ts_ms=7), put("r", None, 4, "read earlier", ts_ms=6))
    house.run()
    assert state(house) == {1: "a", 2: "second", 3: "read later", 4: "streamed"}


def test_a_tombstone_deletes_what_came_before_it_and_no_more(house):
    def message(key, value):
        return {"topic": "t", "key": {"id": key}, "value": value}

    deleted = message(2, change("d", 3, before={"id": 2}))
    house.source(COLUMNS, tombstones="delete")
    house.land(message(1, put("c", 1, 1, "a")), message(2, put("c", 2, 2, "a")), deleted, message(2, None))
    house.land(message(2, put("c", 4, 2, "again")), message(3, None), message(3, put("c", 5, 3, "a")), deleted)
    house.run()
    house.land(message(2, None), message(1, None), message(1, put("c", 1, 1, "a")), "null")
    house.run()
    assert state(house) == {2: "again", 3: "a"}
    assert house.reasons() == [("missing_key", "id")]


def test_a_row_waits_for_a_required_value_that_history_lacks(house):
    house.source(COLUMNS | {"v": {"type": "string", "required": True}})
    house.land(put("u", 2, 1, UNAVAILABLE))
    assert house.run().failing(SILVER) == {"values_available"}
    assert state(house) == {}
    house.land(put("c", 1, 1, "late"))
    assert house.run().failing(SILVER) == set()
    assert state(house) == {1: "late"}


def test_few_but_wide_rows_are_gathered_a_file_at_a_time_and_not_folded_again(house, monkeypatch):
    monkeypatch.setattr(staging, "BUCKET_BYTES", 30_000)
    monkeypatch.setattr(staging, "_SAMPLE_EVERY", 1)
    monkeypatch.setattr(rewrite, "FILE_BYTES", 70_000)
    monkeypatch.setattr(rewrite, "_SMALL_FILE_BYTES", 8000)
    read, held = rewrite.read_each, []

    def measured(slices):
        found = read(slices)
        held.append(sum(len(value) for rows in found.values() for value in rows["v"]))
        return found

    monkeypatch.setattr(rewrite, "read_each", measured)
    values = {key: random.Random(key).randbytes(5000).hex() for key in range(24)}
    house.source(COLUMNS)
    house.land(*(put("c", 1 + key, key, value) for key, value in values.items()))
    house.run()
    assert sum(held) == 240_000
    assert max(held) <= 70_000
    before = data_files(house, SILVER)
    house.land(put("c", 100, 100, "narrow"))
    house.run()
    assert before < data_files(house, SILVER)
    assert state(house) == values | {100: "narrow"}


def test_a_small_change_rewrites_only_its_own_day(house):
    house.source(COLUMNS | {"day": "date"}, partition="day")
    house.land(*(change("c", day, {"id": day, "day": day}) for day in (1, 2, 3)))
    house.run()
    before = data_files(house, SILVER)
    house.land(change("u", 9, {"id": 2, "day": 2, "v": "new"}), change("u", 1, {"id": 3, "day": 3, "v": "stale"}))
    assert house.run().changed_days(SILVER) == {"1970-01-03"}
    assert len(before - data_files(house, SILVER)) == 1


def test_an_extracts_row_keeps_when_it_first_and_last_arrived(house):
    house.source(COLUMNS, format="extract", mode="full", max_deleted="100%")
    house.write("landing/app/t/day=2026-01-01/a.csv", "id,v\n1,a\n2,a\n")
    house.run()
    house.write("landing/app/t/day=2026-01-02/a.csv", "id,v\n1,b\n3,b\n")
    house.run()
    first, second = sorted({moment for (moment,) in house.rows("raw_app.t", "_ingested_at")})
    assert house.rows(SILVER, "id", "_ingested_at", "_updated_at") == [(1, first, second), (3, second, second)]
    assert len(data_files(house, f"{SILVER}_history")) == 2
    house.write("landing/app/t/day=2026-01-02/a.csv", "id,v\n2,fixed\n")
    house.run()
    assert state(house) == {2: "fixed"}
    house.write("landing/app/t/day=2026-01-03/a.csv", "id,v\n")
    house.run()
    assert state(house) == {}


def test_columns_are_added_widened_and_renamed_with_no_file_rewritten(house):
    old = {"id": "int", "v": "string", "cost": "decimal(5,2)", "rate": "float", "day": "date"}
    house.source(old, partition="day")
    row = {"v": "long text", "cost": "1.50", "rate": 0.5}
    house.land(*(change("c", key, row | {"id": key, "day": key}) for key in (1, 2)))
    house.land(change("u", 5, row | {"id": 2, "day": 2, "v": UNAVAILABLE}))
    house.run()
    files = {name: data_files(house, name) for name in (SILVER, f"{SILVER}_history")}
    new = {
        "id": "long",
        "text": {"type": "string", "renamed_from": "v"},
        "cost": "decimal(20,2)",
        "rate": "double",
        "day": "date",
        "added": {"type": "string", "required": True},
    }
    house.source(new, partition="day")
    house.run()
    assert {name: data_files(house, name) for name in files} == files

    big = {"id": 2**40, "v": "under its old name", "cost": "1e17", "rate": 0.1, "day": 3, "added": "x"}
    house.land(change("c", 6, big), change("u", 3, big | {"id": 2, "text": "late", "day": 2}))
    house.run()
    expected = [
        (1, "long text", Decimal("1.5"), 0.5, None),
        (2, "late", Decimal("1.5"), 0.5, None),
        (2**40, "under its old name", Decimal(10**17), 0.1, "x"),
    ]
    names = [name for name in new if name != "day"]
    assert len(files[SILVER] & data_files(house, SILVER)) == 1
    assert house.rows(SILVER, *names) == expected
    assert pl.scan_iceberg(house.iceberg(SILVER)).select(names).sort("id").collect().rows() == expected
    assert as_duckdb_reads(house, SILVER, ", ".join(names)) == expected

    before = house.snapshots()
    house.land(change("c", 7, big))
    for columns, options in [(new | {"cost": "decimal(20,3)"}, {}), (new, {"key": ["id", "day"]})]:
        house.source(columns, partition="day", **options)
        with pytest.raises(ContractError, match="replay"):
            house.run()
    assert house.snapshots() == before


def test_a_dropped_history_stops_the_run(house):
    house.source(COLUMNS)
    house.land(put("c", 1, 1, "a"))
    house.run()
    house.catalog().drop_table(f"{SILVER}_history")
    with pytest.raises(MedallionError, match="t_history is not the table"):
        house.run()


def doubled(rows):
    return pl.concat([rows, rows])


def emptied(rows):
    return rows.with_columns(v=pl.lit(None, pl.String))


@pytest.mark.parametrize(("check", "fault"), [("unique_key", doubled), ("required_columns", emptied)])
def test_a_fault_in_the_merge_is_caught_before_it_is_published(house, monkeypatch, check, fault):
    house.source(COLUMNS | {"v": {"type": "string", "required": True}})
    house.land(put("c", 1, 1, "a"))
    fold = ChangeFold.rows
    with monkeypatch.context() as patch:
        patch.setattr(ChangeFold, "rows", lambda *arguments: fault(fold(*arguments)))
        findings = house.run(may_block=True).findings(SILVER)
    assert [(finding.check, finding.blocking, finding.keys) for finding in findings] == [(check, True, ["id=1"])]
    assert house.rows(SILVER) == house.rows(f"{SILVER}_history") == []
    assert house.run().failing(SILVER) == set()
    assert state(house) == {1: "a"}


def test_a_day_that_is_asked_for_is_folded_again_from_history(house, monkeypatch):
    house.source(COLUMNS | {"day": "date"}, partition="day")
    house.land(*(change("c", key, {"id": key, "day": key}) for key in (1, 2, 3)))
    fold = ChangeFold.rows
    with monkeypatch.context() as patch:
        patch.setattr(ChangeFold, "rows", lambda *arguments: fold(*arguments).head(1))
        house.run()
    assert house.run({SILVER: [dt.date(1970, 1, 3)]}).changed_days(SILVER) == {"1970-01-03"}
    assert list(state(house)) == [1, 2]


def test_a_lost_record_fails_the_accounting(house, monkeypatch):
    add = staging.Staging.add
    monkeypatch.setattr(staging.Staging, "add", lambda self, rows: add(self, rows.head(1)))
    house.source(COLUMNS)
    house.land(put("c", 1, 1, "a"), put("c", 2, 2, "a"))
    (finding,) = house.run(may_block=True).findings(SILVER)
    assert finding.blocking
    assert finding.message.startswith("Bronze has 2 records, but Silver accounts for 1")
    assert state(house) == {}


def test_too_many_bad_records_block_until_the_contract_is_fixed(house):
    house.source(COLUMNS | {"v": {"type": "string", "values": ["a"]}}, max_quarantine_rate="10%")
    house.land(put("c", 1, 1, "a"), put("c", 2, 2, "b"))
    assert house.run(may_block=True)[SILVER].blocked
    assert (state(house), house.reasons()) == ({}, [("value_not_allowed", "v")])
    house.source(COLUMNS, max_quarantine_rate="10%")
    house.run()
    assert (state(house), house.reasons()) == ({1: "a", 2: "b"}, [])


def test_a_contracts_own_check_keeps_the_last_good_rows(house):
    house.source(COLUMNS, checks={"no_b": {"sql": "select id from t where v = 'b'"}})
    house.land(put("c", 1, 1, "a"))
    house.run()
    house.land(put("u", 2, 1, "b"))
    assert [(f.check, f.keys) for f in house.run(may_block=True).findings(SILVER)] == [("no_b", ["id=1"])]
    assert state(house) == {1: "a"}
    house.land(put("u", 3, 1, "c"))
    house.run()
    assert state(house) == {1: "c"}


@pytest.mark.parametrize("severity", ["warn", "block"])
def test_a_reference_fails_until_its_parent_arrives(house, severity):
    house.source(COLUMNS, table="parent")
    house.source(COLUMNS | {"v": {"type": "long", "references": {"to": "test_clean.parent.id", "severity": severity}}})
    house.land(put("c", 1, 1, 7), put("c", 2, 2, None))
    (finding,) = house.run(may_block=True).findings(SILVER)
    assert (finding.keys, finding.blocking) == (["id=1"], severity == "block")
    assert len(state(house)) == (0 if severity == "block" else 2)
    house.land(put("c", 1, 7, "a"), table="parent")
    assert house.run().failing(SILVER) == set()
    assert state(house) == {1: 7, 2: None}


def test_a_split_function_that_looks_at_other_rows_blocks(house):
    house.write("splits.py", "import polars as pl\n\ndef counts(rows):\n    return rows.with_columns(v=pl.len())\n")
    house.source({"id": "long", "v": "long"}, format="events", split="splits:counts")
    house.land({"id": 1}, {"id": 2}, {"id": 3})
    assert house.run(may_block=True).failing(SILVER) == {"repeatable_split"}
    assert state(house) == {}


def test_a_repeated_event_is_no_conflict_after_the_contract_gains_a_column(house):
    event = {"id": 1, "v": "a", "more": "b"}
    for columns in (COLUMNS, COLUMNS | {"more": "string"}):
        house.source(columns, format="events")
        house.land(event)
        counts = house.run()[SILVER].counts
    assert (counts["duplicates"], counts["quarantined"]) == (1, 0)
    invoke(house, "verify")


@pytest.mark.parametrize(("seconds_before", "expected"), [(0, {1: "streamed"}), (1, {1: "read", 2: "read"})])
def test_mysqls_whole_seconds_do_not_lose_to_an_incremental_snapshots_milliseconds(house, seconds_before, expected):
    second = 1_790_000_000_000
    read = {"file": "", "pos": 0, "row": 0, "snapshot": "incremental", "ts_ms": second + 500}
    logged = {"file": "binlog.000001", "row": 0, "ts_ms": second - 1000 * seconds_before}
    house.source(COLUMNS)
    house.land(put("u", None, 1, "streamed", pos=4, **logged), change("d", None, before={"id": 2}, pos=5, **logged))
    house.land(put("r", None, 1, "read", **read), put("r", None, 2, "read", **read))
    house.run()
    assert state(house) == expected


def test_a_range_of_many_short_texts_is_bounded_by_the_memory_that_they_take(tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "BUCKET_BYTES", 1 << 20)
    rows = pl.DataFrame({"id": range(4000)} | {f"flag_{number}": ["y", None] * 2000 for number in range(60)})
    staged = staging.Staging(tmp_path, ["id"])
    staged.add(rows)
    ranges = [keys.read(keys.changes) for keys in staged.ranges()]
    assert pl.concat(ranges).equals(rows)
    assert max(part.to_arrow(compat_level=pl.CompatLevel.newest()).nbytes for part in ranges) < 1.1 * (1 << 20)
