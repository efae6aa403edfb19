"""Debezium changes to Gold with landing and the warehouse on MinIO and the catalog in PostgreSQL, all on loopback."""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from medallion_assets_tests.benchmarks import _debezium_feed, _running


def measure(scale: float) -> dict[str, float]:
    if not shutil.which("minio"):
        print("  Left out, as minio is not on PATH.")
        return {}
    records = _running.records_at(scale)
    with _running.generated(_debezium_feed.write, records) as feeds:
        return _running.with_rate(_running.apart(_trial, feeds), records)


def _trial(feeds: Path) -> dict[str, float]:
    from medallion_assets_tests.services import servers
    from medallion_assets_tests.services.cloud import CloudLakehouse, environment

    variables = environment()
    os.environ.clear()
    os.environ |= variables
    answers, figures = json.loads((feeds / "answers.json").read_text()), {}
    with servers.minio() as store, servers.postgres() as database, tempfile.TemporaryDirectory() as name:
        _running.write_project(project := Path(name), "debezium")
        cloud = CloudLakehouse(project, store, database)
        for step in _running.STEPS:
            (feed,) = feeds.glob(f"{step}.*")
            cloud.s3.upload_file(feed, cloud.bucket, f"landing/shop/orders/{feed.name}")
            taken = _running.timed([_running.MEDALLION, "run"], project)
            figures |= {f"{step}_{unit}": value for unit, value in taken.items()}
            if _running.daily_revenue(project, None) != answers[step]:
                sys.exit(f"The daily revenue is wrong after the {step} file")
    return figures
