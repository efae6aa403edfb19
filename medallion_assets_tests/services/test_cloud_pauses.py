import io
import time
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from medallion_resources.s3 import S3

pytestmark = pytest.mark.services


def test_a_scan_outlasts_a_pause_of_a_store_that_had_been_quick(minio):
    bucket, content = minio.new_bucket(), io.BytesIO()
    pl.DataFrame({"n": [7]}).write_parquet(content)
    minio.client().put_object(Bucket=bucket, Key="n.parquet", Body=content.getvalue())

    def read():
        options = S3(minio.url, "us-east-1").polars_options()
        return pl.scan_parquet(f"s3://{bucket}/n.parquet", glob=False, **options).collect().item()

    for _ in range(40):
        read()
    with ThreadPoolExecutor(1) as pool, minio.frozen():
        paused = pool.submit(read)
        time.sleep(5)
    assert paused.result() == 7
