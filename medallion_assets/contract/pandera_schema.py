"""A contract's row rules as a pandera schema, and the rows that break them."""

import threading
from typing import TYPE_CHECKING

import polars as pl

from medallion_assets.contract.columns import Column
from medallion_assets.contract.spec import TableSpec
from medallion_assets.contract.table import TableContract

if TYPE_CHECKING:
    import pandera.polars as pa

# pandera is imported on first use: it costs half a second, and an idle run needs none of it.
_BREACHES = pl.Schema({"row": pl.UInt32(), "column": pl.String(), "reason": pl.String()})
_ONE_AT_A_TIME = threading.Lock()  # pandera keeps its settings in globals while it validates


def row_schema(contract: TableContract) -> "pa.DataFrameSchema":
    """The contract's columns, types and row rules."""
    import pandera.polars as pa

    return pa.DataFrameSchema(
        {
            name: pa.Column(
                column.parsed_type.polars,
                [*([_present()] if contract.is_required(name) else []), *_rules(column)],
                nullable=True,
            )
            for name, column in contract.columns.items()
        }
    )


def stored_schema(spec: TableSpec) -> "pa.DataFrameSchema":
    """The stored columns, their types, and which must have a value."""
    import pandera.polars as pa

    return pa.DataFrameSchema(
        {c.name: pa.Column(c.type.polars, [_present()] if c.required else [], nullable=True) for c in spec.columns}
    )


def breaches(schema: "pa.DataFrameSchema", rows: pl.DataFrame) -> pl.DataFrame:
    """Row number, column and reason of each broken rule. A wrong or absent column has no row number."""
    from pandera.config import ValidationDepth, config_context
    from pandera.errors import SchemaErrors

    try:
        with _ONE_AT_A_TIME, config_context(validation_enabled=True, validation_depth=ValidationDepth.SCHEMA_AND_DATA):
            schema.validate(rows, lazy=True)
    except SchemaErrors as errors:
        # pandera's own report quotes the values, so only positions are taken from it.
        return pl.concat(
            pl.DataFrame(
                {"row": [None] if error.check_output is None else error.check_output.to_series().not_().arg_true()},
                schema={"row": pl.UInt32},
            ).with_columns(
                column=pl.lit(error.schema.name, pl.String),
                reason=pl.lit(getattr(error.check, "error", None) or "wrong_type"),
            )
            for error in errors.schema_errors
        )
    return pl.DataFrame(schema=_BREACHES)


def _present() -> "pa.Check":
    import pandera.polars as pa

    # Not `nullable=False`, which also refuses NaN.
    return pa.Check(
        lambda data: data.lazyframe.select(pl.col(data.key).is_not_null()), error="missing_value", ignore_na=False
    )


def _rules(column: Column) -> list["pa.Check"]:
    import pandera.polars as pa

    kind = column.parsed_type

    def typed(*texts: str) -> pl.Series:
        return pl.Series([kind.literal(text) for text in texts], dtype=kind.polars)

    def rule(reason: str, holds: pl.Expr) -> pa.Check:
        return pa.Check(
            lambda data: data.lazyframe.select(pl.col(data.key).alias("value")).select(holds.fill_null(True)),
            error=reason,
        )

    value = pl.col("value")
    rules = []
    if column.values:
        rules.append(rule("value_not_allowed", value.is_in(typed(*column.values).implode())))
    if column.min is not None:
        # Polars sorts NaN above every number.
        is_number = value.is_not_nan() if kind.polars.is_float() else pl.lit(True)
        rules.append(rule("below_min", (value >= pl.lit(typed(column.min)).first()) & is_number))
    if column.max is not None:
        rules.append(rule("above_max", value <= pl.lit(typed(column.max)).first()))
    return rules
