"""The contract model. Iceberg, pandera and Dagster schemas derive from it."""
