import polars as pl

from medallion_assets.models import divide_money


def fact_order_lines(
    orders: pl.LazyFrame, items: pl.LazyFrame, products: pl.LazyFrame, customers: pl.LazyFrame
) -> pl.LazyFrame:
    """Every order line with its order, its product, and its customer as of the order."""
    orders = orders.select(
        "order_id", "order_date", "status", "currency", "units_per_eur", "is_provisional",
        "customer_id", "customer_valid_from",
    )  # fmt: skip
    products = products.select("product_id", "sku", product_name="name", product_category="category")
    customers = customers.select(
        "customer_id",
        customer_valid_from="valid_from",
        customer_country="country",
        customer_tier="tier",
        customer_segment="current_segment",
    )
    # Rounding each line would lose cents. Rounding the running total makes the lines add up to the order.
    so_far = pl.col("line_amount").cum_sum().over("order_id", order_by="line_number")
    return (
        items.select("order_id", "line_number", "product_id", "quantity", "unit_price")
        .join(orders, on="order_id")
        .join(products, on="product_id", how="left")
        .join(customers, on=["customer_id", "customer_valid_from"], how="left")
        .with_columns(line_amount=pl.col("unit_price") * pl.col("quantity"))
        .with_columns(
            line_eur=divide_money(so_far, by="units_per_eur")
            - divide_money(so_far - pl.col("line_amount"), by="units_per_eur")
        )
        .drop("units_per_eur", "customer_valid_from")
    )
