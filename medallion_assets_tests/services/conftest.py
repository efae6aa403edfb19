import os
from unittest import mock

import pytest

from medallion_assets_tests.services import servers
from medallion_assets_tests.services.cloud import CloudLakehouse, environment


@pytest.fixture(scope="session")
def secrets():
    with mock.patch.dict(os.environ, environment(), clear=True):
        yield


@pytest.fixture(scope="session")
def minio(secrets):
    with servers.minio() as server:
        yield server


@pytest.fixture(scope="session")
def postgres(secrets):
    with servers.postgres() as server:
        yield server


@pytest.fixture
def cloud(tmp_path, minio, postgres):
    return CloudLakehouse(tmp_path / "project", minio, postgres)
