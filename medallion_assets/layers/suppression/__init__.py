"""Keeping erased people out: who they are, which records are theirs, and what is left of such a record."""
