"""How far a Bronze table has read its input."""

import datetime as dt
from dataclasses import dataclass

from pydantic import BaseModel

from medallion_assets.lake.progress import Progress

# The `_landing_file` of a pull's records. To Silver, each pull of a full extract is the same file, delivered again.
PULLED = "(pull)"


@dataclass(slots=True)
class FileMark:
    """How much of a landing file has been read. It is replaced, and never changed."""

    stamp: str
    checksum: str  # SHA-256 of a file that is kept whole; XXH3-128 of a log's bytes, after unzipping
    size: int
    lines: int = 0
    # A last line with no end that is not whole JSON lies beyond `size`, so it is read again if the log grows.
    cut_line_sha256: str | None = None  # set once that line has been given up on and ingested
    waiting: bool = False
    blank: bool = False
    # Of a full extract's file: the batch day of the last extract that it was a part of, and when it came for that.
    day: dt.date | None = None
    arrived_at: dt.datetime | None = None
    day_before: dt.date | None = None  # of the one before that
    is_removed: bool = False  # Bronze has a note that it has left the folder

    def has_read_as_much_as(self, other: "FileMark | None") -> bool:
        return other is not None and (self.checksum, self.cut_line_sha256) == (other.checksum, other.cut_line_sha256)


class TopicMark(BaseModel):
    cluster_id: str | None = None
    topic_id: str | None = None
    offsets: dict[int, int | None] = {}  # the next to read in each partition; None for the first that it still holds
    landmarks: dict[int, tuple[int, int | None, int]] = {}  # the last message read: offset, leader epoch and timestamp
    read_at: dt.datetime | None = None  # when the offsets last moved


class BronzeProgress(Progress):
    batch: int = 0
    removed: int = 0  # how many records `retain_rows` has removed: all those of the batches up to the next
    removed_through: int = 0
    files: dict[str, FileMark] = {}  # the latest few; `part_files` have the others, and `FileMarks` reads both
    awaited: dict[str, dt.date] = {}  # of a full extract: the files that a batch day is known to lack
    topics: dict[str, TopicMark] = {}
