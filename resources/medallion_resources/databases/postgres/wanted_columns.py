"""Having the server take out of the log's rows the values that no contract reads, before it sends them.

A publication's column list would do so too, but PostgreSQL then refuses to drop or alter the listed columns.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self, cast

from medallion_resources.databases.base import Selection
from medallion_resources.databases.postgres import pgoutput
from medallion_resources.databases.postgres.catalog import PostgresColumn, PostgresTable
from medallion_resources.databases.postgres.connection import Connection, literal

# A dropped column counts for as long as the slot's log may have it.
_WITH_NO_OTHER_COLUMN = """
select r.prrelid::bigint as oid
from pg_publication p
join pg_publication_rel r on r.prpubid = p.oid
join pg_attribute a on a.attrelid = r.prrelid and a.attnum > 0 and a.attgenerated = ''
join pg_replication_slots s on s.slot_name = p.pubname
where p.pubname = {name}
group by r.prrelid
having bool_and(case
    when a.attisdropped then age(a.xmin) > age(s.catalog_xmin)
    else coalesce({wanted}::jsonb -> r.prrelid::text ? a.attname, false)
end)
"""
# A row of a table that is not wanted keeps only its kind and the table's id.
_WHOLE_OR_NOT_AT_ALL = f"""case
    when substr(data, 2, 4) = any({{whole_tables}}) or get_byte(data, 0) not in {pgoutput.ROW_KINDS} then data
    else substr(data, 1, 5)
end"""
# A table's rows follow a message that lists its columns. `layout` is that message's number, by which `max` picks the
# latest, and then for each column 1 if it is wanted, or else 0.
_NARROWED = f"""
select case when kind in {pgoutput.ROW_KINDS} and layout is not null then ({{narrowed}}) else {{others}} end as data
from (
    select data, number, kind, case table_id {{last_layouts}} end as layout
    from (
        select *, case when kind = {pgoutput.RELATION} then number || ({{marks}}) end as announced
        from {{peek}} with ordinality peeked(lsn, xid, data, number),
            lateral (select get_byte(data, 0) as kind, substr(data, 2, 4) as table_id) head
        order by number offset 0 -- or the planner would repeat this for each table
    ) messages
    window so_far as (order by number rows unbounded preceding)
) messages
order by number
"""
_LAST_LAYOUT = "when {id} then max(announced) filter (where announced is not null and table_id = {id}) over so_far"
# Each name ends with a zero byte. A column is a byte of flags, its name, and two numbers.
_MARKS = r"""
with recursive after_schema(rest) as (select substr(data, 6 + position('\x00' in substr(data, 6)))),
columns(place, rest) as (
    select 1, substr(rest, position('\x00' in rest) + 5) from after_schema
    union all
    select place + 1, substr(rest, position('\x00' in rest) + 10) from columns where rest <> ''
)
select array_agg((table_id || substr(rest, 1, position('\x00' in rest) - 1) = any({names}))::int::bigint order by place)
from columns where rest <> ''
"""
# A message has one or two rows. Each has a head, and a letter for each column; text goes on with its length and bytes.
_SIZE = """case get_byte(data, {at})
    when ascii('t') then 5 + (get_byte(data, {at} + 1) << 24) + (get_byte(data, {at} + 2) << 16)
        + (get_byte(data, {at} + 3) << 8) + get_byte(data, {at} + 4)
    when ascii('N') then 3
    else 1
end"""
# As unchanged, so that no such value can be taken for a null.
_WITHOUT_OTHER_VALUES = f"""
with recursive parts(place, at, size) as (
    select 0, 5, 3
    union all
    select (place + 1) % cardinality(layout), at + size, {_SIZE.format(at="at + size")}
    from parts where at + size < length(data)
)
select substr(data, 1, 5)
    || string_agg(case layout[place + 1] when 0 then 'u' else substr(data, at + 1, size) end, '' order by at)
from parts
"""


@dataclass(frozen=True)
class WantedColumns:
    names: Mapping[int, frozenset[str]]  # by table: all that the log may call them

    @classmethod
    def of(cls, selections: Iterable[Selection]) -> Self:
        names: dict[int, frozenset[str]] = defaultdict(frozenset)
        for selection in selections:
            for column, earlier_names in zip(selection.columns, selection.earlier_names, strict=True):
                inputs = cast(PostgresColumn, column).made_of
                names[cast(PostgresTable, selection.table).oid] |= {column.name, *earlier_names, *inputs}
        return cls(dict(names))

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls({int(oid): frozenset(names) for oid, names in json.loads(text).items()})

    def __str__(self) -> str:
        return json.dumps({oid: sorted(names) for oid, names in sorted(self.names.items())}, ensure_ascii=False)

    def include(self, other: Self) -> bool:
        return all(names <= self.names.get(oid, frozenset()) for oid, names in other.names.items())

    def query(self, connection: Connection, name: str, peek: str) -> str:
        """For the messages that `peek` gives."""
        asked = _WITH_NO_OTHER_COLUMN.format(name=literal(name), wanted=literal(str(self)))
        whole = {row["oid"] for row in connection.ask(asked)}
        others = _WHOLE_OR_NOT_AT_ALL.format(whole_tables=_array(map(_id_of, whole)))
        if not (narrowed := sorted(self.names.keys() - whole)):
            return f"select {others} as data from {peek}"
        names = (_id_of(oid) + name.encode() for oid in narrowed for name in self.names[oid])
        return _NARROWED.format(
            peek=peek,
            marks=_MARKS.format(names=_array(names)),
            last_layouts=" ".join(_LAST_LAYOUT.format(id=_bytes(_id_of(oid))) for oid in narrowed),
            narrowed=_WITHOUT_OTHER_VALUES,
            others=others,
        )


def _id_of(oid: int) -> bytes:
    return oid.to_bytes(4)


def _bytes(value: bytes) -> str:
    return rf"'\x{value.hex()}'::bytea"


def _array(values: Iterable[bytes]) -> str:
    return f"array[{', '.join(map(_bytes, values))}]::bytea[]"
