import json
import random

import polars as pl
import pytest

from medallion_assets.decode import json_text
from medallion_assets.decode.json_layout import sample_of, usual_layout

SCALARS = [
    0,
    -17,
    2**70,
    1.5,
    True,
    False,
    None,
    "",
    "plain",
    "ü€",
    "a,",
    ',"b":',
    '"',
    "\\",
    "{",
    "[x",
    "a}",
    '},"c":',
]
POINTERS = ["/a", "/b", "/c/a", "/c/b", "/d", "/d/a", "/missing", "/a/b"]


def compact(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def usual(chance):
    a, b, c, d, e = (chance.choice(SCALARS) for _ in range(5))
    return {"a": a, "b": b, "c": {"a": c, "b": d}, "d": e}


def anything(chance, depth=0):
    """With the usual names, so that many of these look usual when they are cut."""
    kind = chance.random()
    if depth > 2 or (depth and kind < 0.6):
        return chance.choice(SCALARS)
    if kind < 0.65:
        return [anything(chance, depth + 1) for _ in range(chance.randrange(3))]
    return {name: anything(chance, depth + 1) for name in ["a", "b", "c", "d", "a,"] if chance.random() < 0.6}


@pytest.mark.parametrize("seed", range(5))
def test_cutting_gives_what_parsing_does(seed):
    chance = random.Random(seed)
    texts = [compact(chance.choice([usual, anything])(chance)) for _ in range(3000)]
    text = pl.Series([*texts, None, "null"])
    layout = usual_layout(pl.Series([compact(usual(chance))]))

    assert layout.extract(text, POINTERS).equals(json_text.extract(text, POINTERS))


@pytest.mark.parametrize(
    "text",
    [
        '{"a":{"x":1,"b":2}}',
        '{"a":[{"x":1,"b":2}]}',
        '{"a":1,"b":2,"b":3}',
        '{"a":1,"a":2}',
        '{"a":"x,","b":2}',
        '{"b":2,"a":1}',
        '{"a":1}',
    ],
)
def test_a_row_that_only_looks_usual_is_parsed(text):
    layout, rows = usual_layout(pl.Series(['{"a":1,"b":2}'])), pl.Series([text])

    assert layout.extract(rows, ["/a", "/b"]).equals(json_text.extract(rows, ["/a", "/b"]))


def test_usual_rows_are_not_parsed(monkeypatch):
    text = pl.Series(['{"a":null,"b":"{x}"}', '{"a":true,"b":-1}'])
    monkeypatch.delattr(json_text, "extract")

    found = usual_layout(sample_of(text)).extract(text, ["/a", "/b"])

    assert found.rows() == [(True, "null", '"{x}"'), (True, "true", "-1")]


def test_a_whole_object_can_be_asked_for():
    text = pl.Series(['{"a":{"b":1,"c":2}}'])

    assert usual_layout(text).extract(text, ["/a"])["/a"].to_list() == ['{"b":1,"c":2}']


@pytest.mark.parametrize("texts", [['{"a":1}', '{"b":1}'], ['{"a":[1]}'], ['{",a":1}'], ["{}"], ["1"], [None]])
def test_rows_that_cannot_be_cut_or_that_differ_have_no_layout(texts):
    assert usual_layout(pl.Series(texts, dtype=pl.String)) is None
