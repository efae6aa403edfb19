"""The path by which Dagster's settings name the classes of its storage."""

from medallion_assets.orchestration.dagster_internals import PooledEventLog, PooledRunStorage

__all__ = ["PooledEventLog", "PooledRunStorage"]
