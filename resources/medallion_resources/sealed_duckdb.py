"""A DuckDB file that shows whether it has been written to since it was sealed.

DuckDB counts a file's checkpoints in its header, and keeps changes that no checkpoint has yet in a log beside it. The
seal is that count, kept within the file, so it travels with every copy and is checked without reading a row.
"""

import stat
import struct
from pathlib import Path

import duckdb

from medallion_resources import duck

_HEADER_STARTS = (4096, 8192)  # two headers, written in turn; each starts with a checksum and the count
_HEADER = struct.Struct("<8xQ")


def seal(connection: duckdb.DuckDBPyConnection, file: Path, name: str) -> None:
    """The last write to the file, which is attached under this name."""
    connection.execute(f"checkpoint {name}").fetchall()
    connection.execute(f"create or replace macro {name}.main.medallion_seal() as {_checkpoints(file) + 1}").fetchall()
    connection.execute(f"checkpoint {name}").fetchall()


def attach_if_intact(connection: duckdb.DuckDBPyConnection, file: Path, name: str) -> bool:
    """Read-only. False if it was changed or never sealed, or if someone has it open for writing."""
    try:
        checkpoints = _checkpoints(file)
        if log_of(file).exists():
            return False
        connection.execute(f"attach {duck.literal(str(file))} as {name} (read_only)").fetchall()
        if connection.execute(f"select {name}.main.medallion_seal()").fetchall() == [(checkpoints,)]:
            return True
    except (FileNotFoundError, struct.error, duckdb.Error):
        pass
    connection.execute(f"detach database if exists {name}").fetchall()
    return False


def make_read_only(file: Path) -> None:
    """DuckDB opens a file for writing unless it is told otherwise."""
    file.chmod(file.stat().st_mode & ~(stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH))


def log_of(file: Path) -> Path:
    return file.with_name(f"{file.name}.wal")


def _checkpoints(file: Path) -> int:
    with file.open("rb") as stream:
        content = stream.read(max(_HEADER_STARTS) + _HEADER.size)
    return max(int(_HEADER.unpack_from(content, start)[0]) for start in _HEADER_STARTS)
