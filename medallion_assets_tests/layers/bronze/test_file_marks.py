"""Bronze remembers every landing file, though a commit writes the marks of only the latest."""

import dataclasses
import datetime as dt
import json
import random
from unittest import mock

import pytest

from medallion_assets.lake import progress
from medallion_assets.layers.bronze.feeds.landing import file_marks
from medallion_assets.layers.bronze.progress import FileMark
from medallion_assets_tests.layers.bronze.test_files import land, payloads, sync
from medallion_assets_tests.operations.maintain.support import tidy
from medallion_assets_tests.support import Killed, invoke, killed_at_commit


@pytest.fixture
def house(house, monkeypatch):
    monkeypatch.setattr(file_marks, "_MAX_IN_PROGRESS", 2)
    house.source({"id": "long"}, format="events")
    return house


def line(number):
    return b'{"id": %d}' % number


def land_new(house, numbers):
    for number in numbers:
        land(house, f"{number}.jsonl", line(number) + b"\n")


def bronze(house):
    return house.workspace().table("raw_app.t")


def parts_on_disk(house):
    return set(house.root.glob("lake/bronze/**/progress-*.part"))


def test_new_repeated_renamed_grown_and_replaced_files_are_told_apart(house):
    chance, numbers = random.Random(0), iter(range(10_000))
    folder = house.root / "landing/app/t"
    last_read, expected = {}, []
    for _ in range(8):
        for name in chance.sample(sorted(last_read), min(5, len(last_read))):
            new, old = line(next(numbers)), last_read[name]
            action = chance.choice(["send again", "grow", "replace", "rename", "archive"])
            if action in ("rename", "archive"):
                (folder / name).unlink(missing_ok=True)
            if action == "rename":
                name = f"renamed-{next(numbers)}.jsonl"
            if action != "archive":
                last_read[name] = {"grow": [*old, new], "replace": [new]}.get(action, old)
                expected += {"send again": [], "rename": old}.get(action, [new])
                land(house, name, b"".join(each + b"\n" for each in last_read[name]))
        for number in (next(numbers) for _ in range(chance.randint(1, 5))):
            land_new(house, [number])
            last_read[f"{number}.jsonl"] = [line(number)]
            expected.append(line(number))
        sync(house)
        assert len(bronze(house).progress().files) <= 2
    assert sorted(payloads(house)) == sorted(expected)
    assert 1 <= len(bronze(house).progress().part_files) <= 3


def test_a_part_keeps_every_field_of_a_mark(house):
    land_new(house, [0])
    sync(house)
    day, moment = dt.date(2026, 3, 1), dt.datetime(2026, 3, 1, 1, 2, 3, 4, dt.UTC)
    mark = FileMark("stamp", "sum", 2**40, 7, "cut", True, True, day, moment, day - dt.timedelta(1), True)
    assert all(getattr(mark, field.name) != field.default for field in dataclasses.fields(mark))
    before = file_marks.FileMarks(bronze(house))
    fields = before.progress_with({"a": mark, "b": mark}, may_write=True)
    with house.workspace().lake.writing(bronze(house).spec) as table:
        table.commit(table.view, before.progress.model_copy(update=fields))
    assert fields["files"] == {}
    assert file_marks.FileMarks(bronze(house)).by_name == before.by_name | {"a": mark, "b": mark}


def test_the_list_of_format_1_moves_to_a_part_and_no_file_is_read_again(house):
    land_new(house, range(20))
    with mock.patch.object(file_marks, "_MAX_IN_PROGRESS", 99), mock.patch.object(progress, "FORMAT_VERSION", 1):
        sync(house)
    [listed] = house.root.glob("lake/bronze/**/progress-*.json")
    marks = json.loads(listed.read_text())["files"]
    assert marks["0.jsonl"].keys() >= {"stamp", "checksum", "size", "lines", "waiting"}
    assert len(marks) == 20

    with killed_at_commit(1, lands=False), pytest.raises(Killed):
        sync(house)
    sync(house)
    assert bronze(house).progress().files == {}
    parts = parts_on_disk(house)
    land_new(house, [3, 20])
    sync(house)
    assert parts_on_disk(house) == parts
    assert payloads(house) == list(map(line, range(21)))


def test_maintenance_keeps_the_parts_in_use_and_a_lost_one_stops_the_table(house):
    land_new(house, range(3))
    sync(house)
    land_new(house, range(3, 6))
    with killed_at_commit(1, lands=False), pytest.raises(Killed):
        sync(house)
    assert len(parts_on_disk(house)) == 2
    tidy(house)
    [part] = parts_on_disk(house)

    content = part.read_bytes()
    part.write_bytes(content[:-9])
    assert f"raw_app.t has lost metadata/{part.name}" in invoke(house, "recover", status=1)
    with pytest.raises(progress.MedallionError, match="has taken in is gone or damaged"):
        sync(house)
    part.write_bytes(content)
    sync(house)
    assert payloads(house) == list(map(line, range(6)))
