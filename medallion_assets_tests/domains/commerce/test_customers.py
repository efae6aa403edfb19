import polars as pl

from medallion_assets.domains.commerce.customers import customers


def test_an_account_takes_a_contact_by_email_or_by_a_phone_number_that_is_beyond_doubt():
    accounts = [
        (1, "twice", "p1"), (2, "private", "p2"), (3, "husband", "home"), (4, "wife", "home"),
        (5, "clerk", "office"), (6, "unknown", None), (7, "new owner of a number", "p7"),
    ]  # fmt: skip
    contacts = [
        ("old", "twice", None, 1), ("new", "twice", "p7", 2), ("work", "at work", "p2", 1), ("family", None, "home", 1),
        ("desk 1", None, "office", 1), ("desk 2", None, "office", 1), ("blank", None, None, 1),
    ]  # fmt: skip
    found = customers(
        pl.LazyFrame(accounts, ["customer_id", "email", "phone"], orient="row").with_columns(
            country=pl.when(pl.col("customer_id") != 2).then(pl.lit("DE"))
        ),
        pl.LazyFrame(contacts, ["contact_id", "email", "phone", "modified_at"], orient="row").with_columns(
            country=pl.lit("FR"), segment=pl.lit("consumer"), marketing_opt_in=True
        ),
    )
    assert found.sort("customer_id").select("contact_id", "matched_on", "country").collect().rows() == [
        ("new", "email", "DE"),
        ("work", "phone", "FR"),
        *[(None, None, "DE")] * 5,
    ]
