import os

import pytest

from medallion_assets_tests.support import Lakehouse

for name in [name for name in os.environ if name.startswith("MEDALLION_") or name == "DAGSTER_HOME"]:
    del os.environ[name]
os.environ |= {"DAGSTER_DISABLE_TELEMETRY": "1", "AWS_EC2_METADATA_DISABLED": "true"}


@pytest.fixture
def house(tmp_path):
    return Lakehouse(tmp_path)
