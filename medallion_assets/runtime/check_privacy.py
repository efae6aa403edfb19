"""Keeping private values out of what a failed SQL check shows."""

from collections.abc import Mapping

import polars as pl

from medallion_assets.contract.spec import TableSpec


def without_private_values(
    rows: pl.DataFrame, spec: TableSpec, sql: str, tables: Mapping[str, TableSpec], short_names: Mapping[str, str]
) -> pl.DataFrame:
    """Only columns that are named like the table's own are shown, and a query may give such a name to anything."""
    private = {(name.lower(), column) for name, read in tables.items() for column in read.private_columns}
    if not (private and rows.height):
        return rows
    from medallion_assets.contract.column_lineage_sql import sql_lineage  # slow to import

    columns = {name.lower(): list(read.by_name) for name, read in tables.items()}
    aliases = {short: name.lower() for short, name in short_names.items() if name in tables}
    lineage = sql_lineage(sql, columns, aliases)
    renamed = {}
    for name, kind in rows.schema.items():
        if name not in spec.by_name or name in spec.private_columns:
            continue
        origins = lineage.get(name.lower())
        # Where its making is unknown, a number or a day may show, and text may not.
        may_be_private = kind == pl.String if origins is None else not private.isdisjoint(origins)
        if may_be_private:
            renamed[name] = f"private {name}"
    return rows.rename(renamed)
