"""Tables, as PostgreSQL's catalog describes them."""

import json
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, cast

from medallion_resources.databases.base import Column, Table
from medallion_resources.databases.postgres.connection import Connection, literal, quoted
from medallion_resources.databases.postgres.values import UNCONSTRAINED_NUMERIC, Type

_Row = dict[str, Any]

_TABLES = """
select c.oid::bigint, n.nspname as schema, c.relname as table, c.relkind as kind, c.relispartition as is_partition,
    obj_description(c.oid, 'pg_class') as comment, row_security_active(c.oid) as has_row_security,
    pg_has_role(c.relowner, 'usage') and coalesce(
        pg_has_role(p.pubowner, 'usage'), has_database_privilege(current_database(), 'create')
    ) as may_publish,
    (
        select r.oid from pg_publication_rel r
        where r.prpubid = p.oid and r.prrelid = c.oid
            and to_jsonb(r) ->> 'prqual' is null and to_jsonb(r) ->> 'prattrs' is null
    ) as membership,
    current_setting('server_version_num')::int >= 180000 and exists (
        select from pg_attribute a where a.attrelid = c.oid and a.attgenerated <> '' and not a.attisdropped
    ) as refuses_full_identity,
    p.pubinsert and p.pubupdate and p.pubdelete and p.pubtruncate and (p.pubviaroot or c.relkind <> 'p') as sends_all,
    (
        select json_agg(json_build_object(
            'oid', leaf.oid, 'file', leaf.relfilenode, 'rows', leaf.reltuples, 'identity', leaf.relreplident,
            'is_durable', leaf.relpersistence = 'p' and leaf.relkind = 'r',
            'attached', (select h.xmin::text from pg_inherits h where h.inhrelid = leaf.oid limit 1)
        ) order by leaf.oid)
        from pg_class leaf
        where leaf.relkind <> 'p' and leaf.oid in (select c.oid union select relid from pg_partition_tree(c.oid))
    ) as leaves,
    (
        select json_agg(json_build_object(
            'columns', (i.indkey::int2[])[0:i.indnkeyatts - 1], 'is_primary', i.indisprimary,
            'is_identity', i.indisreplident, 'is_immediate', i.indimmediate
        ) order by i.indisprimary desc, i.indisreplident desc, i.indnkeyatts, i.indexrelid)
        from pg_index i
        where i.indrelid = c.oid and i.indisunique and i.indisvalid and i.indpred is null and i.indexprs is null
    ) as indexes
from pg_class c
join pg_namespace n on n.oid = c.relnamespace
left join pg_publication p on p.pubname = {publication}
where c.relkind in ('r', 'p', 'v', 'm', 'f') and c.relpersistence <> 't' and has_schema_privilege(n.oid, 'usage')
    and has_any_column_privilege(c.oid, 'select') and {wanted}
order by 2, 3
"""
_OF_USERS = """n.nspname not in ('pg_catalog', 'information_schema') and not c.relispartition and not exists (
    select from pg_depend d where d.classid = 'pg_class'::regclass and d.objid = c.oid and d.deptype = 'e'
)"""
_COLUMNS = """
select a.attrelid::bigint as table, a.attnum as number, a.attname as name, a.atttypid::bigint as type,
    a.atttypmod as modifier, a.attndims as dimensions, a.attnotnull as is_required, a.xmin::text as written_by,
    format_type(a.atttypid, a.atttypmod) as source_type, col_description(a.attrelid, a.attnum) as comment,
    nullif(a.attcollation, 0)::regcollation::text as collation,
    has_column_privilege(a.attrelid, a.attnum, 'select') as may_read,
    (
        select pg_get_expr(d.adbin, d.adrelid) from pg_attrdef d
        where a.attgenerated <> '' and d.adrelid = a.attrelid and d.adnum = a.attnum
    ) as expression,
    array(
        select input.attname
        from pg_attrdef d, regexp_matches(d.adbin::text, ':varattno (\\d+)', 'g') used, pg_attribute input
        where d.adrelid = a.attrelid and d.adnum = a.attnum
            and input.attrelid = a.attrelid and input.attnum = used[1]::int
    ) as made_of,
    (
        select array[n.nspname || '.' || c.relname, parent.attname::text]
        from pg_constraint k
        join pg_class c on c.oid = k.confrelid and not c.relispartition
        join pg_namespace n on n.oid = c.relnamespace
        join pg_attribute parent on parent.attrelid = k.confrelid and parent.attnum = k.confkey[1]
        where k.contype = 'f' and k.conrelid = a.attrelid and k.conkey = array[a.attnum]
        order by k.oid limit 1
    ) as parent
from pg_attribute a
where a.attrelid = any({tables}::oid[]) and a.attnum > 0 and not a.attisdropped
order by 1, 2
"""
_TYPES = """
with recursive used(oid) as (
    select unnest({types}::oid[])
    union select unnest(array[t.typbasetype, t.typelem]) from used join pg_type t using (oid)
)
select t.oid::bigint, case when t.typnamespace = 'pg_catalog'::regnamespace then t.typname else '' end as name,
    t.typbasetype::bigint as base, t.typtypmod as modifier, t.typndims as dimensions, t.typdelim as delimiter,
    case when t.typoutput = 'array_out'::regproc then t.typelem::bigint end as element,
    (select md5(string_agg(e.enumlabel, ',' order by e.oid)) from pg_enum e where e.enumtypid = t.oid) as labels,
    (select string_agg(a.xmin::text, ',' order by a.attnum) from pg_attribute a where a.attrelid = t.typrelid) as fields
from used join pg_type t using (oid)
"""
_NOT_LOGGED_KINDS = {"v": "it is a view", "m": "it is a materialized view", "f": "it is a foreign table"}


@dataclass(frozen=True, kw_only=True)
class PostgresColumn(Column):
    kind: Type
    type_oid: int
    collation: str | None
    expression: str | None  # of a generated column
    made_of: tuple[str, ...]  # the columns in that expression


@dataclass(frozen=True, kw_only=True)
class PostgresTable(Table):
    oid: int
    is_partitioned: bool
    all_columns: tuple[PostgresColumn, ...]  # also those that the user may not read

    @property
    def in_sql(self) -> str:
        """Without the tables that inherit from it, which are tables of their own."""
        return f"{'' if self.is_partitioned else 'ONLY '}{quoted(self.schema)}.{quoted(self.table)}"


def described(connection: Connection, publication: str, names: Collection[str] | None) -> dict[str, PostgresTable]:
    wanted = _OF_USERS
    if names is not None:
        listed = literal(json.dumps([*names], ensure_ascii=False))  # a database in SQL_ASCII refuses escapes
        wanted = f"n.nspname || '.' || c.relname in (select json_array_elements_text({listed}))"
    tables = connection.ask(_TABLES.format(publication=literal(publication), wanted=wanted))
    columns: dict[int, list[_Row]] = {table["oid"]: [] for table in tables}
    for column in connection.ask(_COLUMNS.format(tables=oid_array(columns))):
        columns[column["table"]].append(column)
    used = {column["type"] for of_table in columns.values() for column in of_table}
    types = {row["oid"]: row for row in connection.ask(_TYPES.format(types=oid_array(used)))}
    found = [_table(table, columns[table["oid"]], types, publication) for table in tables]
    return {table.name: table for table in found if table.columns}


def oid_array(oids: Collection[int]) -> str:
    return "'{" + ",".join(map(str, oids)) + "}'"


def _table(row: _Row, column_rows: list[_Row], types: dict[int, _Row], publication: str) -> PostgresTable:
    columns = {each["number"]: _column(each, types) for each in column_rows}
    readable = tuple(columns[each["number"]] for each in column_rows if each["may_read"])
    usable = {number for number, column in columns.items() if not column.nullable and column in readable}
    index = next((each for each in row["indexes"] or () if usable.issuperset(each["columns"])), None)
    key = [columns[number] for number in index["columns"]] if index else []
    leaves = row["leaves"] or []
    is_partitioned = row["kind"] == "p"
    # Attaching, detaching or truncating one partition changes the table's rows, and the log says nothing.
    partitions = [(leaf["oid"], leaf["file"], leaf["attached"]) for leaf in leaves if is_partitioned]
    table = PostgresTable(
        row["schema"],
        row["table"],
        readable,
        key=tuple(column.name for column in key),
        comment=row["comment"],
        estimated_rows=round(sum(max(leaf["rows"], 0) for leaf in leaves)) or None,
        is_view=row["kind"] in "vmf",
        version=repr((row["oid"], row["membership"], partitions)),
        oid=row["oid"],
        is_partitioned=is_partitioned,
        all_columns=tuple(columns.values()),
    )
    if why := _why_not_logged(row, index, key) or _why_not_published(row, table, publication):
        return replace(table, why_not_logged=why)
    return replace(table, logged_key=table.key)


def _why_not_logged(row: _Row, index: _Row | None, key: list[PostgresColumn]) -> str | None:
    """Above all, PostgreSQL refuses updates to a published table that has no replica identity."""
    if row["kind"] in _NOT_LOGGED_KINDS:
        return _NOT_LOGGED_KINDS[row["kind"]]
    if index is None:
        return "it has no primary key"
    if row["is_partition"]:
        return "it is a partition, which the log gives as its parent"
    if row["has_row_security"]:
        return "the log would show rows that its row security hides"
    if not index["is_immediate"] or any(column.expression for column in key):
        return "its key is deferrable or generated"
    # A partition that is added later has the default identity, which is the primary key.
    is_partitioned = row["kind"] == "p"
    # From PostgreSQL 18 on, a full identity takes in the generated columns, which the log lacks.
    gives_key = {
        "d": index["is_primary"],
        "i": index["is_identity"] and not is_partitioned,
        "f": not row["refuses_full_identity"],
        "n": False,
    }
    if is_partitioned and not index["is_primary"]:
        return "it has no primary key"
    for leaf in row["leaves"] or ():
        if not leaf["is_durable"]:
            return "it is unlogged, or has an unlogged or foreign partition"
        if not gives_key[leaf["identity"]]:
            return "its replica identity is not its key"
    return None


def _why_not_published(row: _Row, table: PostgresTable, publication: str) -> str | None:
    if row["sends_all"] is False:
        return f"the publication {publication} must publish every operation, with publish_via_partition_root"
    if row["membership"] or row["may_publish"]:
        return None
    add = f"ALTER PUBLICATION {publication} ADD TABLE {table.in_sql}"
    if row["sends_all"]:
        return f"only its owner may publish it, with {add}"
    create = f"CREATE PUBLICATION {publication} WITH (publish_via_partition_root)"
    return f"only its owner may publish it, given the CREATE right on the database: once {create}, and then {add}"


def _column(row: _Row, types: dict[int, _Row]) -> PostgresColumn:
    kind, innermost = _resolved(types, row["type"], row["modifier"], row["dimensions"])
    return PostgresColumn(
        row["name"],
        kind.in_contract(),
        row["source_type"],
        nullable=not row["is_required"],
        comment=row["comment"],
        references=tuple(row["parent"]) if row["parent"] else None,
        is_json=kind.name in ("json", "jsonb") and not kind.dimensions,
        id=f"{row['table']}.{row['number']}",
        # Any ALTER of a column writes its catalog row anew. A renamed label or field changes its values' text.
        version=repr((row["written_by"], innermost["labels"], innermost["fields"])),
        kind=kind,
        type_oid=row["type"],
        collation=row["collation"],
        expression=row["expression"],
        made_of=tuple(row["made_of"]),
    )


def _resolved(types: dict[int, _Row], oid: int, modifier: int, dimensions: int) -> tuple[Type, _Row]:
    row = types[oid]
    if row["base"]:
        return _resolved(types, row["base"], row["modifier"], row["dimensions"])
    if not row["element"]:
        return Type(row["name"], modifier, delimiter=row["delimiter"]), row
    element, innermost = _resolved(types, row["element"], modifier, 0)
    if element.dimensions:
        element = Type("")  # of a domain over an array, which comes as its text
    return replace(element, dimensions=max(dimensions, 1)), innermost


def fitted(connection: Connection, table: PostgresTable) -> PostgresTable:
    """One scan finds the depth of each array, and the columns with a value such as infinity, which only text holds."""
    columns = cast(tuple[PostgresColumn, ...], table.columns)
    questions = []
    for number, column in enumerate(columns):
        value = f"t.{quoted(column.name)}"
        misfit = column.kind.misfit(value)
        if column.kind.dimensions:
            questions.append(f"max(array_ndims({value})) as depth_{number}")
            misfit = column.kind.misfit("element")
            misfit = misfit and f"exists (select from unnest({value}) element where {misfit})"
        if misfit:
            questions.append(f"bool_or({misfit}) as misfit_{number}")
    found = connection.ask(f"select {', '.join(questions)} from {table.in_sql} t")[0] if questions else {}
    changed = []
    for number, column in enumerate(columns):
        kind = replace(column.kind, dimensions=found.get(f"depth_{number}") or column.kind.dimensions)
        if found.get(f"misfit_{number}"):
            advice = f"it has values that {kind.element} cannot hold, such as NaN, infinity or more digits"
            changed.append(replace(column, type=kind.in_contract("string"), advice=advice))
        elif kind.element == UNCONSTRAINED_NUMERIC and kind.modifier < 0:
            advice = "it has no declared scale. Today's values fit; one that does not is quarantined, never rounded"
            changed.append(replace(column, type=kind.in_contract(), advice=advice))
        else:
            changed.append(replace(column, type=kind.in_contract()))
    return replace(table, columns=tuple(changed))
