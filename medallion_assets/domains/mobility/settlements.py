import polars as pl


def settlements(
    stripe: pl.LazyFrame, adyen: pl.LazyFrame, adyen_deliveries: pl.LazyFrame, payments: pl.LazyFrame
) -> pl.LazyFrame:
    """Both processors' settlement lines in one shape. Money that comes to us is positive."""
    shared = ("line_id", "region", "business_date", "booked_at", "kind", "reference")
    # Exported without charge_id, a refund names only itself.
    charges = payments.filter(processor="stripe").group_by("reference").agg(charge=pl.min("payment_reference"))
    from_stripe = stripe.join(charges, on="reference", how="left").select(
        *shared, pl.coalesce("payment_reference", "charge"), "amount", "fee", "net",
        processor=pl.lit("stripe"),
        line_type="reporting_category",
        currency="amount_currency",
        net_currency="currency",
        times_listed=1,
    )  # fmt: skip
    # Adyen's lines have no id. The same line in a second file is a redelivery; twice in one file, it was paid twice.
    copies = adyen_deliveries.group_by("line_id", "_batch").len().group_by("line_id").agg(times_listed=pl.max("len"))
    times = pl.col("times_listed")
    from_adyen = adyen.join(copies, on="line_id").select(
        *shared,
        times,
        processor=pl.lit("adyen"),
        line_type="type",
        payment_reference="psp_reference",
        amount=pl.when(pl.col("gross_currency").is_not_null()).then("gross").otherwise("net") * times,
        currency=pl.coalesce("gross_currency", "net_currency"),
        fee=pl.col("fee") * times,
        net=pl.col("net") * times,
        net_currency="net_currency",
    )
    # A fee of its own is all fee, though neither processor puts it in that column.
    fee = pl.when(kind="fee").then(-pl.col("net")).otherwise("fee")
    return pl.concat([from_stripe, from_adyen], how="diagonal_relaxed").with_columns(
        fee=fee, payment_reference=pl.coalesce("payment_reference", "reference")
    )
