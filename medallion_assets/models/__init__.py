"""What Polars models may use beside Polars itself."""

from medallion_assets.models.dimensions import effective_dated, join_in_force
from medallion_assets.models.local_time import day_start, local_day
from medallion_assets.models.money import divide_money, from_minor_units
from medallion_assets.models.tracks import flag_jumps

__all__ = [
    "day_start",
    "divide_money",
    "effective_dated",
    "flag_jumps",
    "from_minor_units",
    "join_in_force",
    "local_day",
]
