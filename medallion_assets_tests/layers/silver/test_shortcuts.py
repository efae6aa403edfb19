"""The splitter's shortcuts, against the long way and against Python's own JSON, on seeded and damaged records."""

import json
import random

import polars as pl
import pytest

from medallion_assets.contract.project import load_project
from medallion_assets.decode import json_text
from medallion_assets.decode.envelopes import framing, messages, repeated_schemas
from medallion_assets.decode.envelopes.repeated_schemas import schemas_in, shortened, values_of
from medallion_assets.decode.json_layout import Layout
from medallion_assets.lake.view import View
from medallion_assets.layers.bronze import batches
from medallion_assets.layers.silver import work
from medallion_assets_tests.layers.silver.splitting import Refused, fates, split
from medallion_assets_tests.support import change

COLUMNS = {"id": "long", "v": "string", "at": "timestamptz", "cost": "decimal(9,2)"}
_DAMAGE = ['"', "}", "{", ",", "\\", " ", "]", ',"id":7', ',"x":1', ',"payload_error":"e"', '},"v":{', "é", ""]


def connect_schema(kind, unit):
    fields = [{"field": "id", "type": "int64"}, {"field": "v", "type": "string", "doc": 'a "long" é/' * 20}]
    row = {"type": "struct", "fields": [*fields, {"field": "at", "type": "int64", "name": f"io.debezium.time.{unit}"}]}
    return {"type": "struct", "fields": [row | {"field": "after"}]} if kind == "debezium" else row


def records(kind, seed, count=600):
    """Bare, wrapped and kcat's; with no schema or one of two; a third of them damaged somewhere."""
    draw = random.Random(seed)
    spelling = draw.choice([{"separators": (",", ":")}, {}, {"separators": (",", ":"), "ensure_ascii": False}])
    for number in range(count):
        schema = connect_schema(kind, draw.choice(["Timestamp", "MicroTimestamp"]))
        texts = ["a", '"', "}", "é\\", "", None, 1.50, schema, json.dumps(schema, **spelling)]
        row = {"id": number, "v": draw.choice(texts), "cost": draw.choice([1.5, "2.25", 1.239, 3])}
        has_schema = draw.random() < 0.6
        row["at"] = 1_790_000_000_000 if has_schema else f"2026-02-{draw.randint(10, 29)}T10:00:00.5Z"
        value = change(draw.choice("cccd"), number, row, before={"id": 0}) if kind == "debezium" else row
        value = {"schema": schema, "payload": value} if has_schema else value
        key = draw.choice([None, "k", "}", {"schema": schema, "payload": {"id": number}}])
        record = draw.choice(
            [
                value,
                {"topic": "t", "partition": 0, "offset": number, "key": key, "value": value},
                {"topic": "t", "key": key, "value": value, draw.choice(["id", "headers", "payload_error"]): 1},
                {"topic": "t", "partition": 0, "value": value},
                {"topic": "t", "offset": number, "key": None, "payload": json.dumps(value, **spelling)},
            ]
        )
        line = json.dumps(record, **spelling)
        if draw.random() < 0.33:
            at = draw.choice([draw.randrange(len(line)), len(line) - draw.randrange(4)])
            line = line[:at] + draw.choice(_DAMAGE) + line[at + draw.choice([0, 0, 1, len(line)]) :]
        yield line


@pytest.mark.parametrize("kind", ["debezium", "events"])
@pytest.mark.parametrize("seed", [0, 1])
def test_wrappers_and_repeated_schemas_are_read_as_they_are_the_long_way(house, monkeypatch, kind, seed):
    monkeypatch.setattr(repeated_schemas, "_SLICE_ROWS", 70)
    lines = list(records(kind, seed))
    payloads = pl.Series(lines).cast(pl.Binary)
    assert shortened(payloads, schemas_in(payloads)).changed.sum() > len(lines) / 4
    if seed == 1:  # it is spelled as Connect does
        assert sum(values_of(payloads, schema).height for schema in schemas_in(payloads)) > len(lines) / 20
    quick = split(house, COLUMNS, lines, format=kind)
    monkeypatch.setattr(messages, "schemas_in", lambda payloads: [])
    monkeypatch.setattr(framing, "_USUAL_START", "^$")
    thorough = split(house, COLUMNS, lines, format=kind)
    assert min(quick.rows.height, quick.quarantine.height) > len(lines) / 5
    assert quick.rows.sort("_ordinal").equals(thorough.rows.sort("_ordinal"))
    assert quick.quarantine.sort("_ordinal").equals(thorough.quarantine.sort("_ordinal"))
    assert (quick.control, quick.unknown_fields) == (thorough.control, thorough.unknown_fields)


@pytest.mark.parametrize("kind", ["debezium", "events"])
def test_rows_with_the_usual_layout_are_read_as_they_are_the_long_way(house, monkeypatch, kind):
    draw, lines = random.Random(0), []
    for number in range(1600):
        row = {"id": number, "v": draw.choice(["a", "a,", '",', "{", None, 1.50, True]), "more": 1}
        row["cost"] = draw.choice(["2.25", 1.239, 3, "EXACT"])
        is_odd = number % 100 and draw.random() < 0.3
        if is_odd:
            row = draw.choice([row, row | {"v": {"x": 1, "more": 2}}, {"id": number}, dict(reversed(row.items()))])
        line = json.dumps(change(draw.choice("cuuud"), number, row, before={"id": 0}) if kind == "debezium" else row)
        at = draw.randrange(len(line))
        line = line[:at] + draw.choice(_DAMAGE) + line[at:] if is_odd else line
        lines.append(line.replace('"EXACT"', "1.00000000000000000001"))
    thorough = split(house, COLUMNS, lines, format=kind)
    cut, extract = [], Layout.extract
    monkeypatch.setattr(Layout, "extract", lambda *arguments: cut.append(1) or extract(*arguments))
    monkeypatch.setattr("medallion_assets.decode.values.fields._WORTH_A_SAMPLE_ROWS", 0)
    quick = split(house, COLUMNS, lines, format=kind)
    assert cut
    assert min(quick.rows.height, quick.quarantine.height) > len(lines) / 5
    assert quick.rows.sort("_ordinal").equals(thorough.rows.sort("_ordinal"))
    assert quick.quarantine.sort("_ordinal").equals(thorough.quarantine.sort("_ordinal"))
    assert "more" in quick.unknown_fields == thorough.unknown_fields


@pytest.mark.parametrize("letter", ["a", "é", "東", "🙂", "\0"])
@pytest.mark.parametrize("padding", range(4))
def test_broken_json_that_ends_as_an_object_does_costs_only_its_own_row(letter, padding):
    """DuckDB's error quotes the start of the text, cut at some byte."""
    texts = [json.dumps({"id": number}) for number in range(5000)]
    texts[4321] = f'{{"{"x" * padding}{letter * 200}" 1}}'
    found = json_text.extract(pl.Series(texts), ["/id"])
    assert found.rows() == [(False, None) if number == 4321 else (True, str(number)) for number in range(5000)]
    assert json_text.field_names(pl.Series(texts[4320:4322]), "").to_list() == ['["id"]', None]


def as_connect_writes(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


ENVELOPE = {"schema": connect_schema("debezium", "Timestamp"), "payload": change("c", 1, {"id": 1, "v": "a"})}


@pytest.mark.parametrize("key", ["José", "東京", "Москва", "🙂"])
def test_a_key_that_is_not_ascii_does_not_move_the_place_where_a_schema_is_cut(house, key):
    line = as_connect_writes({"topic": "t", "key": key, "value": ENVELOPE})
    assert fates(split(house, COLUMNS, [line]), 1, "id") == [1]
    payloads = pl.Series([line])
    (schema,) = schemas_in(payloads)
    assert values_of(payloads, schema).height == 1
    assert json.loads(shortened(payloads, [schema]).payloads[0])["value"]["payload"] == ENVELOPE["payload"]


def test_a_bare_envelope_is_not_taken_for_a_wrapped_one(house):
    payloads = pl.Series([as_connect_writes(ENVELOPE)])
    assert values_of(payloads, *schemas_in(payloads))["_wrapper"].to_list() == [None]
    assert fates(split(house, COLUMNS, payloads, framing="wrapper"), 1, "id") == [Refused("not_an_object")]


def test_a_byte_that_is_not_utf8_costs_only_its_own_record_among_those_with_schemas(house):
    line = as_connect_writes(ENVELOPE)
    assert fates(split(house, COLUMNS, [line, line.replace(b'"a"', b'"\xff"')]), 2, "id") == [1, Refused("not_utf8")]


def test_a_delete_takes_its_wrappers_key_however_it_is_spelled(house):
    delete = json.dumps(change("d", 1, before={"id": 0}))
    values = [
        delete,
        delete.replace('"d"', '"\\u0064"'),
        json.dumps(delete),
        f'{{"schema": null, "payload": {delete}}}',
        "null",
        '"null"',
        '{"schema": null, "payload"\t: null}',
    ]
    lines = [f'{{"topic": "t", "key": {{"id": {n}}}, "value": {value}}}' for n, value in enumerate(values, 1)]
    result = split(house, COLUMNS, lines, tombstones="delete")
    assert fates(result, len(lines), "_op", "id") == [("d", n) for n in range(1, len(lines) + 1)]


@pytest.mark.parametrize("kind", ["debezium", "events"])
def test_a_whole_line_has_the_origin_that_python_reads_from_it(house, kind):
    draw, wrappers = random.Random(0), []
    for number in range(400):
        fields = [("topic", draw.choice(["t", 'a"b', "é"])), ("partition", draw.choice([0, 7])), ("offset", number)]
        fields += draw.choice([[], [("ts", 5)], [("tstype", "create"), ("ts", 6)]])
        fields += [("key", None), ("value", {"id": number, "ts": 1, "offset": 2})]
        wrappers.append(dict(draw.choice([fields, draw.sample(fields, len(fields))])))
    lines = [json.dumps(each, separators=draw.choice([None, (",", ":")])).encode() for each in wrappers]
    house.source(COLUMNS, format=kind)
    found = framing.kafka_coordinates(pl.Series(lines), load_project(house.root).sources[0].contract)
    assert found.with_columns(pl.col("_timestamp").dt.epoch("ms")).rows() == [
        (each["topic"], each["partition"], each["offset"], each.get("ts")) for each in wrappers
    ]


def test_a_cut_change_keeps_the_origin_that_it_starts_with(house):
    house.source(COLUMNS)
    house.land('{"topic":"t","partition":2,"offset":7,"key":null,"value":{"bef', change("c", 1, {"id": 1}))
    house.run()
    assert house.rows("test_quarantine.t", "reason", "_kafka_partition", "_offset") == [("invalid_json", 2, 7)]


def test_the_usual_wrapper_is_parsed_once(house, monkeypatch):
    parsed, query = [], json_text._query
    monkeypatch.setattr(json_text, "_query", lambda text, *sql: parsed.append(len(text)) or query(text, *sql))
    lines = [{"topic": "t", "partition": 0, "offset": n, "key": None, "value": {"id": n, "v": "a"}} for n in range(9)]
    assert split(house, COLUMNS, lines, format="events").rows.height == sum(parsed) == 9


def test_no_repeated_or_unknown_field_hides_behind_the_length_of_the_others(house):
    draw = random.Random(0)
    names = ['"v"', '"\\u0076"', '"w"', '"é/\\t"', '""', '"x"', '"vv"']
    values = ["1.50000000", "1e5", '"\\u0041"', '"a,\\"x\\":1"', "null", '{"v":1,"v":2}', "[ ]"]
    columns = {"id": "long", "v": {"type": "string", "aliases": ["é/\t"]}, "w": "string"}
    members = [[(draw.choice(names), draw.choice(values)) for _ in range(draw.randrange(4))] for _ in range(1500)]
    lines = ['{"id": 1' + "".join(f",{name}:{value}" for name, value in each) + "}" for each in members]
    given = [[json.loads(name) for name, _ in each] for each in members]
    wanted = [Refused("repeated_field") if len(set(each)) < len(each) else 1 for each in given]
    result = split(house, columns, lines, format="events")
    assert fates(result, len(lines), "id") == wanted
    assert result.unknown_fields == {"", "x", "vv"}
    known = [line for line, each in zip(lines, given, strict=True) if set(each) <= {"v", "w", "é/\t"}]
    odd_one = '{"id":1,"v":1.50000,"":0}'  # as long as it would be without the unknown field, with its zeros
    assert split(house, columns, [*known, odd_one], format="events").unknown_fields == {""}


@pytest.mark.parametrize(("with_schema", "blocks"), [([], [2, 2, 1]), ([0, 4], [2, 2, 1]), (range(5), [4, 1])])
def test_a_chunk_has_more_blocks_only_if_its_records_repeat_a_schema(house, monkeypatch, with_schema, blocks):
    monkeypatch.setattr(batches, "CHUNK_ROWS", 1)
    house.source(COLUMNS)
    for number in range(5):
        value = change("c", number + 1, {"id": number, "v": "a"})
        house.land(ENVELOPE | {"payload": value} if number in with_schema else value)
    sizes, split_chunk = [], work.split_chunk
    monkeypatch.setattr(View, "in_parts", lambda view, *limits: (view.of([file]) for file in view.files))
    monkeypatch.setattr(work, "split_chunk", lambda *given: sizes.append(len(given[-1])) or split_chunk(*given))
    house.run()
    assert sorted(sizes, reverse=True) == blocks
    assert house.rows("test_clean.t", "id") == [(number,) for number in range(5)]
