"""The names that no model may give a column. A test looks through the code for any that are missing here."""

_STORED = {
    "_batch", "_batch_day", "_before_hash", "_encoding", "_epoch", "_event_day", "_event_hour", "_extract",
    "_from_quarantine", "_gtid", "_ingested_at", "_kafka_partition", "_kept_file", "_key_schema", "_landing_file",
    "_line", "_missing", "_offset", "_old_key", "_op", "_operator", "_ordinal", "_origin", "_outdated", "_position",
    "_provisional", "_raw_sha256", "_region", "_row_key", "_schema", "_sent_at", "_sequence_by", "_snapshot",
    "_source_table", "_source_ts", "_sources", "_splitter", "_stream_position", "_timestamp", "_topic",
    "_unavailable", "_updated_at",
}  # fmt: skip
# Spark refuses to select a column so named.
_ICEBERGS = {
    "_deleted", "_file", "_last_updated_sequence_number", "_partition", "_pos", "_row_id", "_spec_id",
}  # fmt: skip
# The engine puts these beside a table's own while it works.
_WORKING = {
    "_added", "_any", "_at", "_began", "_bucket", "_close", "_control", "_copy", "_count", "_day", "_delete",
    "_differing", "_edit", "_emails", "_end", "_erase", "_fingerprint", "_first", "_found", "_from", "_group",
    "_has_row", "_hash", "_in_hour", "_in_region", "_its_day", "_its_region", "_kept", "_key", "_km_h", "_lambda",
    "_missed_at", "_next_whole", "_nth", "_number", "_path", "_phi", "_pin_batch", "_pin_origin", "_place",
    "_present", "_reason", "_removed", "_root", "_row", "_rows", "_seconds", "_sequence", "_side", "_size", "_span",
    "_text", "_theirs", "_there", "_to", "_too_fast", "_track", "_truncated_at", "_trusted", "_unreadable", "_until",
    "_valid", "_value", "_version", "_wild", "_withheld", "_within",
}  # fmt: skip

RESERVED_NAMES = frozenset(_STORED | _ICEBERGS | _WORKING)
