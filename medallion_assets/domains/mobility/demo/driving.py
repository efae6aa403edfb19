"""A generated shift. The vehicle moves along a street grid at known speeds, so each trip's length is known."""

import math
import random
from dataclasses import dataclass

from medallion_assets.domains.mobility.demo.cities import DAY, City
from medallion_assets.domains.mobility.demo.producer import Producer
from medallion_assets.domains.mobility.demo.truth import Truth

TICK_S = 4
_METRES_A_DEGREE = 111_195.08
_JUMPS = 0.002


@dataclass
class Driver:
    driver_id: str
    vehicle_id: int
    app_version: int
    tier: str = "standard"
    vehicle_class: str = "economy"


class Shift:
    def __init__(
        self, city: City, driver: Driver, at: int, chance: random.Random, producer: Producer, truth: Truth
    ) -> None:
        self.city, self.driver, self.now = city, driver, at
        self._chance, self._producer, self._truth = chance, producer, truth
        self._latitude = city.latitude + chance.uniform(-0.04, 0.04)
        self._longitude = city.longitude + chance.uniform(-0.04, 0.04)
        self._id = self.dispatch("online")

    def dispatch(self, kind: str, trip_id: str | None = None) -> str:
        driver = self.driver
        return self._producer.event(
            "dispatch_events", kind, self.now, driver.app_version,
            city_id=self.city.city_id, trip_id=trip_id, driver_id=driver.driver_id, vehicle_id=driver.vehicle_id,
        )  # fmt: skip

    def drive(self, ticks: int, trip_id: str | None = None, *, with_rider: bool = False) -> tuple[float, int]:
        """Returns the kilometres driven, and the number of jumps that the GPS made up on the way."""
        chance, start = self._chance, self.now
        metres, jumps, north, east, last_jump = 0.0, 0, 0.0, 0.0, -9
        for tick in range(ticks):
            if tick % 20 == 0:
                step = chance.choice((0, 1, 1, 1, 1)) * chance.choice((-1, 1)) * chance.uniform(20, 60)
                north, east = chance.choice(((step, 0.0), (0.0, step)))
            if 2 < tick < ticks - 3 and tick > last_jump + 2 and chance.random() < _JUMPS:
                wild = self._latitude + chance.choice((-1, 1)) * chance.uniform(0.02, 0.3)
                self._truth.jumps.add(self._ping(self.now + TICK_S // 2, trip_id, wild))
                jumps, last_jump = jumps + 1, tick
            self._latitude += north / _METRES_A_DEGREE
            self._longitude += east / (_METRES_A_DEGREE * math.cos(math.radians(self._latitude)))
            metres += abs(north + east)
            self.now += TICK_S
            self._ping(self.now, trip_id, self._latitude)

        day = self.city.day(start)
        cut = min(self.now, self.city.midnight(day + DAY))
        for each, seconds in ((day, cut - start), (day + DAY, self.now - cut)):
            if seconds:
                self._truth.online_s[self._id, self.city.city_id, each] += seconds
                self._truth.on_trip_s[self._id, self.city.city_id, each] += seconds * with_rider
        return metres / 1000, jumps

    def send_broken_records(self) -> None:
        self._ping(self.now + 1, None, 95.0)
        self._producer.send_garbage("trip_events")

    def _ping(self, at: int, trip_id: str | None, latitude: float) -> str:
        driver = self.driver
        return self._producer.ping(at, driver.app_version, driver.driver_id, trip_id, latitude, self._longitude)
