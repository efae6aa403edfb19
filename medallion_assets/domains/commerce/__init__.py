"""A generated web shop."""
