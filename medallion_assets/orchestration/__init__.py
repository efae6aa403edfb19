"""The lakehouse as Dagster assets, checks and jobs."""
