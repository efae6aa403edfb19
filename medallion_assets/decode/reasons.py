"""Why a record is quarantined. The codes are stable; each has its meaning and fix."""

from medallion_assets.contract.spec import TableSpec
from medallion_assets.decode.json_text import MAX_DEPTH, MAX_RECORD_BYTES

REASONS = {
    "too_large": f"The record is over {MAX_RECORD_BYTES >> 20} MiB. Have the producer send less.",
    "too_deep": f"The record nests deeper than {MAX_DEPTH} levels. Have the producer flatten it.",
    "not_utf8": "The record is not UTF-8 text. Name the file's character set with `charset`, and deliver it again.",
    "invalid_json": "The record is not one whole JSON value. Have it sent again.",
    "invalid_avro": (
        "The message does not fit its writer's Avro schema, or the registry has no Avro schema for it. "
        "Have it sent again."
    ),
    "not_an_object": "The record holds no object with fields. Check `format` and `framing`.",
    "repeated_field": "The row has one field twice, so its value is in doubt. Fix the producer.",
    "wrong_field_count": "The CSV row has more or fewer fields than the header. Fix its quotes or separators.",
    "undecoded_message": "kcat could not decode the message. Dump it again with the right decoder.",
    "not_a_change": "The record is no Debezium change, or has an unknown `op`. Check `format` or set `unwrapped`.",
    "no_document": "MongoDB's change has no document. Use a `capture.mode` that sends full ones, and take a snapshot.",
    "bad_position": "The change's log position cannot be read. Check the connector's `source` block.",
    "unknown_version": "The record's schema version is not in the contract. Add it under `versions`.",
    "missing_key": "A key column has no value. For deletes, send the message key or the `before` row.",
    "missing_value": "A required column has no value. Check its name, `aliases` and `default`.",
    "wrong_type": "The value is not of the column's type. Fix the producer or the type, or list it in `nulls`.",
    "encoded_decimal": "The decimal seems to be Kafka Connect's bytes, with no schema. Set `encoding: base64`.",
    "ambiguous_bytes": "The bytes could be written in hexadecimal or in base64. Set `encoding` to hex or base64.",
    "infinite": "The value is infinity, which the type cannot hold. To store no value, list it in `nulls`.",
    "serial_date": (
        "The date seems to be a spreadsheet's serial number. Export it as a date; for days since 1970, set `unit: d`."
    ),
    "inexact": "The value would have to be rounded. Widen the type; for nanoseconds, set `drop_nanoseconds`.",
    "shortened_number": (
        "The number has lost digits in a spreadsheet or a float, as `1.23457E+11` has. Export it as an integer or text."
    ),
    "out_of_range": "The value is too large for the column's type. Widen the type, or check `unit`.",
    "unknown_unit": "The time is a number with no known unit. Set `unit` to s, ms, us or ns.",
    "unknown_zone": "The time has no zone. Set `timezone`, or make the column a timestamp.",
    "unexpected_zone": "The time has a zone, and the column has none. Make the column a timestamptz.",
    "ambiguous_time": "The local time occurs twice or never, as the clocks change. Have it sent with its offset.",
    "ambiguous_date": "The date could have its day or month first, or has a two-digit year. Set `date_order`.",
    "ambiguous_number": 'The number\'s mark could be for decimals or thousands. Set `decimal_mark` to "." or ",".',
    "wrong_currency": "The amount has another sign than the column's `currency`. Convert it, or load it apart.",
    "not_standardisable": "The value is no known country, currency or phone number. Check `nulls` and `phone_region`.",
    "unknown_region": "The region is not in contracts/regions.yaml. Declare it there, or fix the producer.",
    "value_not_allowed": "The value is not among the column's `values`. Add it there, or fix the producer.",
    "below_min": "The value is below the column's `min`. Lower that, or fix the producer.",
    "above_max": "The value is above the column's `max`. Raise that, or fix the producer.",
    "value_unavailable": (
        "The connector left out a value that the key or the split function needs. Set REPLICA IDENTITY FULL."
    ),
    "conflicting_duplicate": "An earlier event has the same key and other values. The earlier one stands.",
}


def explain(reason: str, spec: TableSpec, column: str | None) -> str:
    found, meaning = spec.by_name.get(column or ""), REASONS.get(reason, "")
    # A column that a split function fills is in no payload, and only its description says what it is made from.
    if found and reason == "missing_value" and found.description:
        return f"{meaning} {found.name}: {found.description}"
    return meaning
