"""Telling a table that cannot be built from a disk, store or catalog that has failed for the moment."""

import sqlite3

import duckdb
from pyiceberg.exceptions import CommitFailedException, CommitStateUnknownException

from medallion_resources.errors import DamagedCatalogError, UnreachableError

_PASSING = (
    OSError, sqlite3.Error, duckdb.IOException, CommitFailedException, CommitStateUnknownException,
    UnreachableError, DamagedCatalogError,
)  # fmt: skip


def is_passing(error: BaseException | None) -> bool:
    """Then the erasure stops, and a rerun does in full what it would otherwise have had to do without."""
    return error is not None and (isinstance(error, _PASSING) or is_passing(error.__cause__ or error.__context__))
