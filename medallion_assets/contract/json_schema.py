"""JSON Schemas of the YAML files, for editors."""

import json
from pathlib import Path
from typing import Any

from medallion_assets.contract.enriched import EnrichedContract
from medallion_assets.contract.fields import Section
from medallion_assets.contract.product import ProductContract
from medallion_assets.contract.settings import Settings
from medallion_assets.contract.source import SourceContract

MODELS: dict[str, type[Section]] = {
    "source": SourceContract,
    "enriched": EnrichedContract,
    "data-product": ProductContract,
    "settings": Settings,
}


def json_schema(kind: str) -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **MODELS[kind].model_json_schema()}


def write_json_schemas(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for kind in MODELS:
        (folder / f"{kind}.schema.json").write_text(json.dumps(json_schema(kind), indent=2) + "\n", encoding="utf-8")
