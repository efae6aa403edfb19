"""Dagster's record, when its storage is PostgreSQL."""

import pytest

from medallion_assets_tests.orchestration.story import Story
from medallion_assets_tests.services.servers import HOST

pytestmark = pytest.mark.services


def test_dagster_s_record_in_postgresql_agrees_with_the_lake(house, postgres):
    uri = f"postgresql://medallion:${{CATALOG_PASSWORD}}@{HOST}:{postgres.port}/{postgres.new_database()}"
    story = Story(house, seed=1, dagster_storage=uri)

    story.block_and_correct()
    story.backfill()
    story.replay_and_roll_back()
    story.wipe_an_asset()
