"""What really happened, noted as it is generated. Nothing here is worked out from the events."""

import datetime as dt
from collections import Counter
from dataclasses import dataclass, field
from decimal import Decimal


@dataclass
class Trip:
    trip_id: str
    region: str
    business_date: dt.date
    city_id: int
    currency: str
    commission_rate: Decimal
    status: str = "cancelled"
    fare: Decimal | None = None
    offers: int = 1
    driver_tier: str | None = None
    vehicle_class: str | None = None
    wait_s: int | None = None
    duration_s: int | None = None
    distance_km: float | None = None
    flagged_pings: int | None = None


@dataclass
class Movement:
    kind: str
    status: str
    region: str
    business_date: dt.date
    amount: Decimal | None = None
    settled_amount: Decimal | None = None
    fee: Decimal | None = None
    trip_id: str | None = None


@dataclass
class Truth:
    trips: dict[str, Trip] = field(default_factory=dict)
    movements: dict[str, Movement] = field(default_factory=dict)  # by reference
    online_s: Counter[tuple[str, int, dt.date]] = field(default_factory=Counter)  # by shift, city and local day
    on_trip_s: Counter[tuple[str, int, dt.date]] = field(default_factory=Counter)
    jumps: set[str] = field(default_factory=set)
