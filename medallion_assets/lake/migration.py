"""Reading what lake format 1 stored as if it were of today's format.

A table is migrated by its next commit, which stores it as it was read. So each table's own state says what is left to
do, and a migration may stop at any point.
"""

import contextlib
import threading
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
from cachetools import LRUCache, cached
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import parquet_path_to_id_mapping, pyarrow_to_schema
from pyiceberg.manifest import DataFile, ManifestEntry
from pyiceberg.schema import Schema
from pyiceberg.table.snapshots import Snapshot

from medallion_assets.contract.spec import TableSpec
from medallion_assets.lake import progress
from medallion_assets.lake.parquet import ROW_GROUP_ROWS
from medallion_assets.lake.snapshots import Manifests, with_file

_FOOTERS_AT_ONCE = 8


def with_present_names(schema: Schema, spec: TableSpec) -> Schema:
    """Of the engine's own columns, which are all that Bronze and quarantine have."""
    if spec.layer not in ("bronze", "quarantine"):
        return schema
    names = {column.renamed_from: column.name for column in spec.columns if column.renamed_from}
    fields = [field.model_copy(update={"name": names.get(field.name, field.name)}) for field in schema.fields]
    return Schema(*fields, schema_id=schema.schema_id)


def may_have_wrong_bounds(snapshot: Snapshot, rows: int) -> bool:
    """Only a file of several row groups can have them."""
    return progress.format_of(snapshot) == 1 and rows > ROW_GROUP_ROWS


def with_true_bounds(manifests: Manifests, io: FileIO) -> Manifests:
    def checked(entry: ManifestEntry) -> ManifestEntry:
        file = entry.data_file
        if len(file.split_offsets or ()) > 1:
            # Whoever reads its rows reports the damage.
            with contextlib.suppress(FileNotFoundError, pa.ArrowInvalid):
                file = _without_bounds(file, _unbounded_in_stored(file.file_path, io))
        return with_file(entry, file)

    with ThreadPoolExecutor(_FOOTERS_AT_ONCE) as pool:
        return [(manifest, list(pool.map(checked, entries))) for manifest, entries in manifests]


@cached(LRUCache(100_000), key=lambda path, _: path, lock=threading.Lock())
def _unbounded_in_stored(path: str, io: FileIO) -> frozenset[int]:
    with io.new_input(path).open() as stream:
        stored = pq.ParquetFile(stream)
        field_ids = parquet_path_to_id_mapping(pyarrow_to_schema(stored.schema_arrow))
        return frozenset(_unbounded_fields(stored.metadata, field_ids))


def _unbounded_fields(footer: pq.FileMetaData, field_ids: Mapping[str, int]) -> set[int]:
    """The fields that have values in a row group which states no bounds for them.

    Parquet gives a row group no bounds if its smallest or largest value is over 4 KB. The file's bounds are then
    unknown, but format 1 took those of the other groups for them, and readers trust them to skip the file.
    """
    found = set()
    for number in range(footer.num_row_groups):
        group = footer.row_group(number)
        for chunk in map(group.column, range(group.num_columns)):
            statistics = chunk.statistics
            if statistics is None or (statistics.num_values and not statistics.has_min_max):
                found.add(field_ids[chunk.path_in_schema])
    return found


def _without_bounds(file: DataFile, fields: Collection[int]) -> DataFile:
    """The same object, if it has no bounds for these fields."""
    lower, upper = file.lower_bounds or {}, file.upper_bounds or {}
    if not any(field in lower or field in upper for field in fields):
        return file
    values = [file[position] for position in range(len(file))]
    for position, value in enumerate(values):
        if value is lower or value is upper:
            values[position] = {field: bound for field, bound in value.items() if field not in fields}
    fixed = DataFile(*values)
    fixed.spec_id = file.spec_id
    return fixed
