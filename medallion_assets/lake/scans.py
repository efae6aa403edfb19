"""Reading data files of one layout with Polars or DuckDB, without their deleted rows."""

import glob
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

import polars as pl
from pyiceberg.io import FileIO
from pyiceberg.manifest import DataFile

from medallion_assets.lake.deletes import MarkedFile, deletes_of, only_of, read_positions, stored_files
from medallion_resources import duck
from medallion_resources.iceberg import readable, scan_options

SQL_ROW_COLUMNS = ("file_index", "file_row_number")


def polars_scans(files: Sequence[DataFile], io: FileIO, *, with_path: bool, with_row: bool) -> Iterator[pl.LazyFrame]:
    """In the order of the files. One whose rows must be numbered is scanned on its own."""
    positions = read_positions((each for file in files for each in stored_files(file)[1:]), io)
    for is_numbered, run in itertools.groupby(files, lambda file: with_row or isinstance(file, MarkedFile)):
        if not is_numbered:
            yield _scan(list(run), io, with_path, None)
            continue
        for file in run:
            rows = _scan([file], io, with_path, "_row")
            if (only := only_of(file)) is not None:
                # The reader skips the pages that have no match only if the filter names a stored column too.
                last = pl.nth(-2 if with_path else -1)
                is_listed = pl.col("_row").is_in(positions[only.file_path].implode())
                rows = rows.filter(is_listed & (last.is_null() | last.is_not_null()))
            if (deletes := deletes_of(file)) is not None:
                rows = rows.filter(~pl.col("_row").is_in(positions[deletes.file_path].implode()))
            yield rows if with_row else rows.drop("_row")


def sql_sources(files: Sequence[DataFile]) -> Iterator[str]:
    """What to select from. The data files' columns are those of `data`."""
    alike = defaultdict(list)
    for file in files:
        alike[deletes_of(file) is None, only_of(file) is None].append(file)
    for group in alike.values():
        source = f"{_read_parquet(group)} as data"
        for join, part_of in (("semi", only_of), ("anti", deletes_of)):
            if lists := [each for file in group if (each := part_of(file)) is not None]:
                # By their places in the two lists, since a copied lake's delete files name the original's paths.
                source += (
                    f" {join} join {_read_parquet(lists)} as {join}_rows"
                    f" on {join}_rows.file_index = data.file_index and {join}_rows.pos = data.file_row_number"
                )
        yield source


def _scan(files: Sequence[DataFile], io: FileIO, with_path: bool, row_column: str | None) -> pl.LazyFrame:
    paths = [readable(file.file_path) for file in files]
    return pl.scan_parquet(
        paths,
        glob=False,
        hive_partitioning=False,
        include_file_paths="_path" if with_path else None,
        row_index_name=row_column,
        **scan_options(io, paths[0]),
    )


def _read_parquet(files: Sequence[DataFile]) -> str:
    paths = ", ".join(duck.literal(glob.escape(readable(file.file_path))) for file in files)
    return f"read_parquet([{paths}], hive_partitioning = false)"
