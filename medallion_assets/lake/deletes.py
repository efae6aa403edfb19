"""Iceberg's position deletes: rows that stay in their data file, and that every reader leaves out.

A data file has at most one delete file, which lists all of its deleted rows and no other file's. The two travel as
one `MarkedFile`, so whoever reads, keeps or drops the one does so with the other.
"""

import datetime as dt
import re
import threading
import uuid
from collections.abc import Callable, Iterable, Sequence

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from cachetools import LRUCache
from pyiceberg.conversions import to_bytes
from pyiceberg.io import FileIO
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.types import LongType

from medallion_resources.iceberg import readable, scan_options

# The specification reserves these ids.
PATH_FIELD, POSITION_FIELD = 2147483546, 2147483545
_COLUMNS = pa.schema(
    [
        pa.field("file_path", pa.string(), nullable=False, metadata={"PARQUET:field_id": str(PATH_FIELD)}),
        pa.field("pos", pa.int64(), nullable=False, metadata={"PARQUET:field_id": str(POSITION_FIELD)}),
    ]
)
_PATH_PLACE = 1  # in a DataFile
# The date is that of the data file's first delete, which the snapshots may no longer tell.
_NAME = re.compile(r"/since-(\d{4}-\d\d-\d\d)-[0-9a-f]+-deletes\.parquet$")

# A delete file never changes, so a process keeps the positions that it has read.
_known_positions: LRUCache[str, pl.Series] = LRUCache(16_000_000, getsizeof=len)
_known_lock = threading.Lock()


class MarkedFile(DataFile):
    """A data file, without the rows that `deletes` lists.

    A difference between two states has `only` too: then just the rows that this other delete file lists count.
    """

    deletes: DataFile | None
    only: DataFile | None
    rows: int


def marked(file: DataFile, deletes: DataFile) -> MarkedFile:
    return _marked(file, deletes, None, file.record_count - deletes.record_count)


def moved(file: DataFile, new_path: Callable[[str], str]) -> DataFile:
    """A copy that names other paths. The original may be shared with other readers of its manifest."""
    copy = unmarked(file)
    copy[_PATH_PLACE] = new_path(file.file_path)
    deletes = deletes_of(file)
    return copy if deletes is None else marked(copy, moved(deletes, new_path))


def unmarked(file: DataFile) -> DataFile:
    """A copy with every row that its bytes hold."""
    plain = DataFile(*(file[position] for position in range(len(file))))
    plain.spec_id = file.spec_id
    return plain


# These see every file, and `isinstance` is slow on a DataFile, whose base is a Protocol.
def live_rows(file: DataFile) -> int:
    return file.rows if type(file) is MarkedFile else file.record_count


def deletes_of(file: DataFile) -> DataFile | None:
    return file.deletes if type(file) is MarkedFile else None


def only_of(file: DataFile) -> DataFile | None:
    return file.only if type(file) is MarkedFile else None


def stored_files(file: DataFile) -> list[DataFile]:
    """The data file, then the delete files that a reader of it opens."""
    return [each for each in (file, deletes_of(file), only_of(file)) if each is not None]


def is_own(path: str) -> bool:
    """Whether it names a delete file that Medallion wrote."""
    return _NAME.search(path) is not None


def first_marked_on(delete_path: str) -> dt.date:
    found = _NAME.search(delete_path)
    assert found, "a table with other delete files is not read"
    return dt.date.fromisoformat(found[1])


def delete_file_name(since: dt.date, unique_hex: str) -> str:
    return f"since-{since}-{unique_hex}-deletes.parquet"


def state_of(file: DataFile) -> tuple[str, ...]:
    """Equal for two files that give the same rows."""
    if type(file) is not MarkedFile:
        return (file.file_path,)
    return (file.file_path, *("" if each is None else each.file_path for each in (file.deletes, file.only)))


def deleted_in(file: DataFile, other: DataFile, io: FileIO) -> MarkedFile | None:
    """The rows of a file that another state of the same file has deleted. None if it has deleted none of them."""
    ours, theirs = deletes_of(file), deletes_of(other)
    if theirs is None or theirs == ours:
        return None
    rows = theirs.record_count
    if ours is not None:
        positions = read_positions([ours, theirs], io)
        rows -= int(positions[theirs.file_path].is_in(positions[ours.file_path].implode()).sum())
    return _marked(file, ours, theirs, rows) if rows else None


def paired(files: Sequence[DataFile]) -> tuple[DataFile, ...] | None:
    """A snapshot's data files, each with its deletes. None if it has delete files that Medallion does not write."""
    by_target: dict[bytes, DataFile] = {}
    for file in files:
        if file.content == DataFileContent.DATA:
            continue
        target = (file.lower_bounds or {}).get(PATH_FIELD)
        if target is None or target in by_target or not is_own(file.file_path):
            return None
        by_target[target] = file
    if not by_target:
        return tuple(files)
    found = []
    for file in files:
        if file.content == DataFileContent.DATA:
            deletes = by_target.get(file.file_path.encode())
            found.append(file if deletes is None else marked(file, deletes))
    return tuple(found)


def read_positions(delete_files: Iterable[DataFile], io: FileIO) -> dict[str, pl.Series]:
    """By the path of the delete file."""
    wanted = {file.file_path for file in delete_files}
    with _known_lock:
        found = {path: _known_positions[path] for path in wanted if path in _known_positions}
    if missing := {readable(path): path for path in wanted - found.keys()}:
        paths = list(missing)
        options = scan_options(io, paths[0])
        listed = pl.scan_parquet(paths, glob=False, hive_partitioning=False, include_file_paths="_path", **options)
        rows = listed.select("_path", pl.col("pos").cast(pl.get_index_type())).collect()
        read = {missing[path]: part["pos"] for (path,), part in rows.partition_by("_path", as_dict=True).items()}
        with _known_lock:
            _known_positions.update(read)
        found |= read
    return found


def write_deletes(file: DataFile, positions: pl.Series, io: FileIO) -> DataFile:
    """A delete file beside the data file. The positions are sorted, and each is there once."""
    earlier = deletes_of(file)
    since = dt.datetime.now(dt.UTC).date() if earlier is None else first_marked_on(earlier.file_path)
    path = f"{file.file_path.rpartition('/')[0]}/{delete_file_name(since, uuid.uuid4().hex)}"
    content = delete_file_content(file.file_path, positions)
    with io.new_output(path).create(overwrite=True) as stream:
        stream.write(content)
    target, count = file.file_path.encode(), len(positions)
    deletes = DataFile.from_args(
        content=DataFileContent.POSITION_DELETES,
        file_path=path,
        file_format=FileFormat.PARQUET,
        partition=file.partition,
        record_count=count,
        file_size_in_bytes=len(content),
        value_counts={PATH_FIELD: count, POSITION_FIELD: count},
        null_value_counts={PATH_FIELD: 0, POSITION_FIELD: 0},
        # Readers tell from equal bounds, which are never truncated, that it is of this one data file.
        lower_bounds={PATH_FIELD: target, POSITION_FIELD: to_bytes(LongType(), positions[0])},
        upper_bounds={PATH_FIELD: target, POSITION_FIELD: to_bytes(LongType(), positions[-1])},
    )
    deletes.spec_id = file.spec_id
    return deletes


def delete_file_content(data_path: str, positions: pl.Series) -> bytes:
    columns = [pa.repeat(pa.scalar(data_path), len(positions)), positions.cast(pl.Int64).to_arrow()]
    content = pa.BufferOutputStream()
    rows = pa.Table.from_arrays(columns, schema=_COLUMNS)
    pq.write_table(rows, content, compression="zstd", use_dictionary=["file_path"], store_schema=False)
    return bytes(content.getvalue())


def _marked(file: DataFile, deletes: DataFile | None, only: DataFile | None, rows: int) -> MarkedFile:
    made = MarkedFile(*(file[position] for position in range(len(file))))
    made.spec_id = file.spec_id
    made.deletes, made.only, made.rows = deletes, only, rows
    return made
