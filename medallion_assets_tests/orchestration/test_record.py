"""Dagster's partitions, counts and checks agree with the lake."""

import os

import pytest

from medallion_assets_tests.orchestration.story import Story


@pytest.mark.slow
@pytest.mark.parametrize("seed", os.environ.get("STORY_SEEDS", "1").split())
def test_dagster_agrees_with_the_lake_after_every_operation_in_any_order(house, seed):
    Story(house, seed).tell()
