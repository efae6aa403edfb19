"""Medallion: a lakehouse from YAML contracts. docs/api.md lists what is public."""
