"""Drafting a source contract from a sample."""
