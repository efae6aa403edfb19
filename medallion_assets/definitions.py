"""The code location that Dagster loads: the project in MEDALLION_PROJECT, or else in the current folder."""

import dagster as dg

from medallion_assets import lakehouse_definitions


@dg.definitions
def defs() -> dg.Definitions:
    # A process for each step would spend more time on imports than on data.
    return dg.Definitions.merge(lakehouse_definitions(), dg.Definitions(executor=dg.in_process_executor))
