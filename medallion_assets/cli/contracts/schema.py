from enum import StrEnum
from typing import Annotated

import typer

from medallion_assets.cli.console import print_json


class Kind(StrEnum):
    SOURCE = "source"
    ENRICHED = "enriched"
    DATA_PRODUCT = "data-product"
    SETTINGS = "settings"


def schema(kind: Annotated[Kind, typer.Argument(metavar="KIND", help="Which kind of file.")]) -> None:
    """Print the JSON Schema that gives editors completion."""
    from medallion_assets.contract.json_schema import json_schema

    print_json(json_schema(kind))
