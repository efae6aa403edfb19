import polars as pl


def customers(accounts: pl.LazyFrame, contacts: pl.LazyFrame) -> pl.LazyFrame:
    """Each shop account with its CRM contact: the one with its email, or else with its phone number."""
    # Sales staff enter people twice. The entry last edited counts.
    by_email = contacts.sort("modified_at", "contact_id").unique("email", keep="last").select("email", "contact_id")
    # A household or an office shares a phone, so a number counts only where each side has it once.
    by_phone = contacts.filter(pl.col("phone").is_unique()).select("phone", phone_match="contact_id")
    phone_match = pl.when(pl.col("phone").is_unique()).then("phone_match")
    # Nor does it take a contact whose email is another account's.
    by_phone = by_phone.join(
        contacts.join(accounts, on="email", how="semi"), left_on="phone_match", right_on="contact_id", how="anti"
    )
    return (
        accounts.join(by_email, on="email", how="left")
        .join(by_phone, on="phone", how="left")
        .with_columns(
            contact_id=pl.coalesce("contact_id", phone_match),
            matched_on=pl.when(pl.col("contact_id").is_not_null())
            .then(pl.lit("email"))
            .when(phone_match.is_not_null())
            .then(pl.lit("phone")),
        )
        .join(contacts, on="contact_id", how="left", suffix="_in_crm")
        .select(
            "customer_id",
            "contact_id",
            "matched_on",
            "email",
            pl.coalesce("phone", "phone_in_crm"),
            pl.coalesce("country", "country_in_crm"),
            "segment",
            "marketing_opt_in",
        )
    )
