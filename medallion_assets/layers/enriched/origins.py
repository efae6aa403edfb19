"""Which Bronze record an enriched row stems from."""

from collections.abc import Mapping, Sequence

import polars as pl

from medallion_assets.contract.column_lineage import model_lineage
from medallion_assets.contract.model_tables import ModelTable
from medallion_assets.contract.project import Project
from medallion_assets.layers.derived.inputs import PROOF

_LINEAGE = ["_origin", *PROOF]


class Origins:
    """A row stems from the first input whose key, or else whose `per`, it has: from the newest such record."""

    def __init__(self, project: Project, model: ModelTable) -> None:
        self._model, tables = model, model.short_names
        self.sources = {name: project.source_of[table] for name, table in model.short_names.items()}
        self._keys = {name: self._key_columns(project, name, s.contract.key) for name, s in self.sources.items()}
        self._one_per_key = {name for name, key in self._keys.items() if key and project.tables[tables[name]].key}
        for name in model.day_inputs:
            self._keys[name] = self._keys[name] or {column: column for column in model.contract.per}

    def added_to(self, rows: pl.DataFrame, frames: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
        rows = rows.with_columns(pl.lit(None, self._model.spec.schema[name]).alias(name) for name in _LINEAGE)
        for name, source in self.sources.items():
            key, frame = self._keys[name], frames[name]
            if not key or not rows["_origin"].has_nulls() or not {*PROOF, *key.values()} <= set(frame.columns):
                continue
            records = frame.select(
                *(pl.col(theirs).cast(rows.schema[ours], strict=False).alias(ours) for ours, theirs in key.items()),
                *PROOF,
                _origin=pl.lit(source.bronze.name),
            )
            if name not in self._one_per_key:
                place = pl.col("_batch").cast(pl.Int128) * pl.lit(2**64, pl.Int128) + pl.col("_ordinal")
                records = records.filter(place == place.max().over(list(key))).unique(list(key))
            joined = rows.join(records, on=list(key), how="left", suffix="_found")
            rows = joined.with_columns(pl.coalesce(c, f"{c}_found") for c in _LINEAGE).select(rows.columns)
        return rows

    def _key_columns(self, project: Project, name: str, key: Sequence[str]) -> dict[str, str]:
        """The model's columns that hold an input's key: under the same names, or as its own key under others."""
        contract = self._model.contract
        found = {column: column for column in key if column in contract.columns}
        if len(found) < len(key):
            lineage = model_lineage(self._model, project.tables)
            found |= {
                ours: theirs
                for ours in contract.key
                for theirs in set(key) - found.keys()
                if lineage.get(ours) == {(name, theirs)}
            }
        return found if sorted(found.values()) == sorted(key) else {}
