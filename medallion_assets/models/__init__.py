"""What Polars models may use beside Polars itself."""

from medallion_assets.models.dimensions import effective_dated
from medallion_assets.models.money import divide_money

__all__ = ["divide_money", "effective_dated"]
