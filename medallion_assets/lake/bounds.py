"""A data file's column bounds, which readers trust to skip the file.

Parquet gives a row group no bounds if its smallest or largest value is over 4 KB. The file's bounds are then unknown,
but pyiceberg takes those of the other groups for them.
"""

import threading
from collections.abc import Collection, Mapping

import pyarrow as pa
import pyarrow.parquet as pq
from cachetools import LRUCache, cached
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import parquet_path_to_id_mapping, pyarrow_to_schema
from pyiceberg.manifest import DataFile


def unbounded_fields(footer: pq.FileMetaData, field_ids: Mapping[str, int]) -> set[int]:
    """The fields that have values in a row group which states no bounds for them."""
    found = set()
    for number in range(footer.num_row_groups):
        group = footer.row_group(number)
        for chunk in map(group.column, range(group.num_columns)):
            statistics = chunk.statistics
            if statistics is None or (statistics.num_values and not statistics.has_min_max):
                found.add(field_ids[chunk.path_in_schema])
    return found


def without_bounds(file: DataFile, fields: Collection[int]) -> DataFile:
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


def checked_against_footer(file: DataFile, io: FileIO) -> DataFile:
    """For a file that lake format 1 registered."""
    if len(file.split_offsets or ()) < 2:
        return file
    try:
        return without_bounds(file, _unbounded_in_stored(file.file_path, io))
    except (FileNotFoundError, pa.ArrowInvalid):
        return file  # whoever reads its rows reports the damage


@cached(LRUCache(100_000), key=lambda path, _: path, lock=threading.Lock())
def _unbounded_in_stored(path: str, io: FileIO) -> frozenset[int]:
    with io.new_input(path).open() as stream:
        stored = pq.ParquetFile(stream)
        field_ids = parquet_path_to_id_mapping(pyarrow_to_schema(stored.schema_arrow))
        return frozenset(unbounded_fields(stored.metadata, field_ids))
