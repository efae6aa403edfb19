import json

import pytest

from medallion_assets_tests.layers.silver.splitting import Refused, assert_fates

STRUCT = {"type": "struct", "fields": []}


def in_any_framing(event):
    enveloped = {"schema": STRUCT, "payload": event}
    return [
        event,
        enveloped,
        {"topic": "t", "key": "outer", "value": event},
        {"topic": "t", "key": None, "offset": 7, "value": enveloped},
        {"topic": "t", "partition": 0, "offset": 7, "ts": 1, "key": "outer", "payload": json.dumps(event)},
    ]


@pytest.mark.parametrize(
    "event",
    [
        {"id": "e", "topic": "news", "key": "k", "value": "3"},
        {"id": "e", "topic": "news", "key": "k", "value": None},
        {"id": "e", "topic": "news", "key": "k", "value": '{"id":"other"}'},
        {"id": "e", "topic": "news", "offset": "4", "payload": "text"},
        {"id": "e", "schema": None, "payload": None},
        {"key": "e", "topic": "news", "value": "3"},
        {"payload": "e", "schema": None},
    ],
    ids=json.dumps,
)
def test_an_events_own_fields_may_have_a_wrappers_names(house, event):
    cases = [(record, tuple(event.values())) for record in in_any_framing(event)]
    assert_fates(house, dict.fromkeys(event, "string"), cases, *event, format="events")


@pytest.mark.parametrize("encoding", ["line", "message", "csv"])
def test_an_event_with_a_schema_and_a_payload_is_no_envelope(house, encoding):
    columns = {"id": "long", "inner": {"type": "long", "path": "payload.id"}}
    body = {"schema": {"type": "struct"}, "payload": {"id": 2}}
    cases = [({"id": 1} | body, (1, 2)), ({"other": 1} | body, Refused("missing_key"))]
    assert_fates(house, columns, cases, "id", "inner", format="events", encoding=encoding)


def test_a_key_may_lie_under_a_field_named_payload_or_value(house):
    columns = {"id": {"type": "long", "path": "payload.id", "aliases": ["value.id"]}}
    events = [{"schema": None, "payload": {"id": 1}}, {"topic": "t", "key": "k", "value": {"id": 1}}]
    assert_fates(house, columns, [(event, 1) for event in events], "id", format="events")
