import datetime as dt

import polars as pl

# A payment is missing once its processor has reported a day this much later, within a week.
SETTLES_WITHIN, REPORTED_WITHIN = dt.timedelta(days=3), dt.timedelta(days=7)
_ITEM = ["processor", "payment_reference", "kind", "reference"]
_DAY = ["processor", "region", "business_date"]


def fact_payment_settlement(
    payments: pl.LazyFrame,
    lines: pl.LazyFrame,
    related_payments: pl.LazyFrame,
    related_lines: pl.LazyFrame,
    trips: pl.LazyFrame,
) -> pl.LazyFrame:
    """Each capture and refund against its settlement lines, and each line that has neither.

    `payments` are the day's, and `lines` those of the week from it. The related ones share a payment, on any day.
    """
    ours = (
        related_payments.with_columns(
            kind="event_type", amount=pl.when(event_type="refund").then(-pl.col("amount")).otherwise("amount")
        )
        .sort("event_time", "event_id")
        .group_by(_ITEM)
        .agg(
            pl.col("event_id", "region", "business_date", "currency", "amount").first(),
            payment_events=pl.len(),
        )
    )
    # With automatic capture, a platform may know only the payment's own reference.
    automatic = ours.filter(kind="capture", reference=pl.col("payment_reference")).select(*_ITEM[:3], known="reference")
    theirs = (
        related_lines.join(automatic, on=_ITEM[:3], how="left")
        .with_columns(reference=pl.coalesce("known", "reference"))
        .sort("booked_at", "line_id")
        .with_columns(_repeats=pl.col("times_listed").sum().over(*_ITEM, "line_type"))
        .group_by(_ITEM)
        .agg(
            pl.col("line_id", "region", "business_date", "net_currency").first(),
            sum_in_first("fee", "net_currency"),
            sum_in_first("net", "net_currency"),
            settled_amount=sum_in_first("amount", "currency"),
            settled_currency=pl.col("currency").first(),
            settled_on=pl.col("business_date").max(),
            settlement_lines=pl.col("times_listed").sum(),
            # Two reversals of one charge are no repeat.
            repeated=((pl.col("_repeats") > 1) & (pl.col("line_type") != "partial_capture_reversal")).any(),
            one_currency=pl.col("currency").n_unique() == 1,
        )
    )
    # Fees and refunds are reported sooner than captures, so they say nothing of what is overdue.
    reported_on = pl.col("business_date")
    overdue_days = (
        lines.filter(kind="capture")
        .select(_DAY)
        .unique()
        .with_columns(business_date=pl.date_ranges(reported_on - REPORTED_WITHIN, reported_on - SETTLES_WITHIN))
        .explode("business_date")
        .unique()
        .with_columns(is_overdue=True)
    )
    trip_of = related_payments.group_by("processor", "payment_reference").agg(pl.col("trip_id").min())
    paid, settled = pl.col("event_id").is_not_null(), pl.col("line_id").is_not_null()
    same_currency = (pl.col("currency") == pl.col("settled_currency")) & pl.col("one_currency")
    # Exported without charge_id, a dispute does not say whose it is.
    names_no_charge = (pl.col("processor") == "stripe") & (pl.col("payment_reference") == pl.col("reference"))
    verdicts = {
        "duplicate": (pl.col("payment_events") > 1) | pl.col("repeated"),
        "not_a_payment": pl.col("kind").is_in(["fee", "other"]),
        "chargeback": (pl.col("kind") == "chargeback") & (pl.col("trip_id").is_not_null() | names_no_charge),
        "missing_payment": ~paid,
        "missing_settlement": ~settled & pl.col("is_overdue"),
        "awaiting_settlement": ~settled,
        "matched": same_currency & (pl.col("amount") == pl.col("settled_amount")),
        "amount_differs": pl.lit(True),
    }
    of_the_days = pl.concat([payments.select(anchor="event_id"), lines.select(anchor="line_id")])
    return (
        ours.join(theirs, on=_ITEM, how="full", coalesce=True)
        .join(of_the_days, left_on=pl.coalesce("event_id", "line_id"), right_on="anchor", how="semi")
        .with_columns(pl.coalesce(name, f"{name}_right") for name in ("region", "business_date"))
        .join(trip_of, on=["processor", "payment_reference"], how="left")
        .join(overdue_days, on=_DAY, how="left")
        .join(trips.select("trip_id", "city_id"), on="trip_id", how="left")
        .select(
            *_ITEM, "region", "business_date", "trip_id", "city_id",
            pl.coalesce("currency", "settled_currency"), "amount", "settled_currency", "settled_amount",
            "net_currency", "fee", "net", "settled_on", pl.col("payment_events", "settlement_lines").fill_null(0),
            difference=pl.when(same_currency).then(pl.col("settled_amount") - pl.col("amount")),
            status=pl.coalesce(pl.when(holds).then(pl.lit(status)) for status, holds in verdicts.items()),
        )
    )  # fmt: skip


def sum_in_first(amount: str, currency: str) -> pl.Expr:
    return pl.col(amount).filter(pl.col(currency) == pl.col(currency).first()).sum()
