"""Merging extracts: history takes every row, and a key's current row is its latest version."""

import datetime as dt
from collections import Counter
from collections.abc import Collection
from functools import partial
from typing import Any

import polars as pl

from medallion_assets.contract.days import Day
from medallion_assets.contract.source_columns import IDENTITY
from medallion_assets.decode.envelopes.unavailable import is_listed
from medallion_assets.decode.folders import folder_values
from medallion_assets.decode.splitter import Split
from medallion_assets.lake.collector import Collected
from medallion_assets.lake.view import View
from medallion_assets.layers.silver.draft import Merged
from medallion_assets.layers.silver.merger import Merger
from medallion_assets.layers.silver.quarantined import IS_QUARANTINED
from medallion_assets.layers.silver.semantics.extracts import key_sets
from medallion_assets.layers.silver.semantics.extracts.deliveries import (
    Arrival,
    Delivery,
    ExtractProgress,
    arrivals_in,
    deliveries_by_day,
)
from medallion_assets.layers.silver.semantics.extracts.extract_doubts import Judge, column_missing
from medallion_assets.layers.silver.semantics.extracts.fold import ExtractFold
from medallion_assets.layers.silver.semantics.extracts.late_files import NewFile, is_dated, late_among
from medallion_assets.layers.silver.semantics.extracts.owned_files import unreadable_key
from medallion_assets.layers.silver.sorted_keys import starts_key
from medallion_assets.layers.silver.staging import KeyRange
from medallion_assets.runtime import tasks
from medallion_assets.runtime.waiting import Doubt
from medallion_resources.errors import ContractError


class ExtractMerger(Merger[ExtractProgress]):
    progress_type = ExtractProgress

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._from_history = False
        self._batches_with = Collected[tuple[str, int, int]]()
        self._batches_without = Collected[tuple[str, int]]()
        self._conflicts = Collected[int]()
        self._blanked = Collected[Counter[str]]()

    def take(self, split: Split) -> None:
        shapes = split.rows.group_by("_absent").agg(
            pl.col("_batch").unique(), first=pl.min("_batch"), last=pl.max("_batch")
        )
        for name in self.source.contract.columns:
            for first, last in shapes.filter(~is_listed("_absent", [name])).select("first", "last").rows():
                self._batches_with.append((name, first, last))
            for batches in shapes.filter(is_listed("_absent", [name]))["_batch"]:
                for batch in batches:
                    self._batches_without.append((name, batch))
        super().take(split)

    def touch_days(self, days: Collection[Day]) -> None:
        self._from_history = True
        super().touch_days(days)

    def prepare(self) -> Merged | None:
        contract, progress = self.source.contract, self.progress
        first_with, last_with = progress.first_batch_with, progress.last_batch_with
        for name, first, last in self._batches_with:
            first_with[name] = min(first, first_with.get(name, first))
            last_with[name] = max(last, last_with.get(name, last))
        for name, batch in set(self._batches_without):
            is_gap = first_with.get(name, batch) < batch < last_with.get(name, batch)
            # Once it is confirmed, the values are gone.
            if is_gap and batch > self.intake.mark and self.unconfirmed([column_missing(name, last_with[name], 0)]):
                progress.lacking[name] = sorted([*progress.lacking.get(name, ()), batch])
        needs_all = progress.sequence_by != contract.sequence_by
        self._from_history |= self._redoing or needs_all
        if needs_all:
            progress.sequence_by = contract.sequence_by
            stored = self.history.base.between("_batch", 0, self.intake.mark)
            self.history.update(stored, pl.lit(contract.sequence_by, pl.String).alias("_sequence_by"))
        arrivals = []
        if contract.mode == "full":
            if self.is_upgrading:
                self._recall_deliveries()
            arrivals = tasks.one(self.lake, self._new_arrivals)
            needs_all |= self._redoing or any(arrival.day >= progress.delivery.day for arrival in arrivals)
        else:
            self._place_late_files()
        if contract.mode == "per_file":
            self._replace_files()
        if needs_all:
            self.touch(self.current.base)
        if arrivals:
            self._follow(arrivals)
        return None

    def _new_arrivals(self) -> list[Arrival]:
        return arrivals_in(self.intake.new_records())

    def _place_late_files(self) -> None:
        progress = self.progress
        # Format 1 noted no names. Its files keep the order that they had.
        if self.is_upgrading:
            self._note_dated(
                tasks.one(self.lake, self._dated_files, pl.col("_batch") <= self.intake.mark, self.intake.bronze)
            )
        is_new = pl.col("_batch").is_between(self.intake.mark + 1, self.intake.last_batch)
        if not (new := tasks.one(self.lake, self._dated_files, is_new, self.intake.files)):
            return
        late, in_doubt = late_among(new, progress.dated, progress.late, self.source.contract.date_order)
        if in_doubt and self.may_wait:
            message = (
                f"the date in the name {in_doubt} may have its day or its month first, and that decides which file is "
                "the later. Set `date_order`; or, to go by arrival, use `medallion confirm`"
            )
            self.doubts = self.unconfirmed([Doubt("ambiguous_file_date", message, f"through batch {new[-1][2]}")])
        progress.late |= late
        self._note_dated(new)

    def _replace_files(self) -> None:
        """The keys of a file's old version are folded again, and those that no file has any more are gone."""
        owned, replaced = self.progress.owned, dict[str, list[int]]()
        for arrival in tasks.one(self.lake, self._new_arrivals):
            for name, batch in arrival.read.items():
                if before := owned.take(name, batch, arrival.day):
                    replaced.setdefault(name, []).append(before)
        if not (old := sorted(batch for batches in replaced.values() for batch in batches)):
            return
        batches, is_old = pl.DataFrame({"_batch": old}), pl.col("_batch").is_in(old)
        note = pl.when(is_old).then(self.progress.history_notes["_extract"]).otherwise("_extract")
        self.history.update(self.history.base.holding(batches), note.alias("_extract"))
        self.touch(self.history.base.holding(batches), is_old)
        self.touch_quarantined(self.quarantine.view.holding(batches), is_old)
        unreadable = tasks.one(self.lake, self._unreadable, pl.col("_batch") > self.accepted_batch)
        if in_doubt := [name for name in replaced if owned.latest[name] in unreadable]:
            keys = self._judge(old).keys
            for name in in_doubt:
                batch = owned.latest[name]
                if deleted := keys.count(replaced[name]) - keys.shared(replaced[name], [batch]):
                    doubt = unreadable_key(self.source.name, name, batch, deleted, unreadable[batch])
                    self.doubts += self.unconfirmed([doubt])

    def _dated_files(self, where: pl.Expr, files: View) -> list[NewFile]:
        found = files.scan().filter(where).select("_landing_file", "_batch_day", "_batch").drop_nulls().unique()
        named = [(self._delivered_as(name), day, batch) for name, day, batch in found.sort("_batch").collect().rows()]
        return [file for file in named if is_dated(file[0])]

    def _delivered_as(self, file: str) -> str:
        """Without the folders that name a column, whose dates are the rows' own."""
        *folders, name = file.split("/")
        kept = [folder for folder in folders if not folder_values(f"{folder}/", self.source.contract)]
        return "/".join([*kept, name])

    def _note_dated(self, files: list[NewFile]) -> None:
        for name, day, batch in files:
            self.progress.dated.setdefault(name, (day, batch))

    def _recall_deliveries(self) -> None:
        """Format 1 kept only the latest."""
        by_day = tasks.one(self.lake, self._deliveries_where, pl.col("_batch") <= self.intake.mark)
        self.progress.live_by_day = {day: delivery.live for day, delivery in by_day.items()}
        if latest := by_day.get(self.progress.delivery.day):
            self.progress.delivery.whole = latest.whole

    def _follow(self, arrivals: list[Arrival]) -> None:
        """An extract in doubt deletes nothing. The table waits unless a later one is whole."""
        progress = self.progress
        judge = self._judge(sorted({*progress.delivery.whole.values(), *progress.delivery.files.values()}))
        for arrival in arrivals:
            delivery = progress.delivery
            if arrival.day < delivery.day:
                if not arrival.read or judge.keys.count(arrival.read.values()):
                    self._note_late(arrival)
            elif judge.is_older(delivery, arrival):
                progress.superseded += arrival.read.values()
            else:
                extract = judge.extract_after(delivery, arrival)
                self.doubts = [] if arrival.awaited else self.unconfirmed(extract.doubts)
                if not self.may_wait and arrival is arrivals[-1]:
                    self.doubts = []
                is_whole = not (arrival.awaited or self.doubts)
                # Files that may be rivals all stay in question.
                files = extract.files if is_whole else delivery.files_with(arrival) | extract.files
                progress.delivery = delivery.after(arrival, files, is_whole=is_whole)
                progress.live_by_day[arrival.day] = progress.delivery.live
                progress.superseded += sorted(set(arrival.read.values()) - set(progress.delivery.live))
                if not is_whole:
                    progress.parts += arrival.read.values()

    def _note_late(self, arrival: Arrival) -> None:
        of_day = (pl.col("_batch") <= self.intake.last_batch) & (pl.col("_batch_day") == arrival.day)
        self.progress.live_by_day[arrival.day] = tasks.one(self.lake, self._deliveries_where, of_day)[arrival.day].live

    def _deliveries_where(self, where: pl.Expr) -> dict[dt.date, Delivery]:
        return deliveries_by_day(self.intake.bronze.scan().filter(where))

    def _judge(self, stored: list[int]) -> Judge:
        """Of the new batches, and these."""
        in_question = (pl.col("_batch") > self.intake.mark) | pl.col("_batch").is_in(stored)
        groups = tasks.each(self.lake, partial(self._key_groups, stored, in_question), list(self.staging.ranges()))
        return Judge(self.source, key_sets.KeySets(groups), tasks.one(self.lake, self._unreadable, in_question))

    def _key_groups(self, stored: list[int], in_question: pl.Expr, keys: KeyRange) -> pl.DataFrame:
        history = self.history.base.holding(pl.DataFrame({"_batch": stored}, schema={"_batch": pl.Int64}))
        parts = [history.scan().filter(in_question), self.quarantined.keyed(in_question)]
        if (rows := keys.read(keys.changes)) is not None:
            parts.append(rows.lazy())
        return key_sets.grouped(
            pl.concat(part.filter(keys.holds).select(*self.key, "_batch") for part in parts), self.key
        )

    def _unreadable(self, in_question: pl.Expr) -> dict[int, int]:
        rows = self.quarantined.scan().filter(in_question, pl.col("key").is_null())
        return dict(rows.group_by("_batch").len().collect().rows())

    def merge(self, rows: pl.DataFrame | None, touched: pl.DataFrame | None) -> Merged:
        contract, history = self.source.contract, self.history.base
        live = self.progress.live(contract.mode)
        fold = ExtractFold(self.key, contract.sequence_by, live, self.quarantined, self.removed, self.progress.late)
        rows = history.spec.empty() if rows is None else rows.sort(*self.key, *IDENTITY)
        rows = rows.with_columns(**self.progress.history_notes)
        affected = keys = self.keys_of(rows, touched)
        if live is not None:
            earlier = history.between("_batch", min(live, default=0), None).matching(keys)
            held = pl.concat(each.select(*self.key, "_batch") for each in (rows.lazy(), earlier))
            keys = fold.existing(held.collect(), keys)
        new = rows.join(keys, on=self.key, how="semi")
        ordered = fold.in_order(pl.concat([self._stored_versions(keys, new, live), new], how="diagonal"), keys)
        if "_absent" in ordered and ordered["_absent"].null_count() < ordered.height:
            self._blanked.append(self._blanked_in(ordered))
        if self.has_new_key and not contract.sequence_by:
            self._note_conflicts(rows)
        return Merged(fold.rows(ordered), affected, rows)

    def _note_conflicts(self, rows: pl.DataFrame) -> None:
        """Bronze refuses a file with different rows under one key, but has judged these by the old key."""
        values = pl.struct(list(self.source.contract.columns))
        conflicts = rows.filter(~starts_key([*self.key, "_batch"]), values.ne_missing(values.shift(1)))
        if conflicts.height:
            self._conflicts.append(conflicts["_batch"][0])

    def _stored_versions(self, keys: pl.DataFrame, new: pl.DataFrame, live: list[int] | None) -> pl.DataFrame:
        """A current row stands for its key's history, which grows by a whole table a day."""
        known = (self.current.base.of(()) if self._from_history else self.current.base).matching(keys).collect()
        if live is not None:
            # Unless its file no longer counts, and no new full extract has taken its place.
            is_live = pl.col("_batch").is_in(live)
            unseated = known.filter(~is_live)
            if self.source.contract.mode == "full":
                unseated = unseated.join(new.filter(is_live), on=self.key, how="anti")
            known = known.join(unseated, on=self.key, how="anti")
        older = self.history.base.matching(keys.join(known, on=self.key, how="anti")).collect()
        return pl.concat([known, older], how="diagonal")

    def _blanked_in(self, ordered: pl.DataFrame) -> Counter[str]:
        """By column: the keys whose newest version is of a file without it, and that lose a value by that.

        A new key does if the file has a field that the contract lacks, which is most likely the column's new name.
        """
        versions, blanked = ordered.filter(~IS_QUARANTINED), Counter[str]()
        contract, first_with = self.source.contract, self.progress.first_batch_with
        for name in contract.columns:
            is_absent = is_listed("_absent", [name])
            if contract.split:
                # The function may make the column, which is then in no file.
                is_absent &= pl.col(name).is_null() & (name in first_with)
            if not versions.select(is_absent.any()).item():
                continue
            had_value = pl.col(name).is_not_null().filter(~is_absent).last()
            is_renamed = pl.col("_has_other_fields") & (pl.col("_batch") > first_with.get(name, self.intake.last_batch))
            by_key = versions.group_by(self.key).agg(_is_blanked=is_absent.last() & (had_value | is_renamed.last()))
            blanked[name] = by_key.filter("_is_blanked").height
        return blanked

    def conclude(self, deleted: int) -> None:
        if self._conflicts:
            raise ContractError(
                f"Batch {min(self._conflicts)} of {self.source.bronze.name} has different rows under one "
                f"{', '.join(self.key)}, of which only one would stay. Add a column to `key`, or name the one that "
                "orders them in `sequence_by`."
            )
        blanked, last_with = sum(self._blanked, Counter[str]()), self.progress.last_batch_with
        if self.may_wait:
            self.doubts += self.unconfirmed(
                column_missing(name, last_with.get(name, 0), rows) for name, rows in blanked.items()
            )
