"""The generated fleet's cities, and their clocks."""

import datetime as dt
from dataclasses import dataclass
from zoneinfo import ZoneInfo

DAY = dt.timedelta(days=1)


@dataclass(frozen=True)
class City:
    city_id: int
    name: str
    region: str
    zone: str
    latitude: float
    longitude: float
    currency: str
    minor_units: int  # in one unit of the currency
    price_per_km: int  # in minor units
    processor: str

    def midnight(self, day: dt.date) -> int:
        """Times are seconds since 1970."""
        return int(dt.datetime.combine(day, dt.time(), ZoneInfo(self.zone)).timestamp())

    def clock(self, at: int) -> dt.datetime:
        return dt.datetime.fromtimestamp(at, ZoneInfo(self.zone))

    def day(self, at: int) -> dt.date:
        return self.clock(at).date()


CITIES = (
    City(1, "Bengaluru", "bengaluru", "Asia/Kolkata", 12.9716, 77.5946, "INR", 100, 1800, "adyen"),
    City(2, "New York", "new_york", "America/New_York", 40.7549, -73.9840, "USD", 100, 220, "stripe"),
    City(3, "Porto", "porto", "Europe/Lisbon", 41.1579, -8.6291, "EUR", 100, 95, "adyen"),
    City(4, "Tokyo", "tokyo", "Asia/Tokyo", 35.6812, 139.7671, "JPY", 1, 420, "stripe"),
)
