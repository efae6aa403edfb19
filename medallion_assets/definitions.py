"""The code location that Dagster loads: `defs` is the project in MEDALLION_PROJECT, or else in the current folder."""

import functools
import os
from pathlib import Path

import dagster as dg

from medallion_assets import lakehouse_definitions
from medallion_resources.paths import PROJECT_VARIABLE


def __getattr__(name: str) -> dg.Definitions:
    """`defs` is made on first use, so the module can be imported where there is no project."""
    if name != "defs":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _load(Path(os.environ.get(PROJECT_VARIABLE) or ".").absolute())


def __dir__() -> list[str]:
    return ["defs"]


@functools.lru_cache(maxsize=1)
def _load(folder: Path) -> dg.Definitions:
    # A process for each step would spend more time on imports than on data.
    return dg.Definitions.merge(lakehouse_definitions(folder), dg.Definitions(executor=dg.in_process_executor))
