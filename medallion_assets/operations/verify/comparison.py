"""Comparing recomputed rows with stored ones, a part at a time and in any order."""

import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from medallion_assets.contract.source_columns import IDENTITY
from medallion_assets.contract.spec import TableSpec
from medallion_assets.lake.diff import diff_by_key
from medallion_assets.lake.view import View
from medallion_assets.operations.verify.verdict import Difference, Kind, Verdict
from medallion_assets.runtime.spill import detached

PART_ROWS = 400_000
_BUCKETS = 4096
_KEPT_BYTES = 32 << 20


class Comparison:
    """Rows are summed by hash into buckets of keys. Only a bucket whose sums differ is read again, row by row."""

    def __init__(
        self,
        spec: TableSpec,
        verdict: Verdict,
        scratch: Path,
        *,
        within: pl.Expr | None = None,
        named_by: Sequence[str] = (),
        ignoring: Sequence[str] = (),
        place: str | None = None,
    ) -> None:
        self._spec, self._verdict, self._scratch, self._place = spec, verdict, scratch, place
        self._within = pl.lit(True) if within is None else within
        self._schema = pl.Schema({name: kind for name, kind in spec.schema.items() if name not in ignoring})
        self._key = list(spec.key) or [name for name in (*IDENTITY, "_op") if name in spec.by_name]
        hidden = not spec.key or not spec.private_columns.isdisjoint(spec.key)
        self._named_by = [*(spec.key or named_by), *(name for name in IDENTITY if hidden and name in spec.by_name)]
        if spec.layer == "gold" and not spec.key:
            # A row is known by all its values but floats, whose last digits may differ.
            self._key = [name for name, kind in self._schema.items() if not kind.is_float()]
            self._named_by = [name for name in spec.row_names if name in self._schema] or self._key
        self._bucket = (pl.struct(*self._key, _any=0).hash() % _BUCKETS).alias("_bucket")
        self._tolerant = spec.layer in ("enriched", "gold") and place is None
        self._expected = [pl.LazyFrame(schema=self._schema)]
        self._kept_bytes = 0.0
        self._sums = self._sums_of(self._expected[0], 1)

    def expect(self, rows: pl.DataFrame) -> None:
        if (rows := self._shaped(rows.lazy()).collect()).is_empty():
            return
        self._add(self._sums_of(rows.lazy(), 1))
        self._kept_bytes += rows.estimated_size()
        if self._kept_bytes < _KEPT_BYTES:
            self._expected.append(detached(rows).lazy())
        else:
            rows.write_ipc(path := self._scratch / f"{uuid.uuid4()}.arrow", compression="lz4")
            self._expected.append(pl.scan_ipc(path, glob=False, hive_partitioning=False))

    def against(self, parts: Iterable[pl.LazyFrame]) -> int:
        """Put what differs into the verdict. Returns how many stored rows there are."""
        stored, rows = [self._expected[0], *map(self._shaped, parts)], 0
        for part in stored:
            sums = self._sums_of(part, -1)
            rows += int(sums["_rows"].sum())
            self._add(sums)
        unequal = self._sums.filter(pl.col("_hash") != 0).sort("_bucket")
        for _, group in unequal.group_by(pl.col("_rows").cum_sum() // PART_ROWS, maintain_order=True):
            chosen = self._bucket.is_in(group["_bucket"].implode())
            self._name(*(pl.concat(p.filter(chosen).collect() for p in side) for side in (self._expected, stored)))
        return rows

    def report(self, kind: Kind, rows: pl.DataFrame, columns: Sequence[str] = ()) -> None:
        """`_differing` names each row's columns, where there is such a column."""
        verdict = self._verdict
        verdict.counts[kind] += rows.height
        first = rows.sort(self._named_by).head(verdict.room)
        verdict.differences += [
            Difference(kind, self._key_of(row), row.get("_differing", list(columns)), self._place)
            for row in first.iter_rows(named=True)
        ]

    def leave_unverified(self, view: View, where: pl.Expr) -> None:
        for part in parts_of(view):
            self.report("unverified", part.filter(where, self._within).select(self._named_by).collect())

    def _shaped(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.filter(self._within).select(self._schema.names()).cast(self._schema)

    def _sums_of(self, rows: pl.LazyFrame, sign: int) -> pl.DataFrame:
        hashed = rows.select(self._bucket, _hash=pl.struct(self._schema.names()).hash().cast(pl.Int128) * sign)
        return hashed.group_by("_bucket").agg(pl.col("_hash").sum(), _rows=pl.len().cast(pl.Int64)).collect()

    def _add(self, sums: pl.DataFrame) -> None:
        self._sums = pl.concat([self._sums, sums]).group_by("_bucket").sum()

    def _name(self, expected: pl.DataFrame, stored: pl.DataFrame) -> None:
        changed, missing, extra = diff_by_key(expected, stored, self._key, exact=not self._tolerant)
        self.report("differs", changed)
        self.report("missing", missing)
        self.report("extra", extra)

    def _key_of(self, row: dict[str, Any]) -> dict[str, Any]:
        return {name: "(private)" if self._spec.by_name[name].private else row[name] for name in self._named_by}


def parts_of(view: View) -> list[pl.LazyFrame]:
    return [part.scan() for part in view.in_parts(PART_ROWS, 16 << 20)]
