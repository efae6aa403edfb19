"""How far a source's Silver tables have read Bronze. Only the current table's progress counts."""

from medallion_assets.lake.progress import Progress
from medallion_assets.layers.bronze.deliveries import Delivery
from medallion_assets.layers.silver.order import Floor


class SilverProgress(Progress):
    companions: dict[str, str] = {}  # the UUIDs of the history and the quarantine that go with it

    # With the rows that the tables hold, these account for every Bronze record.
    duplicates: int = 0
    control: int = 0
    erased: int = 0
    removed: int = 0  # by `retain_rows`: old events, and those that came when their day was gone
    implied_deletes: int = 0  # history rows that are a record's second

    # What history holds, noted so that a small run need not search it.
    floor: Floor = Floor()
    has_moved_values: bool = False
    repeated_deletes: list[tuple[int, int]] = []  # deletes whose redelivery is their key's last record
    delivery: Delivery = Delivery()  # of a full extract
