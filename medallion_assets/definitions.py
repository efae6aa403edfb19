"""The code location that Dagster loads: the project in MEDALLION_PROJECT, or else in the current folder."""

import dagster as dg

from medallion_assets.contract.project import load_project
from medallion_assets.layers.workspace import Workspace
from medallion_assets.operations.preflight import preflight
from medallion_assets.orchestration.lakehouse import build_definitions


@dg.definitions
def defs() -> dg.Definitions:
    project = load_project()
    preflight(Workspace.of(project))
    # A process for each step would spend more time on imports than on data.
    return dg.Definitions.merge(build_definitions(project), dg.Definitions(executor=dg.in_process_executor))
