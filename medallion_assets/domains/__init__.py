"""Example lakehouses, built from the same public pieces that a user has."""
