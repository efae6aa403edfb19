"""The changes to a contract that Iceberg absorbs without rewriting a file. All others are refused."""

import itertools
import json
from collections.abc import Iterator

from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.update import (
    AddSchemaUpdate,
    RemovePropertiesUpdate,
    SetCurrentSchemaUpdate,
    SetPropertiesUpdate,
    TableUpdate,
)
from pyiceberg.types import NestedField

from medallion_assets.contract.iceberg_schema import FIXED_PROPERTY, from_iceberg, table_properties, to_iceberg
from medallion_assets.contract.spec import StoredColumn, TableSpec
from medallion_resources.errors import ContractError


class RebuildNeededError(ContractError):
    def __init__(self, spec: TableSpec, change: str) -> None:
        super().__init__(
            f"{spec.name} cannot take this change in place: {change}. Undo it, or replay the table "
            f"under the new contract with `medallion replay start {spec.name}`."
        )


def evolved_schema(spec: TableSpec, metadata: TableMetadata) -> Schema:
    """The contract's schema, with the stored table's field ids."""
    stored = {field.name: field for field in metadata.schema().fields}
    before = {c.name: stored.get(c.name) or stored.get(c.renamed_from or "") for c in spec.columns}
    new_ids = itertools.count(metadata.last_column_id + 1)
    fields = [_evolved_field(spec, column, before[column.name], new_ids) for column in spec.columns]
    renames = {old.name: name for name, old in before.items() if old}
    added, dropped = (
        [name for name, old in before.items() if old is None],
        [name for name in stored if name not in renames],
    )
    # A model's table is rebuilt anyway; in Silver a mistaken drop would hide every old value.
    if added and dropped and spec.layer == "silver":
        raise ContractError(
            f"{spec.name} would lose the column {dropped[0]} and gain {added[0]}. If that is a rename, add "
            f"`renamed_from: {dropped[0]}` to {added[0]}; if not, make the two changes in separate runs."
        )
    _check_fixed(spec, metadata, renames)
    return Schema(*fields, schema_id=metadata.current_schema_id)


def evolution_updates(spec: TableSpec, schema: Schema, metadata: TableMetadata) -> list[TableUpdate]:
    updates: list[TableUpdate] = []
    if schema.fields != metadata.schema().fields:
        new_id = max(old.schema_id for old in metadata.schemas) + 1
        updates += [
            AddSchemaUpdate(schema_=Schema(*schema.fields, schema_id=new_id)),
            SetCurrentSchemaUpdate(schema_id=-1),
        ]
    wanted = table_properties(spec)
    if changed := {name: value for name, value in wanted.items() if metadata.properties.get(name) != value}:
        updates.append(SetPropertiesUpdate(updates=changed))
    if stale := [name for name in metadata.properties if ".metrics.column." in name and name not in wanted]:
        updates.append(RemovePropertiesUpdate(removals=stale))
    return updates


def _evolved_field(
    spec: TableSpec, column: StoredColumn, old: NestedField | None, new_ids: Iterator[int]
) -> NestedField:
    # Old rows may lack a value, so Iceberg never learns that a column has become required.
    if old is None:
        return NestedField(next(new_ids), column.name, to_iceberg(column.type, new_ids), False, column.description)
    old_type = from_iceberg(old.field_type)
    if not old_type.widens_to(column.type):
        raise RebuildNeededError(spec, f"{column.name} would go from {old_type} to {column.type}")
    kind = old.field_type if column.type.is_nested else to_iceberg(column.type, new_ids)
    return NestedField(old.field_id, column.name, kind, old.required and column.required, column.description)


def stored_partition(metadata: TableMetadata, schema: Schema) -> str | None:
    return next((schema.find_column_name(field.source_id) for field in metadata.spec().fields), None)


def _check_fixed(spec: TableSpec, metadata: TableMetadata, renames: dict[str, str]) -> None:
    partition = stored_partition(metadata, metadata.schema())
    if (renames.get(partition, partition) if partition else None) != spec.partition:
        raise RebuildNeededError(
            spec, f"its partition would go from {partition or 'none'} to {spec.partition or 'none'}"
        )
    stored = json.loads(metadata.properties.get(FIXED_PROPERTY, "{}"))
    for setting in stored.keys() & spec.fixed.keys():
        old, new = stored[setting], spec.fixed[setting]
        if setting == "key":
            old = [renames.get(name, name) for name in old]
        elif setting == "tokens":
            old, new = (
                sorted(renames[name] for name in old if name in renames),
                sorted(set(new) & set(renames.values())),
            )
        if old != new:
            raise RebuildNeededError(spec, f"its {setting} would go from {json.dumps(old)} to {json.dumps(new)}")
