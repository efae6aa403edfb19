"""Taking rows out of a table: by marking them deleted, or by writing their file again without them."""

import polars as pl
from pyiceberg.manifest import DataFile

from medallion_assets.contract.model_tables import Product
from medallion_assets.contract.spec import TableSpec
from medallion_assets.lake.change import Change, Write
from medallion_assets.lake.deletes import deletes_of, live_rows, marked, read_positions
from medallion_assets.lake.lake import Lake
from medallion_assets.lake.scans import SQL_ROW_COLUMNS
from medallion_assets.lake.table import Table
from medallion_assets.lake.view import View
from medallion_resources.iceberg import readable

# Readers pay for deleted rows, so a file is written again once they are more than this share of it.
MAX_DELETED_SHARE = 0.2
# Writing a file below both sizes again costs little more than a delete file does.
MIN_MARKED_ROWS, _MIN_MARKED_BYTES = 1000, 1 << 20


def remove(table: Table, view: View, places: pl.DataFrame) -> list[DataFile]:
    """What takes the place of `view.at_paths(places["_path"])`, without these rows from a scan `with_place`."""
    by_path = places.select("_path", "_row").partition_by("_path", as_dict=True)
    files = []
    for file in view.at_paths(path for (path,) in by_path).files:
        rows = by_path[(readable(file.file_path),)]["_row"].unique()
        if should_mark(table, file, len(rows)):
            files.append(mark(table, file, rows))
        elif len(rows) < live_rows(file):
            kept = view.of([file]).scan(with_place=True).filter(~pl.col("_row").is_in(rows.implode()))
            files += table.write(kept.drop("_path", "_row").collect())
    return files


def should_mark(table: Table, file: DataFile, leaving: int) -> bool:
    """Whether this many more of the file's rows are better marked than left out of a new file."""
    deleted = file.record_count - live_rows(file) + leaving
    is_tiny = file.record_count < MIN_MARKED_ROWS and file.file_size_in_bytes < _MIN_MARKED_BYTES
    if is_tiny or deleted > MAX_DELETED_SHARE * file.record_count:
        return False
    # A column of such a name would hide DuckDB's own.
    schemas = [table.schema, *table.stored.metadata.schemas]
    return not any(field.name.lower() in SQL_ROW_COLUMNS for schema in schemas for field in schema.fields)


def mark(table: Table, file: DataFile, rows: pl.Series) -> DataFile:
    """The file with these rows deleted too."""
    if (earlier := deletes_of(file)) is not None:
        rows = pl.concat([read_positions([earlier], table.io)[earlier.file_path], rows])
    return marked(file, table.write_deletes(file, rows.unique().sort()))


def purge_hidden_values(lake: Lake, spec: TableSpec, released_by: Product | None = None) -> None:
    """Commit the same rows, in files that no longer hold deleted rows or dropped columns."""
    spec = lake.table(spec).stored_spec()
    if not lake.table(spec).view.with_hidden_values().files:
        return
    with Change.open(lake, [spec]) as change:
        table = change.tables[spec.name]
        view, old = table.view, table.view.with_hidden_values()
        written = [new for file in old.files for new in table.write(view.of([file]).read())]
        write = Write(spec.name, view.without(old).plus(written), table.progress(), same_rows=True)
        change.commit_in_place(write, released_by)
