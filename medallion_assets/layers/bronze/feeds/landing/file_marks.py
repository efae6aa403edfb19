"""The marks of all the landing files that a table has read, stored so that a commit writes only the latest.

Bronze's progress holds a few. When they are too many they move to a part, which takes in the newest parts that are not
much larger. So a table has few parts, and a mark is written again only a few times. Format 1 had no parts.
"""

from collections.abc import Mapping
from dataclasses import fields

import polars as pl

from medallion_assets.lake import progress
from medallion_assets.lake.table import Table
from medallion_assets.layers.bronze.progress import BronzeProgress, FileMark

_MAX_IN_PROGRESS = 32
_GROWTH = 2  # each part has more than so many times the marks of the next
_FIELDS = [field.name for field in fields(FileMark)]
_COLUMNS = pl.Schema(
    {
        "name": pl.String(),
        "stamp": pl.String(),
        "checksum": pl.String(),
        "size": pl.Int64(),
        "lines": pl.Int64(),
        "cut_line_sha256": pl.String(),
        "waiting": pl.Boolean(),
        "blank": pl.Boolean(),
        "day": pl.Date(),
        "arrived_at": pl.Datetime("us", "UTC"),
        "day_before": pl.Date(),
        "is_removed": pl.Boolean(),
    }
)


class FileMarks:
    """As they are committed."""

    def __init__(self, bronze: Table) -> None:
        self._bronze = bronze
        self.progress = bronze.progress_as(BronzeProgress)
        self._parts: dict[str, pl.DataFrame] = {}  # oldest first
        self.by_name: dict[str, FileMark] = {}
        for name in self.progress.part_files or ():
            if (rows := progress.read_part(name, bronze.stored)) is None:
                raise progress.lost_file_error(bronze.spec.name)
            self._parts[name] = rows
            marks = map(FileMark, *(rows[field].to_list() for field in _FIELDS))
            self.by_name.update(zip(rows["name"].to_list(), marks, strict=True))
        self.by_name |= self.progress.files

    @property
    def needs_a_part(self) -> bool:
        return len(self.progress.files) > _MAX_IN_PROGRESS

    def differing(self, marks: Mapping[str, FileMark]) -> dict[str, FileMark]:
        """Those of the marks that are not committed as they are."""
        committed = self.by_name.get
        return {name: mark for name, mark in marks.items() if mark is not committed(name) and mark != committed(name)}

    def progress_with(self, new: dict[str, FileMark], *, may_write: bool) -> dict[str, object]:
        """The fields of Bronze's progress with these marks too. A part is written only for a commit that is due."""
        latest = self.progress.files | new
        if len(latest) <= _MAX_IN_PROGRESS or not may_write:
            return {"files": latest}
        columns = {field: [getattr(mark, field) for mark in latest.values()] for field in _FIELDS}
        rows, parts = pl.DataFrame({"name": list(latest), **columns}, schema=_COLUMNS), list(self._parts)
        while parts and self._parts[parts[-1]].height <= _GROWTH * rows.height:
            rows = pl.concat([self._parts[parts.pop()], rows]).unique("name", keep="last", maintain_order=True)
        return {"files": {}, "part_files": [*parts, progress.write_part(rows, self._bronze.stored)]}


def names_in_any_snapshot(bronze: Table) -> set[str]:
    """Of the files that were read or awaited."""
    names: set[str] = set()
    parts: set[str] = set()
    for snapshot in bronze.stored.snapshots():
        then = BronzeProgress.model_validate_json(progress.load(snapshot, bronze.stored) or "{}")
        names.update(then.files, then.awaited)
        parts.update(then.part_files or ())
    for part in parts:
        if (rows := progress.read_part(part, bronze.stored)) is not None:
            names.update(rows["name"])
    return names
