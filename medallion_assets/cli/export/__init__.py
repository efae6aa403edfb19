"""A query's rows as a file."""

from collections.abc import Callable
from pathlib import Path

import duckdb

from medallion_assets.cli import rows
from medallion_assets.cli.export.excel import write_excel
from medallion_assets.cli.export.parquet import write_parquet

# Each returns what the user should know of the file.
Writer = Callable[[duckdb.DuckDBPyRelation, Path], list[str]]


def _write_csv(relation: duckdb.DuckDBPyRelation, file: Path) -> list[str]:
    with file.open("w", encoding="utf-8", newline="") as stream:
        for lines in rows.csv_lines(relation):
            stream.write("\n".join(lines) + "\n")
    return []


WRITERS: dict[str, Writer] = {".parquet": write_parquet, ".csv": _write_csv, ".xlsx": write_excel}
