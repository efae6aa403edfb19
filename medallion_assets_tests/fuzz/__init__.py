"""Seeded fuzzing of the readers that are our own."""

import random

from medallion_assets_tests.fuzz import contracts, csv_files, envelopes
from medallion_assets_tests.support import Lakehouse

READERS = {"contracts": contracts, "envelopes": envelopes, "csv": csv_files}


def attempt(reader, seed, folder):
    """Returns what became of the input. Raises if the reader broke a promise."""
    return READERS[reader].attempt(random.Random(f"{reader} {seed}"), Lakehouse(folder))
