"""Splitting Bronze records again with the splitters that Silver's rows name."""

import datetime as dt
from dataclasses import dataclass, replace

import polars as pl
from pydantic import ValidationError
from pyiceberg.schema import Schema

from medallion_assets.contract.code import Code
from medallion_assets.contract.iceberg_schema import from_iceberg
from medallion_assets.contract.source import SourceContract
from medallion_assets.contract.source_tables import SPLITTER_ENGINE, Source
from medallion_assets.decode.splitter import Split, Splitter
from medallion_assets.lake.lake import OTHER_ENGINE
from medallion_assets.lake.table import Table
from medallion_assets.layers import resets
from medallion_assets.runtime import token_keys
from medallion_assets.runtime.workspace import Workspace
from medallion_resources.errors import MedallionError


@dataclass(frozen=True)
class RecordedSplitter:
    digest: str
    splitter: Splitter
    columns: list[pl.Expr]  # each stored data column, from this splitter's own

    @classmethod
    def load(cls, workspace: Workspace, source: Source, digest: str, table: Table, bronze: str) -> "RecordedSplitter":
        then, key_id = _recorded_source(workspace, source, digest)
        key = token_keys.checked_key(workspace) if key_id else None
        if key_id and (key is None or key.id != key_id):
            raise MedallionError(f"It needs the token key {key_id}.")
        schema = _schema_of(then, table)
        # A recipe lists columns by name, but their order decides which of a record's faults is reported.
        order = [*(schema.column_names if schema else ()), *source.contract.payload_fields]
        in_order = {
            part: {name: given[name] for name in (*order, *given) if name in given}
            for part in ("columns", "split_fields")
            if (given := getattr(then.contract, part))
        }
        then = replace(then, contract=then.contract.model_copy(update=in_order))
        columns = [
            next((pl.col(old) for old in _old_names(table, schema, name) if old in then.contract.columns), pl.lit(None))
            .cast(kind, strict=False)
            .alias(name)
            for name, kind in table.spec.schema.items()
            if name in source.contract.key or not name.startswith("_")
        ]
        return cls(digest, Splitter(then, key, resets.epoch_ends(workspace.lake, source, bronze)), columns)

    def split(self, records: pl.DataFrame) -> Split:
        """In the columns that are stored now."""
        split, own = self.splitter.split(records), pl.lit(self.digest).alias("_splitter")
        engines = [name for name in split.rows.columns if name not in self.splitter.source.contract.columns]
        split.rows = split.rows.select(*self.columns, *engines).with_columns(own)
        split.quarantine = split.quarantine.with_columns(own)
        return split


def _recorded_source(workspace: Workspace, source: Source, digest: str) -> tuple[Source, str | None]:
    """The source with the contract and code of that splitter, and the id of its token key."""
    parts = workspace.lake.recorded_parts(digest, SPLITTER_ENGINE)
    given = parts["contract"] | {"domain": source.contract.domain, "owner": source.contract.owner}
    try:
        contract = SourceContract.model_validate(given)
    except ValidationError:
        raise MedallionError(OTHER_ENGINE) from None
    contract = contract.model_copy(update={"dedupe_window": dt.timedelta(seconds=parts.get("dedupe_seconds", 0))})
    root, split = workspace.project.paths.root, None
    if record := parts.get("split"):
        split = source.split.as_recorded(record) if source.split else Code(**record, root=root, path=root / digest)
    return replace(source, contract=contract, split=split, mappings=parts.get("mappings", {})), parts.get("token_key")


def _schema_of(then: Source, table: Table) -> Schema | None:
    """The stored schema that this contract gave."""
    columns = {column.name: column.type for column in then.current.columns if not column.name.startswith("_")}
    schemas = [table.schema, *reversed(table.stored.metadata.schemas)] if table.exists else []
    for schema in schemas:
        if columns == {f.name: from_iceberg(f.field_type) for f in schema.fields if not f.name.startswith("_")}:
            return schema
    return None


def _old_names(table: Table, schema: Schema | None, name: str) -> list[str | None]:
    if schema is None:
        return [name, *sorted(table.names_of(name))]
    return [schema.find_column_name(table.schema.find_field(name).field_id)]
