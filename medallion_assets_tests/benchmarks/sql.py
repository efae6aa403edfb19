"""`medallion sql` on Gold, beside a bare Python process that runs the same query in DuckDB."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from medallion_assets_tests.benchmarks import _debezium_feed
from medallion_assets_tests.benchmarks._running import MEDALLION, generated, medians, records_at, timed, write_project

QUERY = "select sum(revenue) as revenue from commerce_mart.agg_daily_revenue"
_BARE = (
    "import duckdb, sys; print(duckdb.connect('lake/gold.duckdb', read_only=True).sql(sys.argv[1]).fetchall()[0][0])"
)
COMMANDS = {"sql": [MEDALLION, "sql", QUERY], "duckdb": [sys.executable, "-c", _BARE, QUERY]}


def measure(scale: float) -> dict[str, float]:
    # Gold has a row a day, however many events made it.
    with generated(_debezium_feed.write, records_at(scale / 50)) as feeds, tempfile.TemporaryDirectory() as name:
        project = Path(name)
        os.link(feeds / "first.jsonl", write_project(project, "debezium") / "first.jsonl")
        timed([MEDALLION, "run"], project)
        ours, bare = (subprocess.check_output(command, cwd=project, text=True) for command in COMMANDS.values())
        if bare.strip() not in ours.replace(",", ""):
            sys.exit(f"medallion sql gave {ours}, and DuckDB {bare}")
        figures = medians(COMMANDS, project, runs=9)
    return figures | {"sql_over_duckdb": figures["sql_wall_s"] / figures["duckdb_wall_s"]}
