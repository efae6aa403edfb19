"""Enriched tables: Silver with outside data, where each row keeps the code and reference snapshots that made it."""
