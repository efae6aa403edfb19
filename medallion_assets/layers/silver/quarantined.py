"""Quarantined records whose key could be read. They give no row, but they say that a row has changed."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from medallion_assets.contract.source_columns import IDENTITY, OUTDATED
from medallion_assets.contract.spec import TableSpec
from medallion_assets.decode.splitter import Splitter
from medallion_assets.decode.values.tokens import from_canonical_text
from medallion_assets.lake.view import View
from medallion_assets.layers.silver.sorted_keys import ends_key, starts_key
from medallion_assets.runtime.chunks import records_in

IS_QUARANTINED = pl.col("_reason").is_not_null()


@dataclass(frozen=True)
class QuarantinedRows:
    """They come in history's columns, with their `_reason`, so that they take their place among a key's versions."""

    history: TableSpec
    key: Sequence[str]
    quarantine: View
    bronze: View
    splitter: Splitter
    counted: pl.Expr  # which of the quarantine's rows count

    def scan(self) -> pl.LazyFrame:
        """Also those with no key."""
        return with_columns_of(self.quarantine.scan().filter(self.counted), self.splitter.source.quarantine)

    def keyed(self, where: pl.Expr | None = None) -> pl.LazyFrame:
        rows = self.scan().filter(True if where is None else where)
        if "_old_key" in self.splitter.source.quarantine.by_name:
            moved_out = rows.with_columns(key="_old_key", _op=pl.lit("d"))
            rows = pl.concat([rows, moved_out])
        texts = pl.col("key").str.json_decode(pl.List(pl.String))
        typed = [
            from_canonical_text(texts.list.get(number, null_on_oob=True), self.history.by_name[name].type).alias(name)
            for number, name in enumerate(self.key)
        ]
        stored = self.splitter.source.quarantine.schema
        own = [name for name in stored if name in self.history.schema and name.startswith("_")]
        return rows.drop_nulls("key").select(*typed, *own, _reason="reason").drop_nulls(self.key)

    def of(self, keys: pl.DataFrame) -> pl.DataFrame:
        """With no values but their key."""
        if not self.quarantine.files or keys.is_empty():
            return self.history.empty().with_columns(_reason=pl.lit(None, pl.String))
        rows = with_columns_of(self.keyed().join(keys.lazy(), on=self.key, how="semi"), self.history).collect()
        # Format 1 did not keep a quarantined record's place.
        is_unplaced = rows["_batch_day"].is_null()
        if is_unplaced.any():
            rows = pl.concat([rows.filter(~is_unplaced), self.read_again(rows.filter(is_unplaced))])
        return _with_a_place(rows)

    def read_again(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The same rows, with each value of their records that is fit to be stored."""
        chunks = list(records_in(self.bronze, rows))
        if not chunks:
            return rows
        same = [*IDENTITY, *self.key]
        salvaged = with_columns_of(pl.concat(map(self.splitter.salvage, chunks)).lazy(), self.history)
        read = salvaged.select(self.history.schema.names()).cast(self.history.schema, strict=False).collect()
        found = rows.select(*same, "_reason").join(read, on=same).select(rows.columns)
        return pl.concat([_with_a_place(found), rows.join(found, on=same, how="anti")])


def _with_a_place(rows: pl.DataFrame) -> pl.DataFrame:
    """A change whose position cannot be read goes by its arrival."""
    if "_op" not in rows:
        return rows
    return rows.with_columns(
        pl.col("_position").fill_null(""), pl.col("_op").fill_null("u"), pl.col("_epoch").fill_null(0)
    )


def with_columns_of(rows: pl.LazyFrame, spec: TableSpec) -> pl.LazyFrame:
    """A table that was last written in an older format lacks some of the engine's columns."""
    present = rows.collect_schema()
    lacking = [pl.lit(None, kind).alias(name) for name, kind in spec.schema.items() if name not in present]
    return rows.with_columns(lacking)


def last_usable(versions: pl.DataFrame, key: Sequence[str], usable: pl.Expr, fault: pl.Expr) -> pl.DataFrame:
    """Of each key's versions, oldest first, the last that is `usable`. `_outdated` is the newest one's `fault`."""
    row = pl.int_range(pl.len())
    found = versions.select(
        _usable=pl.when(usable).then(row).forward_fill(),
        _first=pl.when(starts_key(key)).then(row).forward_fill(),
        _is_newest=ends_key(key),
        _fault=fault,
    ).filter("_is_newest", pl.col("_usable") >= pl.col("_first"))
    return versions[found["_usable"]].with_columns(found["_fault"].alias(OUTDATED))


@dataclass(frozen=True)
class Removed:
    """`retain_rows` removes quarantine rows with their records. What they showed lives on only in the current rows."""

    through_batch: int
    current: View

    def still_outdated(self, rows: pl.DataFrame, versions: pl.DataFrame) -> pl.DataFrame:
        """A row that has not changed since keeps its mark."""
        key = list(self.current.spec.key)
        if OUTDATED not in self.current.spec.by_name or not self.current.count_values(OUTDATED):
            return rows
        same = [*key, *IDENTITY, *({"_unavailable"} & self.current.spec.by_name.keys())]
        marked = self.current.matching(rows.select(key)).select(*same, _was=OUTDATED).drop_nulls("_was").collect()
        marked = marked.join(versions.filter(IS_QUARANTINED), on=key, how="anti")
        rows = rows.join(marked, on=same, how="left", nulls_equal=True, maintain_order="left")
        return rows.with_columns(pl.coalesce(OUTDATED, "_was")).drop("_was")
