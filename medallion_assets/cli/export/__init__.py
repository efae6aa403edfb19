"""A query's rows as a file. The file is replaced only by a whole new one."""

from collections.abc import Callable
from pathlib import Path

import duckdb

from medallion_assets.cli import rows
from medallion_assets.cli.export.excel import write_excel
from medallion_assets.cli.export.parquet import write_parquet
from medallion_resources.local_files import replacing

# Each returns what the user should know of the file.
Writer = Callable[[duckdb.DuckDBPyRelation, Path], list[str]]


def _write_csv(relation: duckdb.DuckDBPyRelation, file: Path) -> list[str]:
    with file.open("w", encoding="utf-8", newline="") as stream:
        for lines in rows.csv_lines(relation):
            stream.write("\n".join(lines) + "\n")
    return []


WRITERS: dict[str, Writer] = {".parquet": write_parquet, ".csv": _write_csv, ".xlsx": write_excel}


def write_rows(relation: duckdb.DuckDBPyRelation, file: Path, extension: str) -> list[str]:
    with replacing(file) as draft:
        # Before it has rows, since others may be barred from reading the file that it replaces.
        draft.touch(file.stat().st_mode & 0o777 | 0o600 if file.exists() else 0o666)
        return WRITERS[extension](relation, draft)
