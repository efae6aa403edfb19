"""Contracts and code as they were recorded behind a digest."""

import datetime as dt
import json
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from medallion_assets.contract.code import Code
from medallion_assets.contract.model_tables import MODEL_ENGINE, RECORDED_KEYS, ModelTable
from medallion_assets.contract.product import ModelContract
from medallion_assets.contract.source import SourceContract
from medallion_assets.contract.source_tables import SPLITTER_ENGINE, Source
from medallion_assets.layers.workspace import Workspace
from medallion_resources.errors import MedallionError

_OTHER_ENGINE = "It was written for another version of the engine."


def recorded_model(workspace: Workspace, model: ModelTable, digest: str) -> ModelTable:
    if digest == model.recipe.digest:
        return model
    parts = _parts(workspace, digest, MODEL_ENGINE)
    try:
        then = ModelContract.model_validate({k: part for k, part in parts["contract"].items() if k != "sources"})
    except ValidationError:
        raise MedallionError(_OTHER_ENGINE) from None
    if gone := {read.table for read in then.inputs.values()} - workspace.project.tables.keys():
        raise MedallionError(f"Its input {min(gone)} no longer has a contract.")
    now = model.contract.columns
    columns = {
        name: now[name].model_copy(update={"type": column.type, "local_day_of": column.local_day_of})
        if name in now
        else column
        for name, column in then.columns.items()
    }
    changed = {name: getattr(then, name) for name in RECORDED_KEYS}
    contract = model.contract.model_copy(update=changed | {"columns": columns})
    return replace(model, contract=contract, code=model.code.as_recorded(parts["model"]))


def recorded_source(workspace: Workspace, source: Source, digest: str) -> tuple[Source, str | None]:
    """The source with the contract and code of that splitter, and the id of its token key."""
    parts = _parts(workspace, digest, SPLITTER_ENGINE)
    given = parts["contract"] | {"domain": source.contract.domain, "owner": source.contract.owner}
    try:
        contract = SourceContract.model_validate(given)
    except ValidationError:
        raise MedallionError(_OTHER_ENGINE) from None
    contract = contract.model_copy(update={"dedupe_window": dt.timedelta(seconds=parts.get("dedupe_seconds", 0))})
    root, split = workspace.project.paths.root, None
    if record := parts.get("split"):
        split = source.split.as_recorded(record) if source.split else Code(**record, root=root, path=root / digest)
    return replace(source, contract=contract, split=split, mappings=parts.get("mappings", {})), parts.get("token_key")


def _parts(workspace: Workspace, digest: str, engine: int) -> dict[str, Any]:
    if (recipe := workspace.lake.recipe(digest)) is None:
        raise MedallionError("Its text in the lake's code/ folder is gone or changed.")
    parts: dict[str, Any] = json.loads(recipe.text)
    if parts["engine"] != engine:
        raise MedallionError(_OTHER_ENGINE)
    return parts
