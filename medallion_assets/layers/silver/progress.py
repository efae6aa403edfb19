"""How far a source's Silver tables have read Bronze. Only the current table's progress counts."""

import datetime as dt

from medallion_assets.lake.progress import Progress
from medallion_assets.layers.silver.deliveries import Delivery
from medallion_assets.layers.silver.floor import Floor


class SilverProgress(Progress):
    format: int = 1  # of the lake, when a run last brought the rest of this up to date
    companions: dict[str, str] = {}  # the UUIDs of the history and the quarantine that go with it
    source_time: dt.datetime | None = None  # the latest time that a change or a heartbeat has shown

    # With the rows that the tables hold, these account for every Bronze record.
    duplicates: int = 0
    control: int = 0
    erased: int = 0
    removed: int = 0  # by `retain_rows`: old events, and those that came when their day was gone
    implied_deletes: int = 0  # history rows that are a record's second

    # What the history of changes holds, noted so that a small run need not search it.
    floor: Floor = Floor()
    resets: int = 0  # how many the stored epochs allow for
    has_open_snapshot: bool = False  # one after a reset has begun, and has not ended
    has_moved_values: bool = False
    repeated_deletes: list[tuple[int, int]] = []  # deletes whose redelivery is their key's last record
    undecided_events: list[str] = []  # binlog events whose rows came out of order, unless they hold several statements

    # Of extracts.
    sequence_by: str | None = None  # what the current rows were chosen by
    first_batch_with: dict[str, int] = {}  # by column: the first file that had it
    last_batch_with: dict[str, int] = {}
    delivery: Delivery = Delivery()
    live_by_day: dict[dt.date, list[int]] = {}  # the batches whose keys existed at the end of each batch day
