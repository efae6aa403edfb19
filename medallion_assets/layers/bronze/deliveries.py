"""Which batches of a full extract say what keys exist.

A day with a file that could not be read must delete nothing. Bronze notes that in control records, so that a rebuild
comes to the same rows: one for each awaited file beside those that were read, and one if the wait ends with no file.
"""

import datetime as dt
import itertools
from collections.abc import Mapping

import polars as pl
from pydantic import BaseModel

from medallion_assets.layers.bronze.batches import BatchWriter

_AWAITED, _DELIVERED = "awaited", "delivered"
Days = Mapping[str, dt.date]  # the batch day of each of some files


def note_awaited(writer: BatchWriter, awaited: Days, read: Days, missing: Days) -> dict[str, dt.date]:
    """Add a sync's control records, after its files. Returns the files that are awaited now."""
    still = {name: day for name, day in awaited.items() if name in missing}
    ended = set(awaited.values()) - set(still.values()) - {awaited.get(name) for name in read}
    for day in sorted({*read.values(), *ended}):
        if names := [name for name in missing if missing[name] == day]:
            writer.add([pl.DataFrame({"_file": names, "_encoding": _AWAITED})], day)
            still |= dict.fromkeys(names, day)
        elif day not in read.values():
            writer.add([pl.DataFrame({"_encoding": [_DELIVERED]})], day)
    return still


class Delivery(BaseModel):
    """The files of the latest batch day. One that was overwritten counts as it is now."""

    day: dt.date = dt.date.min
    files: dict[str, int] = {}  # the batch of each
    awaited: list[str] = []
    live: list[int] = []  # the batches whose keys exist: those of the last whole delivery, and all since

    def after(self, records: pl.LazyFrame) -> "Delivery":
        """With these later Bronze records taken in, a sync at a time."""
        is_note = pl.col("_encoding").is_in([_AWAITED, _DELIVERED])
        batches = records.select("_ingested_at", "_batch_day", "_batch", "_file", is_note).unique()
        batches = batches.sort("_batch", "_file").with_columns(pl.col("_ingested_at").rle_id())
        in_order = batches.sort("_ingested_at", "_batch_day", maintain_order=True).collect().rows()
        delivery = self
        for (_, day), group in itertools.groupby(in_order, key=lambda row: row[:2]):
            if day >= delivery.day:
                rows = list(group)
                read = {file: batch for *_, batch, file, note in rows if not note}
                delivery = delivery._with(day, read, [file for *_, file, note in rows if note and file])
        return delivery

    def _with(self, day: dt.date, read: dict[str, int], awaited: list[str]) -> "Delivery":
        # A file with no day in its path may be mended on a later day, and still belongs with those that it came with.
        goes_on = day == self.day or not read.keys().isdisjoint(self.awaited)
        files = (self.files if goes_on else {}) | read
        live = sorted({*files.values(), *(self.live if awaited else ())})
        return Delivery(day=day, files=files, awaited=awaited, live=live)


def live_batches(records: pl.LazyFrame) -> list[int]:
    return Delivery().after(records).live
