"""The changes to a contract that Iceberg absorbs without rewriting a file. All others need the rows made anew.

A schema, a partitioning and table properties are shared by all branches, so each snapshot names its own shape, and the
table takes that shape when the snapshot becomes its main.
"""

import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.table.update import (
    AddPartitionSpecUpdate,
    AddSchemaUpdate,
    RemovePropertiesUpdate,
    SetCurrentSchemaUpdate,
    SetDefaultSpecUpdate,
    SetPropertiesUpdate,
    TableUpdate,
)
from pyiceberg.types import NestedField

from medallion_assets.contract.iceberg_schema import from_iceberg, partition_spec, table_properties, to_iceberg
from medallion_assets.contract.spec import StoredColumn, TableSpec
from medallion_assets.lake.progress import summary_of
from medallion_resources.errors import ContractError

_SPEC_KEY, _FIXED_KEY = "medallion.spec-id", "medallion.fixed"


class RebuildNeededError(ContractError):
    def __init__(self, spec: TableSpec, change: str) -> None:
        super().__init__(
            f"{spec.name} cannot take this change in place: {change}. Undo it, or replay the table "
            f"under the new contract with `medallion replay start {spec.name}`."
        )
        self.change = change


@dataclass(frozen=True)
class Shape:
    schema: Schema
    partitioning: PartitionSpec
    fixed: dict[str, Any]

    @classmethod
    def of(cls, metadata: TableMetadata, snapshot: Snapshot | None) -> "Shape":
        summary = summary_of(snapshot)
        schema = metadata.schema_by_id(snapshot.schema_id) if snapshot and snapshot.schema_id is not None else None
        partitioning = metadata.specs()[int(summary.get(_SPEC_KEY, metadata.default_spec_id))]
        return cls(schema or metadata.schema(), partitioning, json.loads(summary.get(_FIXED_KEY, "{}")))

    @property
    def partition_columns(self) -> list[str]:
        return [self.schema.find_column_name(field.source_id) or "" for field in self.partitioning.fields]

    @property
    def summary(self) -> dict[str, str]:
        fixed = {_FIXED_KEY: json.dumps(self.fixed)} if self.fixed else {}
        return {_SPEC_KEY: str(self.partitioning.spec_id)} | fixed

    def made_current(self, metadata: TableMetadata) -> list[TableUpdate]:
        updates: list[TableUpdate] = []
        if self.schema.schema_id != metadata.current_schema_id:
            updates.append(SetCurrentSchemaUpdate(schema_id=self.schema.schema_id))
        if self.partitioning.spec_id != metadata.default_spec_id:
            updates.append(SetDefaultSpecUpdate(spec_id=self.partitioning.spec_id))
        return updates


def evolved_schema(spec: TableSpec, stored: Shape, last_column_id: int, *, anew: bool, is_empty: bool) -> Schema:
    """The contract's schema, with the stored field ids. `anew` says that no stored row will be read under it."""
    known = {field.name: field for field in stored.schema.fields}
    before = {c.name: known.get(c.name) or known.get(c.renamed_from or "") for c in spec.columns}
    new_ids = itertools.count(last_column_id + 1)
    fields = [
        _evolved_field(spec, column, before[column.name], new_ids, anew=anew, is_empty=is_empty)
        for column in spec.columns
    ]
    if not anew:
        renames = {old.name: name for name, old in before.items() if old}
        added, dropped = [name for name, old in before.items() if not old], [n for n in known if n not in renames]
        # A model's table is rebuilt anyway; in Silver a mistaken drop would hide every old value.
        if added and dropped and spec.layer == "silver":
            raise RebuildNeededError(
                spec,
                f"it would lose the column {dropped[0]} and gain {added[0]} "
                f"(if that is a rename, add `renamed_from: {dropped[0]}` to {added[0]})",
            )
        _check_fixed(spec, stored, renames)
    # Building a schema and its indexes is slow, and most often nothing has changed.
    return stored.schema if tuple(fields) == stored.schema.fields else Schema(*fields)


def has_same_columns(spec: TableSpec, stored: Schema, wanted: Schema) -> bool:
    """Gold's keys were once required. That they may hold nulls is worth no commit of its own."""
    if stored is wanted:
        return True
    keys = spec.key if spec.layer == "gold" else ()
    one, other = (
        [field.model_copy(update={"required": False}) if field.name in keys else field for field in schema.fields]
        for schema in (stored, wanted)
    )
    return one == other


def registered(spec: TableSpec, schema: Schema, metadata: TableMetadata) -> tuple[Shape, list[TableUpdate]]:
    """The shape under the ids that the table knows it by, and the updates that make it known."""
    updates: list[TableUpdate] = []
    known = next((each for each in metadata.schemas if each.fields == schema.fields), None)
    if known is None:
        known = Schema(*schema.fields, schema_id=max(each.schema_id for each in metadata.schemas) + 1)
        updates.append(AddSchemaUpdate(schema_=known))
    sources = [schema.find_field(name).field_id for name in spec.partition_columns]
    partitioning = next((p for p in metadata.partition_specs if [f.source_id for f in p.fields] == sources), None)
    if partitioning is None:
        spec_id, field_id = max(metadata.specs()) + 1, (metadata.last_partition_id or 999) + 1
        partitioning = partition_spec(spec, schema, spec_id, field_id)
        updates.append(AddPartitionSpecUpdate(spec=partitioning))
    return Shape(known, partitioning, dict(spec.fixed)), updates


def property_updates(spec: TableSpec, metadata: TableMetadata) -> list[TableUpdate]:
    updates: list[TableUpdate] = []
    wanted = table_properties(spec)
    if changed := {name: value for name, value in wanted.items() if metadata.properties.get(name) != value}:
        updates.append(SetPropertiesUpdate(updates=changed))
    if stale := [name for name in metadata.properties if ".metrics.column." in name and name not in wanted]:
        updates.append(RemovePropertiesUpdate(removals=stale))
    return updates


def _evolved_field(
    spec: TableSpec,
    column: StoredColumn,
    old: NestedField | None,
    new_ids: Iterator[int],
    *,
    anew: bool,
    is_empty: bool,
) -> NestedField:
    if old and not (old_type := from_iceberg(old.field_type)).widens_to(column.type):
        if not (anew or is_empty):
            raise RebuildNeededError(spec, f"{column.name} would go from {old_type} to {column.type}")
        old = None
    # Old rows may lack a value, so Iceberg does not learn that a column has become required.
    required = column.required and (anew or bool(old and old.required))
    if old and (old.name, old_type, old.required, old.doc) == (column.name, column.type, required, column.description):
        return old
    field_id = old.field_id if old else next(new_ids)
    kind = old.field_type if old and column.type.is_nested else to_iceberg(column.type, new_ids)
    return NestedField(field_id, column.name, kind, required, column.description)


def _check_fixed(spec: TableSpec, stored: Shape, renames: dict[str, str]) -> None:
    if [renames.get(name, name) for name in stored.partition_columns] != spec.partition_columns:
        then, now = (", ".join(names) or "none" for names in (stored.partition_columns, spec.partition_columns))
        raise RebuildNeededError(spec, f"its partition would go from {then} to {now}")
    for setting in sorted(stored.fixed.keys() & spec.fixed.keys()):
        old, new = stored.fixed[setting], spec.fixed[setting]
        if setting == "key":
            old = [renames.get(name, name) for name in old]
        elif setting == "tokens":
            old = sorted(renames[name] for name in old if name in renames)
            new = sorted(set(new) & set(renames.values()))
        if old != new:
            raise RebuildNeededError(spec, f"its {setting} would go from {json.dumps(old)} to {json.dumps(new)}")
