"""Putting merged rows into the current table. A file that loses rows has them marked deleted, or is rewritten once.

A range of keys touches many days and files, and a file many ranges. So each range only sorts its rows by where they
go. When all have done so, tasks that each own some files gather those rows.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import polars as pl
from pyiceberg.manifest import DataFile

from medallion_assets.contract.days import Day, in_order
from medallion_assets.contract.source_columns import IDENTITY
from medallion_assets.lake import removal
from medallion_assets.lake.deletes import live_rows
from medallion_assets.lake.diff import fingerprint
from medallion_assets.lake.table import FILE_BYTES, FILE_ROWS, Table
from medallion_assets.lake.view import View
from medallion_assets.runtime.spill import Slice, Spiller, read_each
from medallion_resources.iceberg import readable

# A day's files below both sizes are folded into a later write, so that small runs do not pile them up.
_SMALL_FILE_ROWS, _SMALL_FILE_BYTES = 20_000, 8 << 20
_TASK_FILES, _TASK_REWRITES = 0.2, 8
# Rewrites below this share of a file are joined, since each has a cost of its own.
_SMALL_REWRITE = 0.004


@dataclass
class Placed:
    """Where one range's rows go. A stored file goes by the path that a scan names."""

    written: list[DataFile] = field(default_factory=list)
    leaving: dict[str, Slice] = field(default_factory=dict)  # the key and `_row` of each row that a file loses
    returning: dict[str, Slice] = field(default_factory=dict)  # new versions of those, where their day is the same
    arriving: dict[Day, Slice] = field(default_factory=dict)  # rows that are new to a day
    deleted: int = 0  # keys that had a row, and have none now


@dataclass
class Rewrite:
    """Some files of one day or of a few small days, and what changes in them."""

    old: list[DataFile] = field(default_factory=list)
    leaving: list[Slice] = field(default_factory=list)
    coming: list[Slice] = field(default_factory=list)
    marking: bool = False  # whether the one old file stays, with the leaving rows marked deleted


def place(
    table: Table, view: View, spiller: Spiller, rows: pl.DataFrame, replaces: pl.DataFrame | None, *, is_all: bool
) -> Placed:
    """For these rows to take the place of those keys. Unless that `is_all`, rows that fill a file are written now."""
    spec, key, placed = table.spec, list(table.spec.key), Placed()
    rows, gone = _differences(view, rows.select(spec.schema.names()), replaces)
    placed.deleted = gone.join(rows, on=key, how="anti").height if gone.height else 0
    leaving = {str(path): keys for path, keys in _by_path(gone).items()}
    hit = view.at_paths(leaving).by_day()
    pieces: list[tuple[str | Day, pl.DataFrame]] = []
    by_day = spec.by_day(rows)
    for day in in_order(by_day):
        new = by_day.pop(day)
        if day in hit:
            paths = [readable(file.file_path) for file in hit[day].files]
            homes = pl.concat(leaving[path].select(*key, _path=pl.lit(path)) for path in paths).unique(key)
            returning = _by_path(new.join(homes, on=key, how="left", maintain_order="left"))
            new = returning.pop(None, new.clear())
            pieces += returning.items()
        if new.height and not is_all and new.height >= _SMALL_FILE_ROWS:
            placed.written += table.write(new.sort(key) if day in hit else new)
        elif new.height:
            pieces.append((day, new))
    for (goal, _), part in zip(pieces, spiller.put_all([part for _, part in pieces]), strict=True):
        if isinstance(goal, str):
            placed.returning[goal] = part
        else:
            placed.arriving[goal] = part
    placed.leaving = dict(zip(leaving, spiller.put_all([*leaving.values()]), strict=True))
    return placed


def planned(table: Table, view: View, stored: View, ranges: Sequence[Placed]) -> Iterator[list[Rewrite]]:
    """Tasks, each of a few rewrites. `stored` are the files from before this run."""
    of_file: dict[str, Rewrite] = defaultdict(Rewrite)
    arriving: dict[Day, list[Slice]] = defaultdict(list)
    for placed in ranges:
        for path, keys in placed.leaving.items():
            of_file[path].leaving.append(keys)
        for path, rows in placed.returning.items():
            of_file[path].coming.append(rows)
        for day, rows in placed.arriving.items():
            arriving[day].append(rows)
    days, old_paths, none = view.by_day(), stored.paths, view.of(())
    rewrites: list[Rewrite] = []
    for day in in_order({*arriving, *view.at_paths(of_file).by_day()}):
        rewrites += _of_day(table, days.get(day, none), old_paths, of_file, arriving[day])
    task: list[Rewrite] = []
    for rewrite in _small_ones_joined(rewrites):
        if len(task) == _TASK_REWRITES or sum(map(_size, task)) >= _TASK_FILES:
            yield task
            task = []
        task.append(rewrite)
    if task:
        yield task


def rewrite(table: Table, view: View, task: list[Rewrite]) -> list[DataFile]:
    key, files = list(table.spec.key), []
    spilled = read_each(part for each in task for part in (*each.leaving, *each.coming))
    for each in task:
        if each.marking:
            [file] = each.old
            files.append(removal.mark(table, file, pl.concat(spilled.pop(part)["_row"] for part in each.leaving)))
            continue
        parts = [spilled.pop(part) for part in each.coming]
        if each.old:
            kept = view.of(each.old).read()
            if each.leaving:
                kept = kept.join(pl.concat(spilled.pop(part) for part in each.leaving), on=key, how="anti")
            parts.append(kept)
        files += table.write(pl.concat(parts).sort(key) if each.old or len(parts) > 1 else parts[0])
    return files


def _differences(view: View, rows: pl.DataFrame, replaces: pl.DataFrame | None) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The rows that are not stored as they are; and the key, `_path` and `_row` of each stored row that must go."""
    key = list(view.spec.key)
    keys = rows.clear().select(key) if replaces is None else replaces
    old = view.matching(keys, with_place=True).select(*key, *IDENTITY, "_path", "_row").collect()
    if old.is_empty():
        return rows, old.drop(IDENTITY)
    # A row of another record is another row, so most need no more of their columns read.
    alike = old.join(rows, on=[*key, *IDENTITY], how="semi", nulls_equal=True)
    if alike.height:
        # A row that is there twice is not as it should be, though its values are.
        alike = alike.join(old.filter(pl.len().over(key) > 1), on=key, how="anti")
        whole_row = fingerprint(rows.columns)
        stored = view.at_paths(alike["_path"].unique()).matching(alike.select(key)).select(whole_row).collect()
        same = rows.with_columns(whole_row).join(stored, on="_fingerprint", how="semi").select(key)
        rows, old = (each.join(same, on=key, how="anti", maintain_order="left") for each in (rows, old))
    return rows, old.drop(IDENTITY)


def files_with(view: View, keys: pl.DataFrame) -> View:
    candidates = view.holding(keys)
    return candidates.files_of(candidates.matching(keys, with_path=True)) if candidates.files else candidates


def _by_path(rows: pl.DataFrame) -> dict[str | None, pl.DataFrame]:
    return {path: part for (path,), part in rows.partition_by("_path", as_dict=True, include_key=False).items()}


def _of_day(
    table: Table, day: View, stored: set[str], of_file: dict[str, Rewrite], arriving: list[Slice]
) -> Iterator[Rewrite]:
    changes = {file: of_file[path] for file in day.files if (path := readable(file.file_path)) in of_file}
    to_mark = {file for file, each in changes.items() if removal.should_mark(table, file, _rows(each.leaving))}
    new_rows = _rows(arriving) + sum(_rows(changes[file].coming) for file in to_mark)
    small = set(_small_files(day.where(lambda file: file in to_mark or file not in changes), stored, new_rows))
    to_mark -= small
    for file in day.where(to_mark.__contains__).files:
        yield Rewrite([file], changes[file].leaving, marking=True)
        arriving = [*arriving, *changes[file].coming]
    old = day.where(lambda file: file in small or (file in changes and file not in to_mark))
    yield from _rewrites(old, of_file, arriving)


def _small_files(day: View, stored: set[str], rows: int) -> Iterator[DataFile]:
    """Those to fold into a write of so many rows.

    Each is tiny or about as large as the write so far, so that a row is written again only a few times.
    """
    for file in sorted(day.files, key=live_rows):
        few = max(2 * rows, removal.MIN_MARKED_ROWS if file.file_path in stored else 0)
        if live_rows(file) < min(few, _SMALL_FILE_ROWS) and file.file_size_in_bytes < _SMALL_FILE_BYTES:
            rows += live_rows(file)
            yield file


def _rewrites(old: View, of_file: dict[str, Rewrite], arriving: list[Slice]) -> list[Rewrite]:
    """A few files at a time, in key order, so that each new file covers a narrow range of keys."""
    bounds = {file.file_path: old.bounds(file, old.spec.key[0]) for file in old.files}
    if all(bounds.values()):
        old = old.of(sorted(old.files, key=lambda file: bounds[file.file_path] or ()))
    found = []
    for part in old.in_parts(FILE_ROWS):
        changes = [of_file[readable(file.file_path)] for file in part.files]
        leaving = [keys for each in changes for keys in each.leaving]
        found.append(Rewrite(list(part.files), leaving, [rows for each in changes for rows in each.coming]))
    taken = 0.0
    for rows in arriving:
        if not found or (taken and taken + _share(rows) > 1):
            found.append(Rewrite())
            taken = 0
        found[-1].coming.append(rows)
        taken += _share(rows)
    return found


def _small_ones_joined(rewrites: list[Rewrite]) -> Iterator[Rewrite]:
    joined, filled = Rewrite(), 0.0
    for each in rewrites:
        size = _size(each) + sum(file.file_size_in_bytes for file in each.old) / FILE_BYTES
        if each.marking or size >= _SMALL_REWRITE:
            yield each
            continue
        if filled >= _TASK_FILES:
            yield joined
            joined, filled = Rewrite(), 0.0
        joined.old += each.old
        joined.leaving += each.leaving
        joined.coming += each.coming
        filled += size
    if joined.old or joined.coming:
        yield joined


def _rows(slices: list[Slice]) -> int:
    return sum(each.rows for each in slices)


def _share(rows: Slice) -> float:
    """Of a full file, which wide rows fill by their bytes."""
    return max(rows.rows / FILE_ROWS, rows.size / FILE_BYTES)


def _size(rewrite: Rewrite) -> float:
    if rewrite.marking:
        return 0
    return sum(map(live_rows, rewrite.old)) / FILE_ROWS + sum(map(_share, rewrite.coming))
