"""Commits, progress, the ledger and releases."""
