import gzip
import json
import os
import random

import pytest

from medallion_assets.decode.files import lines, streams
from medallion_assets.decode.files.csv_file import CsvFile
from medallion_assets.layers.bronze import batches
from medallion_assets.layers.bronze.sync import sync_bronze

COLUMNS = {"id": "long", "v": "string"}


def sync(house):
    workspace = house.workspace()
    return sync_bronze(workspace, workspace.project.sources[0])


def land(house, name, content):
    return house.write(f"landing/app/t/{name}", content)


def payloads(house):
    return [row[2] for row in house.rows("raw_app.t", "_batch", "_ordinal", "payload")]


def settle(path):
    os.utime(path, (0, 0))


@pytest.mark.parametrize("seed", range(3))
def test_a_log_that_grows_by_any_steps_is_read_exactly_once(house, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(lines, "CHUNK_BYTES", 100)
    house.source(COLUMNS, format="events")
    written = [json.dumps({"id": n % 7, "v": "é" * rng.randrange(4)}, ensure_ascii=False).encode() for n in range(12)]
    content = b"".join(line + rng.choice([b"\n", b"\r\n"]) for line in written)
    for end in [*sorted([*rng.sample(range(1, len(content)), 3), content.index(b"}") + 1]), len(content)]:
        land(house, "log.jsonl", content[:end])
        assert not sync(house).refused
    assert house.rows("raw_app.t", "_line", "payload") == list(enumerate(written, 1))


def test_small_batches_share_a_data_file_up_to_the_rows_of_a_chunk(house, monkeypatch):
    monkeypatch.setattr(batches, "CHUNK_ROWS", 5)
    house.source(COLUMNS, format="events")
    for number in range(5):
        land(house, f"{number}.jsonl", b'{"id": 1}\n{"id": 2}\n')
    sync(house)
    assert sorted(task.file.record_count for task in house.iceberg("raw_app.t").scan().plan_files()) == [2, 4, 4]


def test_a_touched_file_is_not_new_and_an_overwritten_one_is(house):
    house.source(COLUMNS, format="events")
    land(house, "a.jsonl", '{"id":1}\n')
    sync(house)
    before = house.snapshots()
    land(house, "a.jsonl", '{"id":1}\n')
    sync(house)
    assert house.snapshots() == before
    land(house, "a.jsonl", '{"id":2}\n')
    land(house, "b.jsonl", '{"id":1}\n')
    sync(house)
    assert payloads(house) == [b'{"id":1}', b'{"id":2}', b'{"id":1}']


def test_a_cut_line_waits_and_is_then_kept_once(house):
    house.source(COLUMNS, format="events")
    path = land(house, "a.jsonl", '{"id":1}\n{"id')
    assert "middle of a line" in sync(house).notes[0]
    assert payloads(house) == [b'{"id":1}']
    settle(path)
    sync(house)
    land(house, "a.jsonl", '{"id":1}\n{"id\n{"id":3}\n')
    sync(house)
    assert payloads(house) == [b'{"id":1}', b'{"id', b'{"id":3}']


def test_bad_files_are_named_and_stay_while_the_others_go_on(house, monkeypatch):
    monkeypatch.setattr(lines, "CHUNK_BYTES", 1 << 16)
    monkeypatch.setattr(streams, "EXPANSION_FLOOR", 1 << 20)
    house.source(COLUMNS, format="events")
    long = gzip.compress(b"".join(b'{"id":%d}\n' % n for n in range(20_000)), 1)
    bad = {
        "a-cut.jsonl.gz": (long[:-200], "ends early"),
        "b-bomb.jsonl.gz": (gzip.compress(b" " * (4 << 20)), "unzips to over"),
        "c-checksum.gz": (long[:-8] + bytes(8), "damaged gzip"),
        "d-plain.gz": (b'{"id":1}\n', "does not start as gzip"),
        "e.json": (bytes(100), "not text"),
    }
    for name, (content, _) in bad.items():
        land(house, name, content)
    good = land(house, "z.jsonl", '{"id":-1}\n')
    good.with_name("f-link.jsonl").symlink_to("nowhere")
    *refused, link = sync(house).refused
    assert "f-link.jsonl cannot be opened" in link
    for sentence, (name, (content, cause)) in zip(refused, bad.items(), strict=True):
        assert sentence.startswith(f"landing/app/t/{name} ")
        assert cause in sentence
        assert good.with_name(name).read_bytes() == content
    assert payloads(house) == [b'{"id":-1}']
    land(house, "d-plain.gz", gzip.compress(b'{"id":1}\n'))
    assert len(sync(house).refused) == 5
    assert payloads(house) == [b'{"id":-1}', b'{"id":1}']


def test_an_s3_sinks_records_are_read_and_its_siblings_and_temporary_files_are_not(house):
    house.source(COLUMNS, format="events")
    folder = "topics/t/partition=3"
    land(house, f"{folder}/t+3+0000000000.JSON.GZ", gzip.compress(b'{"id":1}\n'))
    kcat = {"topic": "t", "partition": 2, "offset": 7, "ts": 1, "key": None, "payload": '{"id":2}'}
    land(house, "dump.json", json.dumps([kcat], indent=1))
    for name in ("t+3+0.keys.json", "t+3+0.headers.json.gz", ".a.json", "a.json.tmp", "~$a.csv", "_temporary/a.json"):
        land(house, f"{folder}/{name}", '{"id":9}\n')
    house.run()
    assert house.rows("test_clean.t", "id") == [(1,), (2,)]
    assert house.rows("raw_app.t", "_kafka_partition", "_offset") == [(2, 7), (None, None)]


def test_an_extract_is_kept_unchanged_under_its_batch_day_and_read_again_when_overwritten(house):
    house.source(COLUMNS, format="extract", mode="full")
    first = "ID;V\r\n1;é\r\n2;b\r\n".encode("utf-16")
    land(house, "day=2026-03-04/rows.csv", first)
    house.run()
    land(house, "day=2026-03-04/rows.csv", "id,v\n1,c\n")
    house.run()
    assert house.rows("test_clean.t", "id", "v") == [(1, "c")]
    (_, kept), *_ = house.rows("raw_app.t", "_batch", "_kept_file")
    assert "batch_day=2026-03-04" in kept
    assert (house.root / "lake" / kept).read_bytes() == first


def test_only_a_file_that_says_there_are_no_rows_counts_as_an_empty_extract(house):
    house.source(COLUMNS, format="extract", mode="full")
    land(house, "day=2026-03-01/rows.csv", "id,v\n1,a\n")
    land(house, "day=2026-03-02/blank.csv", "\ufeff\r\n")
    land(house, "day=2026-03-02/nothing.jsonl.gz", gzip.compress(b""))
    land(house, "day=2026-03-02/error.csv", "<html>Service unavailable</html>\n")
    land(house, "day=2026-03-02/error.json", '{"error": "rate limited"}\n')
    land(house, "day=2026-03-02/cut.csv", "id,v\n2,a\n3")
    outcome = house.run()["raw_app.t"]
    assert (len(outcome.refused), house.rows("test_clean.t", "id")) == (2, [(1,)])
    assert "cut.csv is still being written" in outcome.notes[0]
    settle(house.root / "landing/app/t/day=2026-03-02/cut.csv")
    land(house, "day=2026-03-03/rows.csv", "id,v\n")
    ran = house.run(may_block=True)
    assert "cut.csv ends in the middle of line 3" in ran["raw_app.t"].refused[0]
    assert ran.waits("test_clean.t") == ["empty_extract"]


def test_a_refused_file_is_read_once_the_contract_settles_it(house):
    house.source({"id": "long", "day": "date"}, format="extract")
    land(house, "rows.csv", "id,day\n1,03/04/2026\n")
    assert "`date_order: dmy`" in house.run()["raw_app.t"].refused[0]
    house.source({"id": "long", "day": "date"}, format="extract", date_order="dmy")
    house.run()
    assert [str(day) for (day,) in house.rows("test_clean.t", "day")] == ["2026-04-03"]


def test_a_folder_waits_for_its_marker(house):
    house.source(COLUMNS, format="extract", marker="DONE")
    land(house, "a/rows.csv", "id,v\n1,a\n")
    assert sync(house).notes == ["landing/app/t/a/rows.csv waits for DONE."]
    land(house, "a/DONE", "1 row")
    assert sync(house).counts["records"] == 1


def test_a_file_that_changes_while_it_is_read_is_left_for_later(house, monkeypatch):
    house.source(COLUMNS, format="extract")
    land(house, "rows.csv", "id,v\n1,a\n")
    read = CsvFile.records

    def read_while_it_grows(*arguments):
        yield from read(*arguments)
        land(house, "rows.csv", "id,v\n1,a\n2,b\n")

    with monkeypatch.context() as patched:
        patched.setattr(CsvFile, "records", read_while_it_grows)
        assert "still being written" in sync(house).notes[0]
    sync(house)
    assert payloads(house) == [b'{"id":"1","v":"a"}', b'{"id":"2","v":"b"}']


def test_of_two_dated_folders_only_one_that_is_named_so_gives_an_extracts_day(house):
    house.source({"id": "long"}, format="extract", mode="full")
    for number in (1, 2):
        house.land("id", str(number), name=f"batch_date=2026-01-02/ordered=2025-12-0{number}/a.csv")
    house.land("id", "3", name="sent=2026-01-03/ordered=2025-12-01/a.csv")
    (refusal,) = house.run(may_block=True)["raw_app.t"].refused
    assert "both 2025-12-01 and 2026-01-03. Name the one of its delivery batch_date=" in refusal
    assert house.rows("test_clean.t", "id") == [(1,), (2,)]


@pytest.mark.parametrize(
    ("name", "is_noted"),
    [
        *(
            (f"{each}/a.csv", True)
            for each in ("dt=20260304", "day=2026-3-4", "2026/03/04", "year=2026/month=03/day=04")
        ),
        *((each, False) for each in ("dt=2026-03-04/a.csv", "store=2041/a.csv", "all/2026-03-04.csv")),
    ],
)
def test_a_folder_whose_date_gives_no_batch_day_is_pointed_out(house, name, is_noted):
    house.source({"id": "long"}, format="extract")
    house.land("id", "1", name=name)
    assert any("counts as today's extract" in note for note in house.run()["raw_app.t"].notes) == is_noted


def test_a_refusal_does_not_spell_out_the_address_in_a_files_name(house):
    house.source({"id": {"type": "long", "subject": "customer"}}, format="extract")
    land(house, "ann.lee@example.com.csv", "other\n1\n")
    (refusal,) = house.run()["raw_app.t"].refused
    assert refusal.startswith("landing/app/t/a…@example.com.csv does not have the key")
