import polars as pl

_KINDS = {
    "charge": "capture",
    "partial_capture_reversal": "capture",  # a partial capture is the whole authorisation, less this
    "refund": "refund",
    "refund_failure": "refund",
    "dispute": "chargeback",
    "dispute_reversal": "chargeback",
    "fee": "fee",
}


def conform(rows: pl.LazyFrame, accounts: pl.LazyFrame) -> pl.LazyFrame:
    """A row of Stripe's itemized reports, with what it settles and the region whose books it is in."""
    category = pl.col("reporting_category")
    kind = category.replace_strict(_KINDS, default="other")
    charge = pl.coalesce("charge_id", pl.when(category == "charge").then("source_id"))
    is_ours = kind.is_in(["capture", "refund", "chargeback"])
    # Where Stripe converted the money, the rider's side is what the payment is matched on.
    is_converted = pl.col("customer_facing_amount").is_not_null() & pl.col("customer_facing_currency").is_not_null()
    facing = pl.col("customer_facing_amount").abs()
    signed = pl.when(pl.col("gross") < 0).then(-facing).otherwise(facing)
    books = dict(accounts.select("account", "region").collect().iter_rows())
    return rows.with_columns(
        kind=kind,
        payment_reference=charge,
        # Null, and so quarantined, in a report that was exported without these ids.
        reference=pl.when(kind == "capture").then(charge).when(is_ours).then("source_id").otherwise("line_id"),
        booked_at=pl.coalesce("created_utc", "created"),
        amount=pl.when(is_converted).then(signed).otherwise("gross"),
        amount_currency=pl.when(is_converted).then("customer_facing_currency").otherwise("currency"),
    ).with_columns(
        region=pl.coalesce(
            "region", *(pl.col(name).replace_strict(books, default=None) for name in ("amount_currency", "currency"))
        )
    )
