"""What is known of some snapshots that a product reads. A snapshot never changes, so it stays true, and may be lost."""

from typing import Any

from pydantic import BaseModel, ValidationError

from medallion_assets.lake.lake import Lake


class PassedCheck(BaseModel):
    case: str  # a digest of the check, the columns that it sees, and the planner
    is_row_by_row: bool
    plan: dict[str, Any]
    snapshots: dict[str, int] = {}  # over these, it found no row


class ProductNotes(BaseModel):
    up_to_date: dict[str, int] = {}  # by Silver table: a snapshot that has no outdated row
    passed: dict[str, PassedCheck] = {}  # by table and check


def read(lake: Lake, product: str) -> ProductNotes:
    try:
        return ProductNotes.model_validate_json(lake.store.read(_name(product)) or "{}")
    except ValidationError:
        return ProductNotes()


def write(lake: Lake, product: str, notes: ProductNotes) -> None:
    if not lake.overlay and notes != read(lake, product):
        lake.store.write(_name(product), notes.model_dump_json())


def _name(product: str) -> str:
    return f"state/{product}.product.json"
