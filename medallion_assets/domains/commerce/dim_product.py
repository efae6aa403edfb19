import polars as pl

from medallion_assets.models import effective_dated


def dim_product(history: pl.LazyFrame) -> pl.LazyFrame:
    """Each product as it last was. One that the shop has deleted stays, since old orders name it."""
    return (
        effective_dated(history, "product_id")
        .filter(pl.col("valid_from") == pl.col("valid_from").max().over("product_id"))
        .select("product_id", "sku", "name", "category", "description", "list_price_eur", is_listed="is_current")
    )
