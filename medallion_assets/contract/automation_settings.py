"""The `automation` section of medallion.yaml."""

from pydantic import Field

from medallion_assets.contract.fields import Section
from medallion_assets.contract.table import Schedule


class AutomationSettings(Section):
    daily_publish: Schedule | None = None
    """When complete days are certified. By default, once the products' `certify_after` has passed."""
    rebuild_check: Schedule | None = None
    """When a full rebuild is compared with the tables. By default, on Sundays at 03:00 UTC."""
    maintenance: Schedule | None = None
    """When tables are compacted, and what is old is deleted. By default, every hour."""
    erasure: Schedule | None = None
    """When waiting erasure requests are carried out. By default, at 01:00 UTC."""
    webhook: str | None = Field(None, pattern=r"^https?://\S+$")
    """Where a failed run or blocking check is posted. Put a secret URL in MEDALLION_WEBHOOK instead."""
