"""A data file's statistics for its manifest entry, from the footer that was just written.

pyiceberg's own function takes as long as writing a small file, and gives wrong bounds if a row group has none.
"""

import struct
from collections.abc import Callable, Mapping
from typing import Any

import pyarrow.parquet as pq
from pyiceberg import types
from pyiceberg.io.pyarrow import (
    MetricModeTypes,
    StatisticsCollector,
    compute_statistics_plan,
    parquet_path_to_id_mapping,
)
from pyiceberg.schema import Schema
from pyiceberg.utils.truncate import truncate_upper_bound_binary_string, truncate_upper_bound_text_string

_Bounds = tuple[bytes, bytes | None]  # the lower and the upper one, in Iceberg's binary form
_FIXED_WIDTH: dict[str, Callable[[Any], bytes]] = {
    "BOOLEAN": struct.Struct("<?").pack,
    "INT32": struct.Struct("<i").pack,
    "INT64": struct.Struct("<q").pack,
    "FLOAT": struct.Struct("<f").pack,
    "DOUBLE": struct.Struct("<d").pack,
}


class FileStatistics:
    def __init__(self, schema: Schema, properties: Mapping[str, str]) -> None:
        plan = compute_statistics_plan(schema, dict(properties))
        self._columns = {path: plan[field_id] for path, field_id in parquet_path_to_id_mapping(schema).items()}

    def of(self, footer: pq.FileMetaData) -> dict[str, Any]:
        """Arguments for a `DataFile`."""
        groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
        sizes, values, nulls, lower, upper = {}, {}, {}, {}, {}
        for position in range(footer.num_columns):
            chunks = [group.column(position) for group in groups]
            column = self._columns[chunks[0].path_in_schema]
            field_id, mode = column.field_id, column.mode.type
            sizes[field_id] = sum(chunk.total_compressed_size for chunk in chunks)
            if mode is MetricModeTypes.NONE:
                continue
            values[field_id] = sum(chunk.num_values for chunk in chunks)
            stated = [chunk.statistics for chunk in chunks]
            if any(each is None for each in stated):
                continue
            nulls[field_id] = sum(each.null_count for each in stated)
            if mode is not MetricModeTypes.COUNTS and (bounds := _bounds(column, stated)):
                lower[field_id] = bounds[0]
                if bounds[1] is not None:
                    upper[field_id] = bounds[1]
        return {
            "record_count": footer.num_rows,
            "column_sizes": sizes,
            "value_counts": values,
            "null_value_counts": nulls,
            "nan_value_counts": {},
            "lower_bounds": lower,
            "upper_bounds": upper,
            "split_offsets": [_start_of(group.column(0)) for group in groups],
        }


def _start_of(chunk: pq.ColumnChunkMetaData) -> int:
    return int(chunk.dictionary_page_offset if chunk.has_dictionary_page else chunk.data_page_offset)


def _bounds(column: StatisticsCollector, stated: list[pq.Statistics]) -> _Bounds | None:
    """Parquet gives a row group no bounds if its smallest or largest value is over 4 KB. The file then has none."""
    with_values = [each for each in stated if each.num_values]
    if not with_values or not all(each.has_min_max for each in with_values):
        return None
    lows, highs = [each.min_raw for each in with_values], [each.max_raw for each in with_values]
    kind = type(column.iceberg_type)
    if kind is types.DecimalType:
        return _shortest(min(map(_unscaled, lows))), _shortest(max(map(_unscaled, highs)))
    low, high = min(lows), max(highs)
    if pack := _FIXED_WIDTH.get(with_values[0].physical_type):
        return pack(low), pack(high)
    length = column.mode.length
    if length is None or max(len(low), len(high)) <= length:
        return low, high
    if kind is types.StringType:
        above = truncate_upper_bound_text_string(high.decode(), length)
        return low.decode()[:length].encode(), None if above is None else above.encode()
    return low[:length], truncate_upper_bound_binary_string(high, length)


def _unscaled(stored: int | bytes) -> int:
    return stored if isinstance(stored, int) else int.from_bytes(stored, "big", signed=True)


def _shortest(number: int) -> bytes:
    bits = (~number if number < 0 else number).bit_length()
    return number.to_bytes(bits // 8 + 1, "big", signed=True)
