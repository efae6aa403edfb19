"""Putting a model's rows in place of stored ones. Only what differs is written, and only that gets a new stamp."""

import datetime as dt
from dataclasses import dataclass, field

import polars as pl
from pyiceberg.manifest import DataFile

from medallion_assets.contract.days import Day
from medallion_assets.contract.model_tables import ModelTable
from medallion_assets.lake import removal
from medallion_assets.lake.deletes import live_rows
from medallion_assets.lake.diff import fingerprint, unmatched
from medallion_assets.lake.table import Table
from medallion_assets.lake.view import View
from medallion_assets.layers.derived import output
from medallion_assets.layers.derived.selection import having
from medallion_assets.runtime.audit import Audit

# A smaller day is written again whole, so it stays one file with no deletes.
MIN_PATCHED_DAY_ROWS = 10_000
# A larger file is never written again only to take in new rows.
_MAX_MERGED_ROWS = 50_000


@dataclass
class Built:
    days: set[Day] = field(default_factory=set)
    changed: set[Day] = field(default_factory=set)
    replaced: set[str] = field(default_factory=set)  # the paths of the files that give way
    files: list[DataFile] = field(default_factory=list)
    is_claim_false: bool = False
    settled: set[str] = field(default_factory=set)  # the paths of files on these days whose keys need no check

    def add(self, other: "Built") -> None:
        self.days |= other.days
        self.changed |= other.changed
        self.replaced |= other.replaced
        self.files += other.files
        self.settled |= other.settled


@dataclass(frozen=True)
class Replacer:
    model: ModelTable
    table: Table
    audit: Audit
    now: dt.datetime

    def days(self, days: set[Day], rows: pl.DataFrame) -> Built:
        """These are all the rows of these days."""
        output.check_rules(self.audit, self.model, rows)
        spec, stored = self.model.spec, self.table.view.on_days(days)
        built = Built(days)
        if large := {day for day, size in stored.rows_by_day().items() if size >= MIN_PATCHED_DAY_ROWS}:
            patched = stored.on_days(large)
            old = self._placed(patched.scan(with_place=True), rows.columns)
            built.add(self._patch(patched, old, rows.filter(spec.on_days(large))))
            stored, rows = stored.without(patched), rows.filter(~spec.on_days(large))
        changed, rows = self._changes(stored.scan(), rows)
        self.audit.same_days |= days - changed - built.changed
        if self.audit.blocked:
            return Built(days)
        built.add(Built(days, changed, stored.on_days(changed).paths, self._write(rows)))
        return built

    def values(self, stored: View, values: pl.DataFrame, rows: pl.DataFrame) -> Built:
        """These are all the rows, of those in `stored`, that have these values."""
        output.check_rules(self.audit, self.model, rows)
        if any(each.has_nulls() for each in values):
            holding = having(stored, values.to_series()).view.scan(with_place=True)
            found = holding.join(values.lazy(), values.columns, "semi", nulls_equal=True)
        else:
            found = stored.matching(values, with_place=True)
        old = self._placed(found, rows.columns)
        built = self._patch(stored, old, rows)
        self.audit.ran("schema", days=built.days)
        return Built(built.days) if self.audit.blocked else built

    def large_day(self, day: Day, rows: pl.LazyFrame, parts: int) -> Built:
        """One that does not fit in memory, in parts by a hash of the key."""
        stored, columns = self.table.view.on_days([day]), rows.collect_schema().names()
        total = pl.struct(columns).hash().cast(pl.Int128).sum()
        if stored.files and stored.scan().select(total).collect().equals(rows.select(total).collect()):
            self.audit.same_days.add(day)
            return Built({day})
        built = Built({day}, {day}, stored.paths)
        for number in range(parts):
            in_part = pl.struct(self.model.spec.key or columns).hash() % parts == number
            part = rows.filter(in_part).collect()
            output.check_rules(self.audit, self.model, part)
            if not self.audit.blocked:
                old = self._fingerprinted(stored.scan().filter(in_part), columns)
                built.files += self._write(self._stamped(part.with_columns(fingerprint(columns)), old))
        return Built({day}) if self.audit.blocked else built

    def _patch(self, stored: View, old: pl.DataFrame, rows: pl.DataFrame) -> Built:
        """Put these rows in place of `old`. Those that are the same stay where they are."""
        spec = self.model.spec
        built = Built(spec.days_in(old) | spec.days_in(rows))
        rows = rows.with_columns(fingerprint(rows.columns))
        differing = unmatched(old.select("_fingerprint"), rows.select("_fingerprint"))
        leaving = old.join(differing, on="_fingerprint", how="semi")
        coming = self._stamped(rows.join(differing, on="_fingerprint", how="semi"), leaving)
        built.changed = spec.days_in(leaving) | spec.days_in(coming)
        if self.audit.blocked:
            return built
        merged: list[DataFile] = []
        stored_days = stored.by_day()
        for day, new in spec.by_day(coming).items():
            small = _to_merge(stored_days.get(day, stored.of(())), new.height)
            staying = small.scan(with_place=True).join(leaving.lazy(), on=["_path", "_row"], how="anti")
            built.files += self._write(pl.concat([staying.drop("_path", "_row").collect(), new]))
            merged += small.files
        others = stored.without(stored.of(merged))
        hit = others.at_paths(leaving["_path"].unique())
        shrunk = removal.remove(self.table, hit, leaving)
        built.replaced = hit.plus(merged).paths
        built.files += shrunk
        built.settled = others.on_days(built.days).plus(shrunk).paths
        return built

    def _placed(self, stored: pl.LazyFrame, columns: list[str]) -> pl.DataFrame:
        return self._fingerprinted(stored, columns, "_path", "_row")

    def _changes(self, stored: pl.LazyFrame, rows: pl.DataFrame) -> tuple[set[Day], pl.DataFrame]:
        """The days on which these rows differ from the stored ones, and their rows as they are to be stored."""
        spec, old = self.model.spec, self._fingerprinted(stored, rows.columns)
        if old.is_empty():
            stamped = rows.with_columns(pl.lit(self.now).alias(self.model.stamp))
            return spec.days_in(rows), stamped.select(spec.schema.names())
        rows = rows.with_columns(fingerprint(rows.columns))
        compared = ["_fingerprint", *spec.partition_columns]
        changed = spec.days_in(unmatched(old.select(compared), rows.select(compared)))
        return changed, self._stamped(rows.filter(spec.on_days(changed)), old)

    def _fingerprinted(self, stored: pl.LazyFrame, columns: list[str], *others: str) -> pl.DataFrame:
        kept = (self.model.stamp, *self.model.spec.partition_columns, *others)
        return stored.select(fingerprint(columns), *kept).collect()

    def _stamped(self, rows: pl.DataFrame, old: pl.DataFrame) -> pl.DataFrame:
        stamp = self.model.stamp
        rows = rows.join(old.select("_fingerprint", stamp).unique("_fingerprint"), on="_fingerprint", how="left")
        return rows.with_columns(pl.col(stamp).fill_null(self.now)).select(self.model.spec.schema.names())

    def _write(self, rows: pl.DataFrame) -> list[DataFile]:
        spec = self.model.spec
        return self.table.write(rows if spec.sort_by else rows.sort(spec.row_names))


def _to_merge(day: View, new_rows: int) -> View:
    """The files to write again with the new rows. They are at most twice as large, so each row is rarely rewritten."""
    files, rows = [], new_rows
    for file in sorted(day.files, key=live_rows):
        if live_rows(file) > min(max(2 * rows, removal.MIN_MARKED_ROWS), _MAX_MERGED_ROWS):
            break
        files.append(file)
        rows += live_rows(file)
    return day.of(files)
