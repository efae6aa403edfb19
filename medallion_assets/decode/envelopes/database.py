"""The changes that Medallion itself reads from a database, which it stores in Debezium's layout."""

import polars as pl

from medallion_assets.decode.envelopes.debezium import Debezium


class DatabaseChanges(Debezium):
    comes_in_order = True

    def _are_own(self, messages: pl.DataFrame) -> bool:
        # The table may once have had a connector.
        return not (messages["_landing_file"].count() or messages["_topic"].count())
